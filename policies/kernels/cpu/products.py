"""A matrix product for use inside compiled loops, so that its operands never leave the cache."""

from typing import Any

import numpy as np
from llvmlite.binding import get_host_cpu_features
from numba.core import config

from policies.kernels.cpu.lanes import LANES, QUARTER, add_to, inlined, load, load_quarter, loop, store, zeros

_FEATURES = getattr(config, "CPU_FEATURES", None)
_HAS_AVX512 = "+avx512f" in (get_host_cpu_features().flatten() if _FEATURES is None else _FEATURES)


@loop
def add_product(out: np.ndarray, left: Any, right: np.ndarray) -> None:
    """out[:m, :n] += left [m, k] @ right[:k, :n], where n is the width of `right`, a multiple of `LANES`.

    `out` and `right` are contiguous. `left` may have any strides. The sums of a block of `out` stay in registers:
    four rows of 64 fill half of AVX-512's, and six rows of 16 most of AVX2's.
    """
    n_rows = left.shape[0]
    in_blocks = n_rows - n_rows % (4 if _HAS_AVX512 else 6)
    if _HAS_AVX512:
        for column in range(0, right.shape[1], LANES):
            for row in range(0, in_blocks, 4):
                _four_rows(out, left, right, row, column)
    else:
        for column in range(0, right.shape[1], QUARTER):
            for row in range(0, in_blocks, 6):
                _six_rows(out, left, right, row, column)
    for column in range(0, right.shape[1], LANES):
        for row in range(in_blocks, n_rows):
            a = zeros()
            for term in range(left.shape[1]):
                a += left[np.uintp(row), term] * load(right, term * right.shape[1] + column)
            add_to(out, row * out.shape[1] + column, a)


@inlined
def _four_rows(out: np.ndarray, left: Any, right: np.ndarray, row: int, column: int) -> None:
    stride = out.shape[1]
    at = row * stride + column
    a, b, c, d = load(out, at), load(out, at + stride), load(out, at + 2 * stride), load(out, at + 3 * stride)
    for term in range(left.shape[1]):
        factor = load(right, term * right.shape[1] + column)
        a += left[np.uintp(row), term] * factor
        b += left[np.uintp(row + 1), term] * factor
        c += left[np.uintp(row + 2), term] * factor
        d += left[np.uintp(row + 3), term] * factor
    store(out, at, a)
    store(out, at + stride, b)
    store(out, at + 2 * stride, c)
    store(out, at + 3 * stride, d)


@inlined
def _six_rows(out: np.ndarray, left: Any, right: np.ndarray, row: int, column: int) -> None:
    stride = out.shape[1]
    at = row * stride + column
    a, b, c = load_quarter(out, at), load_quarter(out, at + stride), load_quarter(out, at + 2 * stride)
    at += 3 * stride
    d, e, f = load_quarter(out, at), load_quarter(out, at + stride), load_quarter(out, at + 2 * stride)
    for term in range(left.shape[1]):
        factor = load_quarter(right, term * right.shape[1] + column)
        a += left[np.uintp(row), term] * factor
        b += left[np.uintp(row + 1), term] * factor
        c += left[np.uintp(row + 2), term] * factor
        d += left[np.uintp(row + 3), term] * factor
        e += left[np.uintp(row + 4), term] * factor
        f += left[np.uintp(row + 5), term] * factor
    store(out, at - 3 * stride, a)
    store(out, at - 2 * stride, b)
    store(out, at - stride, c)
    store(out, at, d)
    store(out, at + stride, e)
    store(out, at + 2 * stride, f)

"""A matrix product for use inside compiled loops, so that its operands never leave the cache."""

from typing import Any

import numpy as np
from llvmlite.binding import get_host_cpu_features

from policies.kernels.cpu.lanes import LANES, add_to, load, loop, zeros

# Four rows of sums fill half of AVX-512's registers. Elsewhere one row does, and more would spill.
_FOUR_ROWS_FIT = bool(get_host_cpu_features().get("avx512f"))


@loop
def add_product(out: np.ndarray, left: Any, right: np.ndarray) -> None:
    """out[:m, :n] += left [m, k] @ right[:k, :n], where n is the width of `right`, a multiple of `LANES`.

    `out` and `right` are contiguous. `left` may have any strides.
    """
    (n_rows, depth), n_columns, stride = left.shape, right.shape[1], out.shape[1]
    in_fours = n_rows - n_rows % 4 if _FOUR_ROWS_FIT else 0
    for column in range(0, n_columns, LANES):
        for row in range(0, in_fours, 4):
            a, b, c, d = zeros(), zeros(), zeros(), zeros()
            for term in range(depth):
                factor = load(right, term * n_columns + column)
                a += left[np.uintp(row), term] * factor
                b += left[np.uintp(row + 1), term] * factor
                c += left[np.uintp(row + 2), term] * factor
                d += left[np.uintp(row + 3), term] * factor
            add_to(out, row * stride + column, a)
            add_to(out, (row + 1) * stride + column, b)
            add_to(out, (row + 2) * stride + column, c)
            add_to(out, (row + 3) * stride + column, d)
        for row in range(in_fours, n_rows):
            a = zeros()
            for term in range(depth):
                a += left[np.uintp(row), term] * load(right, term * n_columns + column)
            add_to(out, row * stride + column, a)

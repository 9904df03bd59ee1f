"""A small matrix product for each sample. Torch's has a cost for each that dwarfs the work.

Rows are [samples, slots, n], with n a multiple of `HALF`. The rows' dot products give the weights' gradient.
"""

from typing import Any

import numpy as np
import torch as th
from torch.autograd.function import once_differentiable

from policies.kernels.cpu.chunks import array_of, in_chunks, rows_of
from policies.kernels.cpu.lanes import HALF, half_zeros, load_half, loop, store, total

_ROWS_PER_CHUNK = 65_536


class RowSums(th.autograd.Function):
    """weights [..., k, slots], rows [..., slots, n] -> [..., k, n]"""

    @staticmethod
    def forward(ctx: Any, weights: th.Tensor, rows: th.Tensor) -> th.Tensor:
        ctx.save_for_backward(weights, rows)
        return _by_sample(_sums, weights, rows, rows.shape[-1])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_sums: th.Tensor) -> Any:
        weights, rows = ctx.saved_tensors
        return _by_sample(_dots, d_sums, rows, rows.shape[-2]), _by_sample(_sums, weights.mT, d_sums, rows.shape[-1])


def _by_sample(product: Any, left: th.Tensor, rows: th.Tensor, width: int) -> th.Tensor:
    result = left.new_empty(*left.shape[:-1], width)
    # Weights are read one number at a time, so they may lie in any order.
    first = rows_of(left) if product is _dots else array_of(left, contiguous=False).reshape(-1, *left.shape[-2:])
    given = first, rows_of(rows), rows_of(result)
    in_chunks(len(first), _ROWS_PER_CHUNK // rows.shape[-2] + 1, lambda start, stop: product(start, stop, *given))
    return result


@loop
def _dots(start: int, stop: int, queries: np.ndarray, rows: np.ndarray, dots: np.ndarray) -> None:
    k, slots, n = queries.shape[1], rows.shape[1], rows.shape[2]
    for sample in range(start, stop):
        for query in range(k):
            for slot in range(slots):
                products = half_zeros()
                for unit in range(0, n, HALF):
                    asked = load_half(queries, (sample * k + query) * n + unit)
                    products += asked * load_half(rows, (sample * slots + slot) * n + unit)
                dots[np.uintp(sample), query, slot] = total(products)


@loop
def _sums(start: int, stop: int, weights: np.ndarray, rows: np.ndarray, sums: np.ndarray) -> None:
    k, slots, n = weights.shape[1], rows.shape[1], rows.shape[2]
    for sample in range(start, stop):
        for each in range(k):
            for unit in range(0, n, HALF):
                result = half_zeros()
                for slot in range(slots):
                    result += weights[np.uintp(sample), each, slot] * load_half(
                        rows, (sample * slots + slot) * n + unit
                    )
                store(sums, (sample * k + each) * n + unit, result)

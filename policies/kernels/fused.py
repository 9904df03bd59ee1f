"""The compiled loops as differentiable torch functions. Backward recomputes u_j in place of storing it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch as th
from torch.autograd.function import once_differentiable

from policies.kernels import loops

# Fixed, so that gradients are summed in the same order for any number of threads.
_ROWS_PER_CHUNK = 16_384


class PooledOuter(th.autograd.Function):
    """x [samples, slots, width], mask, W, b -> sum_j x_j (outer) u_j, and sum_j x_j."""

    @staticmethod
    def forward(ctx: Any, x: th.Tensor, mask: th.Tensor, weight: th.Tensor, bias: th.Tensor) -> Any:
        ctx.save_for_backward(x, mask, weight, bias)
        outer, sums = x.new_empty(len(x), x.shape[2], len(bias)), x.new_empty(len(x), x.shape[2])
        arrays = (_array(x), _array(mask), _layer(weight, bias), outer.numpy(), sums.numpy())
        _in_chunks(x, lambda start, stop: loops.pool(start, stop, *arrays))
        return outer, sums

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outer: th.Tensor, d_sums: th.Tensor) -> Any:
        x, mask, weight, bias = ctx.saved_tensors
        layer = _layer(weight, bias)
        d_x, d_weight, d_bias = _backward(
            ctx, loops.pool_backward, x, layer, _array(x), _array(mask), layer, _array(d_outer)
        )
        return None if d_x is None else d_x + d_sums.unsqueeze(1), None, d_weight, d_bias


class RowScores(th.autograd.Function):
    """x [samples, slots, width], queries [samples, actions, hyper], W, b -> [samples, slots, actions]."""

    @staticmethod
    def forward(ctx: Any, x: th.Tensor, queries: th.Tensor, weight: th.Tensor, bias: th.Tensor) -> Any:
        ctx.save_for_backward(x, queries, weight, bias)
        scores = x.new_zeros(*x.shape[:2], queries.shape[1])
        arrays = (_array(x), _layer(weight, bias), _array(queries), scores.numpy())
        _in_chunks(x, lambda start, stop: loops.score(start, stop, *arrays))
        return scores

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_scores: th.Tensor) -> Any:
        x, queries, weight, bias = ctx.saved_tensors
        layer, d_queries = _layer(weight, bias), queries.new_zeros(queries.shape)
        arrays = (_array(x), layer, _array(queries), _array(d_scores), d_queries.numpy())
        d_x, d_weight, d_bias = _backward(ctx, loops.score_backward, x, layer, *arrays)
        return d_x, d_queries, d_weight, d_bias


def _backward(
    ctx: Any, loop: Callable[..., None], x: th.Tensor, layer: np.ndarray, *arrays: np.ndarray
) -> tuple[th.Tensor | None, th.Tensor, th.Tensor]:
    """The gradients of x (if it needs one), W and b."""
    d_x = x.new_zeros(x.shape if ctx.needs_input_grad[0] else (0, 0, 0))

    def run_chunk(start: int, stop: int) -> np.ndarray:
        d_layer = x.new_zeros(layer.shape).numpy()
        loop(start, stop, d_layer, d_x.numpy(), *arrays)
        return d_layer

    d_layer = th.from_numpy(np.sum(_in_chunks(x, run_chunk), axis=0))
    return d_x if ctx.needs_input_grad[0] else None, d_layer[:-1].T, d_layer[-1]


def _in_chunks(x: th.Tensor, run_chunk: Callable[[int, int], Any]) -> list[Any]:
    """Share the samples among as many threads as torch may use."""
    size = max(_ROWS_PER_CHUNK // x.shape[1], 1)
    starts = range(0, len(x), size)
    stops = [*starts[1:], len(x)]
    if (threads := min(th.get_num_threads(), len(starts))) == 1:
        return list(map(run_chunk, starts, stops))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(run_chunk, starts, stops))


def _array(tensor: th.Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _layer(weight: th.Tensor, bias: th.Tensor) -> np.ndarray:
    # Allocated by torch, which aligns it for SIMD loads.
    return th.cat([weight.T, bias.unsqueeze(0)]).detach().contiguous().numpy()

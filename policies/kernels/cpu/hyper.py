"""The loops of HPN and of attention as differentiable torch functions. They keep only their inputs for backward."""

from typing import Any

import numpy as np
import torch as th
from torch.autograd.function import once_differentiable

from policies.kernels.cpu import hyper_loops as loops
from policies.kernels.cpu.chunks import Gradients, array_of, blank, in_chunks, room, rows_of, samples_of, transposed

_ROWS_PER_CHUNK = 32_768
_ROWS_LIKE_A_PRODUCT = 16
"""A sample's product with the generator takes about as long as this many of its rows."""
_TILE = 32


class HyperSum(th.autograd.Function):
    """z [..., size] + sum_j x_j W(x_j), for x [..., slots, width]."""

    @staticmethod
    def forward(ctx: Any, z: th.Tensor, x: th.Tensor, mask: th.Tensor, *parameters: th.Tensor) -> th.Tensor:
        """The parameters are the hidden layer's weight and bias, then the generator's."""
        ctx.save_for_backward(x, mask, *parameters)
        weight, bias, outer_weight, sum_weight = parameters
        rows, layer, result = rows_of(x), transposed(weight, bias), z.new_empty(z.shape)
        given = (rows, samples_of(mask), layer, transposed(outer_weight, sum_weight), samples_of(z), samples_of(result))

        def run_chunk(start: int, stop: int) -> None:
            loops.hyper_sum(start, stop, *_room_for(rows, layer), _tile(layer), *given)

        in_chunks(len(rows), _chunk_size(rows), run_chunk)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_z: th.Tensor) -> Any:
        x, mask, weight, bias, outer_weight, sum_weight = ctx.saved_tensors
        rows, layer, (size, n_outer) = rows_of(x), transposed(weight, bias), outer_weight.shape
        d_x = (d_z @ sum_weight).unsqueeze(-2).expand_as(x).contiguous() if ctx.needs_input_grad[1] else None
        given = (rows, samples_of(mask), layer, array_of(outer_weight), samples_of(d_z), _rows_or_none(d_x))

        def run_chunk(start: int, stop: int) -> Gradients:
            gradients = blank(*layer.shape), blank(n_outer + rows.shape[2], size)
            loops.hyper_sum_backward(start, stop, *_room_for(rows, layer), _tile(layer), *gradients, *given)
            return gradients

        d_layer, d_generator = in_chunks(len(rows), _chunk_size(rows), run_chunk)
        d_outer = th.from_numpy(transposed(d_generator[:n_outer]))
        return d_z, d_x, None, d_layer[:-1].T, d_layer[-1], d_outer, d_generator[n_outer:].T


class RowScores(th.autograd.Function):
    """x [..., slots, width], mask, queries [..., actions, hyper], W, b -> [..., slots, actions]."""

    @staticmethod
    def forward(
        ctx: Any, x: th.Tensor, mask: th.Tensor, queries: th.Tensor, weight: th.Tensor, bias: th.Tensor
    ) -> th.Tensor:
        ctx.save_for_backward(x, queries, weight, bias)
        rows, scores = rows_of(x), x.new_zeros(*x.shape[:-1], queries.shape[-2])
        given = (rows, samples_of(mask), transposed(weight, bias), rows_of(queries), rows_of(scores))
        in_chunks(len(rows), _chunk_size(rows), lambda start, stop: loops.score(start, stop, *given))
        return scores

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_scores: th.Tensor) -> Any:
        x, queries, weight, bias = ctx.saved_tensors
        rows, layer, d_queries = rows_of(x), transposed(weight, bias), queries.new_empty(queries.shape)
        d_x = x.new_zeros(x.shape) if ctx.needs_input_grad[0] else None
        given = (rows, layer, rows_of(queries), rows_of(d_scores), rows_of(d_queries), _rows_or_none(d_x))

        def run_chunk(start: int, stop: int) -> Gradients:
            d_layer = blank(*layer.shape)
            loops.score_backward(start, stop, *_room_for(rows, layer), d_layer, *given)
            return (d_layer,)

        [d_layer] = in_chunks(len(rows), _chunk_size(rows), run_chunk)
        return d_x, None, d_queries, d_layer[:-1].T, d_layer[-1]


class SoftmaxPool(th.autograd.Function):
    """x [..., slots, width], mask, W [2 n, width], b, query [n] -> [..., n]."""

    @staticmethod
    def forward(
        ctx: Any, x: th.Tensor, mask: th.Tensor, weight: th.Tensor, bias: th.Tensor, query: th.Tensor
    ) -> th.Tensor:
        rows, shares, pooled = rows_of(x), x.new_empty(mask.shape), x.new_empty(*x.shape[:-2], len(query))
        ctx.save_for_backward(x, shares, weight, bias, query)
        given = (
            rows,
            samples_of(mask),
            transposed(weight, bias),
            array_of(query),
            samples_of(shares),
            samples_of(pooled),
        )
        in_chunks(len(rows), _chunk_size(rows), lambda start, stop: loops.softmax_pool(start, stop, *given))
        return pooled

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_pooled: th.Tensor) -> Any:
        x, shares, weight, bias, query = ctx.saved_tensors
        rows, layer, d_x = (
            rows_of(x),
            transposed(weight, bias),
            x.new_zeros(x.shape) if ctx.needs_input_grad[0] else None,
        )
        given = (rows, samples_of(shares), layer, array_of(query), samples_of(d_pooled), _rows_or_none(d_x))

        def run_chunk(start: int, stop: int) -> Gradients:
            gradients = blank(*layer.shape), blank(len(query))
            loops.softmax_pool_backward(start, stop, *_room_for(rows, layer), room(rows.shape[1]), *gradients, *given)
            return gradients

        d_layer, d_query = in_chunks(len(rows), _chunk_size(rows), run_chunk)
        return d_x, None, d_layer[:-1].T, d_layer[-1], d_query


def _rows_or_none(d_x: th.Tensor | None) -> np.ndarray:
    return np.empty((0, 0, 0), np.float32) if d_x is None else rows_of(d_x)


def _room_for(rows: np.ndarray, layer: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.empty(rows.shape[1], np.uintp), room(2, rows.shape[1], layer.shape[1])


def _tile(layer: np.ndarray) -> np.ndarray:
    """Its rows start on a cache line, and not all on the same few of the cache's sets."""
    width, hyper = layer.shape[0] - 1, layer.shape[1]
    return room(_TILE, width * hyper + 16 * (width // 16 + 1))


def _chunk_size(rows: np.ndarray) -> int:
    return max(_ROWS_PER_CHUNK // (rows.shape[1] + _ROWS_LIKE_A_PRODUCT), 1)

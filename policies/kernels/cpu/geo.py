"""The loops of `geo` as torch functions."""

from typing import Any

import numpy as np
import torch as th
from torch.autograd.function import once_differentiable

from policies.kernels.cpu import geo_loops as loops
from policies.kernels.cpu.chunks import Gradients, array_of, blank, in_chunks, room, rows_of, samples_of, transposed

_ROWS_PER_CHUNK = 32_768
_TILE = 32


def own_geometry(own: th.Tensor, layer: Any, with_scalars: bool) -> tuple[th.Tensor, th.Tensor]:
    """As `OwnVectors.plain`. In the loops a vector always has three dimensions."""
    features = samples_of(own)
    vectors = np.zeros((len(features), layer.count, 3), np.float32)
    scalars = np.empty((len(features), layer.n_scalars if with_scalars else 0), np.float32)
    loops.own_geometry(0, len(features), features, *layer.constants, vectors, scalars)
    return _with_leading(vectors[..., : layer.read.dimensions], own, 1), _with_leading(scalars, own, 1)


def row_geometry(x: th.Tensor, own_vectors: th.Tensor, layer: Any, with_scalars: bool) -> tuple[th.Tensor, th.Tensor]:
    """As `GroupEncoder.plain`."""
    rows = rows_of(x)
    directions = np.zeros((*rows.shape[:2], layer.n_directions, 3), np.float32)
    scalars = np.empty((*rows.shape[:2], layer.n_scalars if with_scalars else 0), np.float32)
    own = own_vectors.numpy().reshape(len(rows), *own_vectors.shape[-2:])

    def run_chunk(start: int, stop: int) -> None:
        mine = np.zeros((own.shape[1], 3), np.float32)
        loops.row_geometry(start, stop, rows, *layer.constants, own, mine, directions, scalars)

    in_chunks(len(rows), _chunk_size(rows), run_chunk)
    return _with_leading(directions[..., : layer.read.dimensions], x, 2), _with_leading(scalars, x, 2)


def _with_leading(array: np.ndarray, like: th.Tensor, n_trailing: int) -> th.Tensor:
    """[samples, ...] as a tensor with the leading axes of `like`."""
    return th.from_numpy(array.reshape(*like.shape[:-n_trailing], *array.shape[1:]))


class EncodeAndPool(th.autograd.Function):
    """z, x, mask, the rows' weight and bias, the heads' weight and the output's -> z and the encoded rows."""

    @staticmethod
    def forward(ctx: Any, z: th.Tensor, x: th.Tensor, mask: th.Tensor, *parameters: th.Tensor) -> Any:
        weight, bias, heads, output = parameters
        features = rows_of(x)
        result, rows = z.new_empty(z.shape), x.new_empty(*x.shape[:-1], len(weight))
        shares = room(len(features), len(heads), x.shape[-2])
        given = features, samples_of(mask), transposed(weight, bias), array_of(heads), transposed(output)
        results = samples_of(z), rows_of(rows), shares, samples_of(result)

        def run_chunk(start: int, stop: int) -> None:
            loops.encode_and_pool(start, stop, _tile(heads), *given, *results)

        in_chunks(len(features), _chunk_size(features), run_chunk)
        ctx.save_for_backward(x, mask, heads, output, rows)
        ctx.shares = shares
        ctx.set_materialize_grads(False)  # A critic has no use for the rows.
        return result, rows

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_z: th.Tensor | None, d_rows: th.Tensor | None) -> Any:
        x, mask, heads, output, rows = ctx.saved_tensors
        features, (n_heads, n), slots = rows_of(x), heads.shape, x.shape[-2]
        if d_z is None:
            d_z = x.new_zeros(*x.shape[:-2], len(output))
        given = features, samples_of(mask), array_of(heads), array_of(output[:, :-1]), rows_of(rows), ctx.shares
        incoming = samples_of(d_z), np.empty((0, 0, 0), np.float32) if d_rows is None else rows_of(d_rows)

        def run_chunk(start: int, stop: int) -> Gradients:
            gradients = blank(x.shape[-1] + 1, n), blank(n_heads, n), blank(n_heads * n + 1, len(output))
            work = _tile(heads), room(n_heads, slots), room(slots, n)
            loops.encode_and_pool_backward(start, stop, *work, *gradients, *given, *incoming)
            return gradients

        d_layer, d_heads, d_output = in_chunks(len(features), _chunk_size(features), run_chunk)
        return d_z, None, None, d_layer[:-1].T, d_layer[-1], d_heads, d_output.T


class Push(th.autograd.Function):
    """queries, rows, mask and directions -> [..., channels, dimensions]"""

    @staticmethod
    def forward(ctx: Any, queries: th.Tensor, rows: th.Tensor, mask: th.Tensor, directions: th.Tensor) -> th.Tensor:
        count, dimensions = directions.shape[-2:]
        pushes = rows.new_zeros(*rows.shape[:-2], (queries.shape[-2] - 1) // count, dimensions)
        encoded = rows_of(rows)
        ctx.directions = array_of(directions, contiguous=False).reshape(*encoded.shape[:2], count, dimensions)
        ctx.answers = room(len(encoded), queries.shape[-2], rows.shape[-2])
        given = rows_of(queries), encoded, samples_of(mask), ctx.directions, ctx.answers, rows_of(pushes)
        in_chunks(len(encoded), _chunk_size(encoded), lambda start, stop: loops.push(start, stop, *given))
        ctx.save_for_backward(queries, rows)
        return pushes

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_pushes: th.Tensor) -> Any:
        queries, rows = ctx.saved_tensors
        encoded = rows_of(rows)
        d_queries, d_rows = queries.new_zeros(queries.shape), rows.new_zeros(rows.shape)
        given = rows_of(queries), encoded, ctx.directions, ctx.answers, rows_of(d_pushes)

        def run_chunk(start: int, stop: int) -> None:
            loops.push_backward(start, stop, room(*ctx.answers.shape[1:]), *given, rows_of(d_queries), rows_of(d_rows))

        in_chunks(len(encoded), _chunk_size(encoded), run_chunk)
        return d_queries, d_rows, None, None


def _tile(heads: th.Tensor) -> np.ndarray:
    """With room for the count. Its rows start on a cache line, and not all on the same few of the cache's sets."""
    return room(_TILE, heads.numel() + 16)


def _chunk_size(rows: np.ndarray) -> int:
    return _ROWS_PER_CHUNK // (rows.shape[1] + 4) + 1

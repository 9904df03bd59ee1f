"""The back end for a CPU: loops that Numba compiles. They check no bounds, so shapes that don't fit go to torch."""

from collections.abc import Sequence
from typing import Any

import torch as th
from torch import nn

from policies.kernels.cpu import geo, neighbours
from policies.kernels.cpu.chunks import array_of, samples_of
from policies.kernels.cpu.gru import GruSequence
from policies.kernels.cpu.hyper import HyperSum, RowScores, SoftmaxPool
from policies.kernels.cpu.hyper_loops import hidden_rows_are_zero
from policies.kernels.cpu.lanes import HALF, LANES
from policies.kernels.cpu.small import RowSums

_MOST_SUMS = 8

Fused = th.Tensor | None


def add_hyper_sum(z: th.Tensor, x: th.Tensor, mask: th.Tensor, hidden: Any, generator: Any) -> Fused:
    fits = _layer_fits(x, hidden[0]) and z.shape[-1] % LANES == 0 and _rows_fit(x, mask, z.shape[:-1])
    return HyperSum.apply(z, x, mask, *hidden, *generator) if fits else None


def row_scores(x: th.Tensor, mask: th.Tensor, queries: th.Tensor, hidden: Any) -> Fused:
    fits = _layer_fits(x, hidden[0]) and _rows_fit(x, mask, queries.shape[:-2])
    return RowScores.apply(x, mask, queries, *hidden) if fits else None


def softmax_pool(x: th.Tensor, mask: th.Tensor, hidden: Any, query: th.Tensor) -> Fused:
    fits = _layer_fits(x, hidden[0]) and len(hidden[0]) == 2 * len(query) and len(query) % LANES == 0
    return SoftmaxPool.apply(x, mask, *hidden, query) if fits and x.shape[:-1] == mask.shape else None


def row_sums(weights: th.Tensor, rows: th.Tensor) -> Fused:
    alike = weights.dtype == rows.dtype and weights.shape[:-2] == rows.shape[:-2]
    small = rows.shape[-1] % HALF == 0 and rows.numel() > 0 and weights.shape[-2] <= _MOST_SUMS
    return RowSums.apply(weights, rows) if alike and small and weights.shape[-1] == rows.shape[-2] else None


def gru_sequence(x: th.Tensor, cell: nn.GRUCell, batch_sizes: list[int], hidden: Fused, starts: Fused) -> Fused:
    if not _layer_fits(x, cell.weight_ih) or cell.hidden_size % LANES or cell.hidden_size != cell.input_size:
        return None
    shape = (batch_sizes[0], cell.hidden_size)
    hidden = x.new_zeros(shape) if hidden is None else hidden.to(x.dtype).expand(shape)  # It raises if it doesn't fit.
    starts = x.new_zeros(len(x), dtype=th.bool) if starts is None else starts.contiguous()
    return GruSequence.apply(x, hidden, starts, batch_sizes, cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh)


def relations(points: th.Tensor, visible: th.Tensor, sizes: Sequence[int]) -> Fused:
    fits = points.shape[:-1] == visible.shape and sum(sizes) == visible.shape[-1]
    return neighbours.relations_in_loops(points.detach(), visible, sizes) if fits else None


def own_geometry(own: th.Tensor, layer: Any, with_scalars: bool) -> Any:
    return geo.own_geometry(own, layer, with_scalars) if layer.constants and not own.requires_grad else None


def row_geometry(x: th.Tensor, own_vectors: th.Tensor, layer: Any, own_signs: Any, with_scalars: bool) -> Any:
    fits = layer.constants and not (x.requires_grad or own_vectors.requires_grad)
    fits = fits and x.shape[:-2] == own_vectors.shape[:-2]
    return geo.row_geometry(x, own_vectors, layer, with_scalars) if fits else None


def encode_and_pool(x: th.Tensor, mask: th.Tensor, z: th.Tensor, layer: Any, heads: Any, output: Any) -> Any:
    fits = heads.shape[1] % HALF == 0 and heads.numel() % LANES == 0 and z.shape[-1] % LANES == 0
    fits = fits and not x.requires_grad and _rows_fit(x, mask, z.shape[:-1]) and x.shape[-1] == layer[0].shape[1]
    return geo.EncodeAndPool.apply(z, x, mask, *layer, heads, output) if fits else None


def pushes(rows: th.Tensor, mask: th.Tensor, queries: th.Tensor, directions: th.Tensor) -> Fused:
    fits = rows.shape[-1] % HALF == 0 and _rows_fit(rows, mask, queries.shape[:-2]) and not directions.requires_grad
    return geo.Push.apply(queries, rows, mask, directions) if fits and directions.shape[:-2] == mask.shape else None


def zero_hidden_rows(x: th.Tensor, mask: th.Tensor) -> Fused:
    """Most rows are zero already, and need no copy."""
    fits = not x.requires_grad and mask.shape == x.shape[:-1]
    return x if fits and hidden_rows_are_zero(samples_of(x), array_of(mask).ravel()) else None


def _layer_fits(x: th.Tensor, weight: th.Tensor) -> bool:
    n_out, n_in = weight.shape
    whole_lanes = n_out > 0 and n_out % LANES == 0
    return whole_lanes and x.dtype == weight.dtype == th.float32 and x.numel() > 0 and x.shape[-1] == n_in


def _rows_fit(x: th.Tensor, mask: th.Tensor, samples: th.Size) -> bool:
    return x.shape[:-2] == samples and x.shape[:-1] == mask.shape

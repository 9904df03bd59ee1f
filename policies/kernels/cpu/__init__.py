"""The back end for a CPU: loops that Numba compiles. They check no bounds, so shapes that don't fit go to torch."""

from collections.abc import Sequence
from typing import Any

import torch as th
from torch import nn

from policies.kernels.cpu import neighbours
from policies.kernels.cpu.chunks import array_of, samples_of
from policies.kernels.cpu.dense import Dense
from policies.kernels.cpu.gru import GruSequence
from policies.kernels.cpu.hyper import HyperSum, RowScores
from policies.kernels.cpu.hyper_loops import hidden_rows_are_zero
from policies.kernels.cpu.lanes import LANES
from policies.kernels.cpu.norm import NormRelu

_LEAST_SAMPLES = 512  # With fewer, calling the loops of a plain layer costs more than they save.
_MOST_WEIGHTS = 65_536  # More would outgrow the cache.

Fused = th.Tensor | None


def add_hyper_sum(z: th.Tensor, x: th.Tensor, mask: th.Tensor, hidden: Any, generator: Any) -> Fused:
    fits = _layer_fits(x, hidden[0]) and z.shape[-1] % LANES == 0 and _rows_fit(x, mask, z.shape[:-1])
    return HyperSum.apply(z, x, mask, *hidden, *generator) if fits else None


def row_scores(x: th.Tensor, mask: th.Tensor, queries: th.Tensor, hidden: Any) -> Fused:
    fits = _layer_fits(x, hidden[0]) and _rows_fit(x, mask, queries.shape[:-2])
    return RowScores.apply(x, mask, queries, *hidden) if fits else None


def linear(x: th.Tensor, weight: th.Tensor, bias: th.Tensor | None, relu: bool = False) -> Fused:
    fits = bias is not None and _layer_fits(x, weight) and _is_long(x) and weight.numel() <= _MOST_WEIGHTS
    return Dense.apply(x, weight, bias, relu) if fits else None


def norm_relu(x: th.Tensor, norm: nn.LayerNorm | None) -> Fused:
    if norm and norm.weight.dtype == x.dtype and norm.weight.shape == x.shape[-1:] and x.shape[-1] % LANES == 0:
        return NormRelu.apply(x, norm.weight, norm.bias, norm.eps) if _is_long(x) else None
    return None


def gru_sequence(x: th.Tensor, cell: nn.GRUCell, batch_sizes: list[int], hidden: Fused, starts: Fused) -> Fused:
    if not _layer_fits(x, cell.weight_ih) or cell.hidden_size % LANES:
        return None
    shape = (batch_sizes[0], cell.hidden_size)
    hidden = x.new_zeros(shape) if hidden is None else hidden.to(x.dtype).expand(shape)  # It raises if it doesn't fit.
    starts = x.new_zeros(len(x), dtype=th.bool) if starts is None else starts.contiguous()
    return GruSequence.apply(x, hidden, starts, batch_sizes, cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh)


def nearest_members(points: th.Tensor, visible: th.Tensor, sizes: Sequence[int]) -> Fused:
    fits = points.shape[:-1] == visible.shape and sum(sizes) == visible.shape[-1]
    return neighbours.nearest_in_loops(points.detach(), visible, sizes) if fits else None


def zero_hidden_rows(x: th.Tensor, mask: th.Tensor) -> Fused:
    """Most rows are zero already, and need no copy."""
    fits = not x.requires_grad and mask.shape == x.shape[:-1]
    return x if fits and hidden_rows_are_zero(samples_of(x), array_of(mask).ravel()) else None


def _layer_fits(x: th.Tensor, weight: th.Tensor) -> bool:
    n_out, n_in = weight.shape
    return (
        x.dtype == weight.dtype == th.float32 and x.numel() > 0 and x.shape[-1] == n_in and n_out > 0 == n_out % LANES
    )


def _rows_fit(x: th.Tensor, mask: th.Tensor, samples: th.Size) -> bool:
    return x.shape[:-2] == samples and x.shape[:-1] == mask.shape


def _is_long(x: th.Tensor) -> bool:
    return x.numel() >= _LEAST_SAMPLES * x.shape[-1]

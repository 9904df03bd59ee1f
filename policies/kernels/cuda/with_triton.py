"""The back end for a CUDA GPU, with Triton's kernels. They check no shapes, so those that don't fit go to torch."""

from collections.abc import Sequence

import torch as th
from torch.nn import functional as F

from policies.kernels import Layer
from policies.kernels.cuda import tiles
from policies.kernels.cuda.gru import gru_sequence as gru_sequence
from policies.kernels.cuda.hyper_sum import RowSums
from policies.kernels.cuda.neighbours import nearest_in_tiles
from policies.kernels.cuda.row_scores import RowScores
from policies.kernels.cuda.softmax_pool import SoftmaxPool

_LARGEST_TILE = 4096  # A program keeps several of them in its registers.

Fused = th.Tensor | None


def add_hyper_sum(z: th.Tensor, x: th.Tensor, mask: th.Tensor, hidden: Layer, generator: Layer) -> Fused:
    if not _fits(x, mask, hidden):
        return None
    outer, total = RowSums.apply(x, mask, _as_matrix(hidden))
    return z + F.linear(outer.flatten(-2), generator[0]) + F.linear(total, generator[1])


def row_scores(x: th.Tensor, mask: th.Tensor, queries: th.Tensor, hidden: Layer) -> Fused:
    actions, hyper = queries.shape[-2], len(hidden[1])
    fits = _fits(x, mask, hidden) and _is_tile(actions, hyper) and queries.shape == (*x.shape[:-2], actions, hyper)
    return RowScores.apply(x, mask, _as_matrix(hidden), queries) if fits else None


def softmax_pool(x: th.Tensor, mask: th.Tensor, hidden: Layer, query: th.Tensor) -> Fused:
    """The kernel pools all of u_j, by a query that is zero in the half of g_j."""
    size = len(query)
    fits = _fits(x, mask, hidden) and len(hidden[1]) == 2 * size
    return SoftmaxPool.apply(x, mask, _as_matrix(hidden), F.pad(query, (0, size)))[..., size:] if fits else None


def nearest_members(points: th.Tensor, visible: th.Tensor, sizes: Sequence[int]) -> Fused:
    fits = points.shape[:-1] == visible.shape and sum(sizes) == visible.shape[-1]
    return nearest_in_tiles(points.detach(), visible, sizes) if fits else None


def _fits(x: th.Tensor, mask: th.Tensor, hidden: Layer) -> bool:
    hyper, width = hidden[0].shape
    has_rows = x.numel() > 0 and x.shape == (*mask.shape, width)
    return has_rows and x.dtype == hidden[0].dtype == th.float32 and _is_tile(width + 1, hyper)


def _is_tile(n_rows: int, n_columns: int) -> bool:
    return n_rows * n_columns > 0 and tiles.padded(n_rows) * tiles.padded(n_columns) <= _LARGEST_TILE


def _as_matrix(hidden: Layer) -> th.Tensor:
    return th.cat([hidden[0].T, hidden[1][None]])

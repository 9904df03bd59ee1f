"""Each row's distance to the nearest member of each group. It has no gradient, and keeps no array of all pairs."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch as th
import triton
import triton.language as tl

from policies.kernels import FAR
from policies.kernels.cuda import tiles

_TILE = 32
_FAR_SQUARED = tl.constexpr(FAR**2)


def nearest_in_tiles(points: th.Tensor, visible: th.Tensor, sizes: Sequence[int]) -> th.Tensor:
    """points [..., rows, dimensions] and visible [..., rows] -> [..., rows, groups]"""
    points, visible = points.contiguous(), visible.contiguous()
    distances = points.new_empty(len(sizes), *visible.shape)
    grid = (visible.shape[:-1].numel(), triton.cdiv(visible.shape[-1], _TILE))
    with th.cuda.device_of(points):
        for to_group, (start, stop) in zip(distances, pairwise([0, *accumulate(sizes)]), strict=True):
            _search[grid](points, visible, to_group, start, stop, *points.shape[-2:], _TILE)
    return distances.movedim(0, -1)


@triton.jit
def _search(
    points, mask, distances,
    start: tl.constexpr, stop: tl.constexpr, slots: tl.constexpr, dimensions: tl.constexpr, SLOTS: tl.constexpr,
):  # fmt: skip
    """A tile of one sample's rows, against the members from `start` to `stop`."""
    sample, rows = tiles.this_sample(), tl.program_id(1) * SLOTS + tl.arange(0, SLOTS)
    least = tl.full((SLOTS,), _FAR_SQUARED, tl.float32)
    for first in range(start, stop, SLOTS):
        members = first + tl.arange(0, SLOTS)
        squares = tl.zeros((SLOTS, SLOTS), tl.float32)
        for axis in tl.static_range(dimensions):
            here = tl.load(points + (sample * slots + rows) * dimensions + axis, rows < slots, 0.0)
            there = tl.load(points + (sample * slots + members) * dimensions + axis, members < stop, 0.0)
            gaps = here[:, None] - there[None, :]
            squares += gaps * gaps
        visible = tiles.are_visible(mask, sample, members, slots) & (members < stop)
        others = visible[None, :] & (rows[:, None] != members[None, :])
        least = tl.minimum(least, tl.min(tl.where(others, squares, _FAR_SQUARED), 1))
    tl.store(distances + sample * slots + rows, tl.sqrt(least), rows < slots)

"""Each row's relations to the nearest member of each group. They have no gradient, and keep no array of all pairs."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch as th

from entity_envs.compiling import compiled
from policies.kernels.cpu.chunks import array_of, in_chunks
from policies.kernels.cpu.lanes import exp

FAR = 1e9
"""The distance to a member that isn't there."""

_PAIRS_PER_CHUNK = 2**22


def relations_in_loops(points: th.Tensor, visible: th.Tensor, sizes: Sequence[int]) -> th.Tensor:
    n_rows = points.shape[-2]
    result = points.new_empty(*points.shape[:-1], 3 * len(sizes))
    given = [array_of(each).reshape(-1, n_rows, each.shape[-1]) for each in (points, visible.unsqueeze(-1), result)]
    edges = np.array([0, *accumulate(sizes)])
    in_chunks(
        len(given[0]), _PAIRS_PER_CHUNK // n_rows**2 + 1, lambda start, stop: _nearest(start, stop, edges, *given)
    )
    return result


def _search(
    start: int, stop: int, edges: np.ndarray, points: np.ndarray, visible: np.ndarray, result: np.ndarray
) -> None:
    """One member against all rows at a time, which needs no reduction and so runs in SIMD registers."""
    n_rows, n_groups = points.shape[1], len(edges) - 1
    axes, least = np.zeros((3, n_rows), np.float32), np.empty(n_rows, np.float32)
    xs, ys, zs = axes[0], axes[1], axes[2]
    for sample in range(start, stop):
        for row in range(n_rows):
            for axis in range(points.shape[2]):
                axes[axis, row] = points[sample, row, axis]
        for group in range(n_groups):
            least[:] = FAR**2
            for member in range(edges[group], edges[group + 1]):
                if visible[sample, member, 0]:
                    x, y, z, without_itself = xs[member], ys[member], zs[member], least[member]
                    for row in range(n_rows):
                        square = (
                            (xs[row] - x) * (xs[row] - x)
                            + (ys[row] - y) * (ys[row] - y)
                            + (zs[row] - z) * (zs[row] - z)
                        )
                        least[row] = square if square < least[row] else least[row]
                    least[member] = without_itself
            for row in range(n_rows):
                nearest = np.sqrt(least[row])
                lead = nearest - np.sqrt(xs[row] * xs[row] + ys[row] * ys[row] + zs[row] * zs[row] + np.float32(1e-12))
                shown = np.float32(visible[sample, row, 0])
                growth = exp(np.float32(8) * min(lead, np.float32(5)))
                result[sample, row, group] = shown * min(nearest, np.float32(3))
                result[sample, row, n_groups + group] = shown * exp(np.float32(-5) * min(nearest, np.float32(4)))
                result[sample, row, 2 * n_groups + group] = shown * (growth - np.float32(1)) / (growth + np.float32(1))


_nearest = compiled(_search, nogil=True, error_model="numpy")

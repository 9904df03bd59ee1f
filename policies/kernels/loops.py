"""HPN's per-entity work as compiled loops, in which u_j = relu(W x_j + b) never leaves the registers.

Each loop handles samples [start, stop) of contiguous float32 arrays:

- `x` [samples, slots, width] and the boolean `mask` [samples, slots]
- `layer` [width + 1, hyper]: W transposed, then b. `hyper` is a multiple of `LANES`.
- `d_name`, the gradient of `name`. `d_layer` and `d_x` are added to; an empty `d_x` is skipped.
"""

from typing import Any

import numpy as np
from numba import njit

from policies.kernels.lanes import LANES, load, multiply_add, splat, store, total, where_positive

_loop = njit(cache=True, nogil=True, _nrt=False)
_inlined = njit(inline="always", _nrt=False)


@_inlined
def _hidden(x: np.ndarray, sample: int, slot: int, layer: np.ndarray, block: int) -> Any:
    width, hyper = x.shape[2], layer.shape[1]
    u = load(layer, width * hyper + block)
    for feature in range(width):
        u = multiply_add(splat(x[sample, slot, feature]), load(layer, feature * hyper + block), u)
    return where_positive(u, u)


@_inlined
def _add_scaled(array: np.ndarray, offset: int, scale: Any, value: Any) -> None:
    store(array, offset, multiply_add(splat(scale), value, load(array, offset)))


@_inlined
def _hidden_backward(
    x: np.ndarray,
    sample: int,
    slot: int,
    layer: np.ndarray,
    block: int,
    d_sum: Any,
    d_layer: np.ndarray,
    d_x: np.ndarray,
) -> None:
    """`d_sum` is the gradient of W x_j + b."""
    width, hyper = x.shape[2], layer.shape[1]
    _add_scaled(d_layer, width * hyper + block, 1.0, d_sum)
    for feature in range(width):
        _add_scaled(d_layer, feature * hyper + block, x[sample, slot, feature], d_sum)
    if d_x.size:
        for feature in range(width):
            d_x[sample, slot, feature] += total(multiply_add(load(layer, feature * hyper + block), d_sum, splat(0.0)))


@_loop
def pool(
    start: int,
    stop: int,
    x: np.ndarray,
    mask: np.ndarray,
    layer: np.ndarray,
    outer: np.ndarray,
    sums: np.ndarray,
) -> None:
    """outer [samples, width, hyper] = sum_j x_j (outer) u_j, and sums [samples, width] = sum_j x_j."""
    width, hyper = x.shape[2], layer.shape[1]
    for sample in range(start, stop):
        for feature in range(width):
            sums[sample, feature] = 0
            for block in range(0, hyper, LANES):
                store(outer, (sample * width + feature) * hyper + block, splat(0.0))
        for slot in range(x.shape[1]):
            if not mask[sample, slot]:
                continue
            for feature in range(width):
                sums[sample, feature] += x[sample, slot, feature]
            for block in range(0, hyper, LANES):
                u = _hidden(x, sample, slot, layer, block)
                for feature in range(width):
                    _add_scaled(outer, (sample * width + feature) * hyper + block, x[sample, slot, feature], u)


@_loop
def pool_backward(
    start: int,
    stop: int,
    d_layer: np.ndarray,
    d_x: np.ndarray,
    x: np.ndarray,
    mask: np.ndarray,
    layer: np.ndarray,
    d_outer: np.ndarray,
) -> None:
    width, hyper = x.shape[2], layer.shape[1]
    for sample in range(start, stop):
        for slot in range(x.shape[1]):
            if not mask[sample, slot]:
                continue
            for block in range(0, hyper, LANES):
                u, d_u = _hidden(x, sample, slot, layer, block), splat(0.0)
                for feature in range(width):
                    upstream = load(d_outer, (sample * width + feature) * hyper + block)
                    d_u = multiply_add(splat(x[sample, slot, feature]), upstream, d_u)
                    if d_x.size:
                        d_x[sample, slot, feature] += total(multiply_add(upstream, u, splat(0.0)))
                _hidden_backward(x, sample, slot, layer, block, where_positive(u, d_u), d_layer, d_x)


@_loop
def score(start: int, stop: int, x: np.ndarray, layer: np.ndarray, queries: np.ndarray, scores: np.ndarray) -> None:
    """scores [samples, slots, actions] += u_j . queries [samples, actions, hyper].

    Hidden rows are scored too, as the zeros that they hold: an action may be aimed at one.
    """
    n_actions, hyper = queries.shape[1], layer.shape[1]
    for sample in range(start, stop):
        for slot in range(x.shape[1]):
            for block in range(0, hyper, LANES):
                u = _hidden(x, sample, slot, layer, block)
                for action in range(n_actions):
                    query = load(queries, (sample * n_actions + action) * hyper + block)
                    scores[sample, slot, action] += total(multiply_add(u, query, splat(0.0)))


@_loop
def score_backward(
    start: int,
    stop: int,
    d_layer: np.ndarray,
    d_x: np.ndarray,
    x: np.ndarray,
    layer: np.ndarray,
    queries: np.ndarray,
    d_scores: np.ndarray,
    d_queries: np.ndarray,
) -> None:
    n_actions, hyper = queries.shape[1], layer.shape[1]
    for sample in range(start, stop):
        for slot in range(x.shape[1]):
            for action in range(n_actions):
                upstream = d_scores[sample, slot, action]
                if upstream == 0:  # True of every illegal action, and in Q-learning of all but the one taken.
                    continue
                for block in range(0, hyper, LANES):
                    offset = (sample * n_actions + action) * hyper + block
                    u = _hidden(x, sample, slot, layer, block)
                    _add_scaled(d_queries, offset, upstream, u)
                    d_u = multiply_add(splat(upstream), load(queries, offset), splat(0.0))
                    _hidden_backward(x, sample, slot, layer, block, where_positive(u, d_u), d_layer, d_x)

"""HPN's per-entity work as compiled loops, in which u_j = relu(W x_j + b) never leaves the registers.

Each loop handles samples [start, stop) of contiguous float32 arrays:

- `x` [samples, slots, width] and the boolean `mask` [samples, slots]
- `layer` [width + 1, hyper]: W transposed, then b. `hyper` is a multiple of `LANES`.
- `d_name`, the gradient of `name`. `d_layer` and `d_x` are added to; an empty `d_x` is skipped.
"""

from typing import Any

import numpy as np

from policies.kernels.lanes import LANES, add_to, inlined, load, loop, store, total, where_positive, zeros


@inlined
def _hidden(x: np.ndarray, sample: int, slot: int, layer: np.ndarray, block: int) -> Any:
    width, hyper = x.shape[2], layer.shape[1]
    u = load(layer, width * hyper + block)
    for feature in range(width):
        u += x[sample, slot, feature] * load(layer, feature * hyper + block)
    return where_positive(u, u)


@inlined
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
    add_to(d_layer, width * hyper + block, d_sum)
    for feature in range(width):
        add_to(d_layer, feature * hyper + block, x[sample, slot, feature] * d_sum)
    if d_x.size:
        for feature in range(width):
            d_x[sample, slot, feature] += total(load(layer, feature * hyper + block) * d_sum)


@loop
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
                store(outer, (sample * width + feature) * hyper + block, zeros())
        for slot in range(x.shape[1]):
            if not mask[sample, slot]:
                continue
            for feature in range(width):
                sums[sample, feature] += x[sample, slot, feature]
            for block in range(0, hyper, LANES):
                u = _hidden(x, sample, slot, layer, block)
                for feature in range(width):
                    add_to(outer, (sample * width + feature) * hyper + block, x[sample, slot, feature] * u)


@loop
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
                u, d_u = _hidden(x, sample, slot, layer, block), zeros()
                for feature in range(width):
                    upstream = load(d_outer, (sample * width + feature) * hyper + block)
                    d_u += x[sample, slot, feature] * upstream
                    if d_x.size:
                        d_x[sample, slot, feature] += total(upstream * u)
                _hidden_backward(x, sample, slot, layer, block, where_positive(u, d_u), d_layer, d_x)


@loop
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
                    scores[sample, slot, action] += total(u * query)


@loop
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
                    add_to(d_queries, offset, upstream * u)
                    d_u = upstream * load(queries, offset)
                    _hidden_backward(x, sample, slot, layer, block, where_positive(u, d_u), d_layer, d_x)

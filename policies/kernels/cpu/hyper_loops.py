"""The per-entity work of HPN and attention as compiled loops, in which u_j = relu(W x_j + b) never leaves the cache.

Each loop handles samples [start, stop) of contiguous float32 arrays:

- `x` [samples, slots, width] and the boolean `mask` [samples, slots]
- `layer` [width + 1, hyper]: W transposed, then b. `hyper` is a multiple of `LANES`.
- `d_name`, the gradient of `name`, which is added to. An empty `d_x` is skipped.
- room to work in: `picked` [slots] for a sample's rows, and `units` [2, slots, hyper] for their u_j and its gradient
"""

import math
from typing import Any

import numpy as np

from policies.kernels.cpu.lanes import LANES, add_to, inlined, load, loop, store, total, where_positive, zeros
from policies.kernels.cpu.products import add_product


@inlined
def _hidden(x: np.ndarray, sample: int, slot: int, layer: np.ndarray, block: int) -> Any:
    width, hyper = x.shape[2], layer.shape[1]
    u = load(layer, width * hyper + block)
    for feature in range(width):
        u += x[np.uintp(sample), np.uintp(slot), feature] * load(layer, feature * hyper + block)
    return where_positive(u, u)


@inlined
def _pick(flags: np.ndarray, picked: np.ndarray) -> int:
    """List the slots whose flag isn't 0, and count them."""
    count = 0
    for slot in range(len(flags)):
        picked[count] = slot
        count += flags[slot] != 0
    return count


@inlined
def _weighted_sum(x: np.ndarray, sample: int, feature: int, rows: np.ndarray, units: np.ndarray, at: int) -> Any:
    """sum_j x_j[feature] units[j] over the picked rows, and sum_j x_j[feature], which costs no time beside it."""
    result, feature_sum, hyper = zeros(), np.float32(0), units.shape[2]
    for index in range(len(rows)):
        value = x[np.uintp(sample), rows[index], np.uintp(feature)]
        result += value * load(units, at + index * hyper)
        feature_sum += value
    return result, feature_sum


@inlined
def _pool(x: np.ndarray, sample: int, rows: np.ndarray, units: np.ndarray, pooled: np.ndarray) -> None:
    """pooled = sum_j x_j (outer) u_j as [width * hyper], then sum_j x_j as [width]."""
    width, hyper = x.shape[2], units.shape[2]
    for feature in range(width):
        for block in range(0, hyper, LANES):
            outer, pooled[width * hyper + feature] = _weighted_sum(x, sample, feature, rows, units, block)
            store(pooled, feature * hyper + block, outer)


@inlined
def _hidden_backward(
    x: np.ndarray,
    sample: int,
    rows: np.ndarray,
    units: np.ndarray,
    layer: np.ndarray,
    d_layer: np.ndarray,
    d_x: np.ndarray,
) -> None:
    """From the gradient of W x_j + b, which is in units[1]."""
    width, hyper = x.shape[2], layer.shape[1]
    for block in range(0, hyper, LANES):
        at, d_bias = units.size // 2 + block, zeros()
        for index in range(len(rows)):
            d_bias += load(units, at + index * hyper)
        add_to(d_layer, width * hyper + block, d_bias)
        for feature in range(width):
            add_to(d_layer, feature * hyper + block, _weighted_sum(x, sample, feature, rows, units, at)[0])
            if d_x.size:
                weights = load(layer, feature * hyper + block)
                for index in range(len(rows)):
                    d_x[sample, rows[index], feature] += total(weights * load(units, at + index * hyper))


@loop
def hyper_sum(
    start: int,
    stop: int,
    picked: np.ndarray,
    units: np.ndarray,
    tile: np.ndarray,
    x: np.ndarray,
    mask: np.ndarray,
    layer: np.ndarray,
    generator: np.ndarray,
    z: np.ndarray,
    result: np.ndarray,
) -> None:
    """result [samples, size] = z + pooled @ generator, for the `tile` of samples that are pooled at a time."""
    hyper = layer.shape[1]
    for first in range(start, stop, len(tile)):
        count = min(len(tile), stop - first)
        for sample in range(first, first + count):
            rows = picked[: _pick(mask[sample], picked)]
            for index in range(len(rows)):
                for block in range(0, hyper, LANES):
                    store(units, index * hyper + block, _hidden(x, sample, rows[index], layer, block))
            _pool(x, sample, rows, units, tile[sample - first])
        for at in range(first * z.shape[1], (first + count) * z.shape[1], LANES):
            store(result, at, load(z, at))
        add_product(result[first:], tile[:count, : len(generator)], generator)


@loop
def hyper_sum_backward(
    start: int,
    stop: int,
    picked: np.ndarray,
    units: np.ndarray,
    tile: np.ndarray,
    d_layer: np.ndarray,
    d_generator: np.ndarray,
    x: np.ndarray,
    mask: np.ndarray,
    layer: np.ndarray,
    outer_weight: np.ndarray,
    d_z: np.ndarray,
    d_x: np.ndarray,
) -> None:
    """`outer_weight` [size, width * hyper] is the generator's first rows, transposed.

    A row of `tile` first holds the gradient of what was pooled, and then that itself, computed again.
    """
    width, hyper = x.shape[2], layer.shape[1]
    for first in range(start, stop, len(tile)):
        count = min(len(tile), stop - first)
        for at in range(0, tile.size, LANES):
            store(tile, at, zeros())
        add_product(tile, d_z[first : first + count], outer_weight)
        for sample in range(first, first + count):
            rows, pooled = picked[: _pick(mask[sample], picked)], tile[sample - first]
            for index in range(len(rows)):
                slot = rows[index]
                for block in range(0, hyper, LANES):
                    u, d_u = _hidden(x, sample, slot, layer, block), zeros()
                    for feature in range(width):
                        d_u += x[np.uintp(sample), slot, feature] * load(pooled, feature * hyper + block)
                    store(units, index * hyper + block, u)
                    store(units, units.size // 2 + index * hyper + block, where_positive(u, d_u))
                    if d_x.size:
                        for feature in range(width):
                            d_x[sample, slot, feature] += total(u * load(pooled, feature * hyper + block))
            _hidden_backward(x, sample, rows, units, layer, d_layer, d_x)
            _pool(x, sample, rows, units, pooled)
        add_product(d_generator, tile[:count, : len(d_generator)].T, d_z[first:])


@loop
def score(
    start: int, stop: int, x: np.ndarray, mask: np.ndarray, layer: np.ndarray, queries: np.ndarray, scores: np.ndarray
) -> None:
    """scores [samples, slots, actions] += u_j . queries [samples, actions, hyper].

    An action may be aimed at a hidden row, so those share the score of a row of zeros.
    """
    n_actions, hyper = queries.shape[1], layer.shape[1]
    for sample in range(start, stop):
        for action in range(n_actions):
            for block in range(0, hyper, LANES):
                query = load(queries, (sample * n_actions + action) * hyper + block)
                bias = load(layer, x.shape[2] * hyper + block)
                if_hidden = total(where_positive(bias, bias) * query)
                for slot in range(x.shape[1]):
                    scores[np.uintp(sample), slot, action] += (
                        total(_hidden(x, sample, slot, layer, block) * query) if mask[sample, slot] else if_hidden
                    )


@loop
def score_backward(
    start: int,
    stop: int,
    picked: np.ndarray,
    units: np.ndarray,
    d_layer: np.ndarray,
    x: np.ndarray,
    layer: np.ndarray,
    queries: np.ndarray,
    d_scores: np.ndarray,
    d_queries: np.ndarray,
    d_x: np.ndarray,
) -> None:
    """Scores without a gradient are skipped: every illegal action's, and in Q-learning all but the one taken."""
    n_actions, hyper = queries.shape[1], layer.shape[1]
    for sample in range(start, stop):
        for action in range(n_actions):
            rows = picked[: _pick(d_scores[sample, :, action], picked)]
            for block in range(0, hyper, LANES):
                at = (sample * n_actions + action) * hyper + block
                query, d_query = load(queries, at), zeros()
                for index in range(len(rows)):
                    upstream = d_scores[np.uintp(sample), rows[index], action]
                    u = _hidden(x, sample, rows[index], layer, block)
                    d_query += upstream * u
                    store(units, units.size // 2 + index * hyper + block, where_positive(u, upstream * query))
                store(d_queries, at, d_query)
            if len(rows):
                _hidden_backward(x, sample, rows, units, layer, d_layer, d_x)


@loop
def softmax_pool(
    start: int,
    stop: int,
    x: np.ndarray,
    mask: np.ndarray,
    layer: np.ndarray,
    query: np.ndarray,
    shares: np.ndarray,
    pooled: np.ndarray,
) -> None:
    """shares [samples, slots] is the softmax of the first half of u_j . query, and pooled the other half's mean."""
    n, slots = len(query), x.shape[1]
    for sample in range(start, stop):
        own, largest, mass = shares[sample], np.float32(-np.inf), np.float32(0)
        for slot in range(slots):
            if mask[sample, slot]:
                products = zeros()
                for block in range(0, n, LANES):
                    products += _hidden(x, sample, slot, layer, block) * load(query, block)
                own[slot] = total(products)
                largest = max(largest, own[slot])
        for slot in range(slots):
            own[slot] = math.exp(own[slot] - largest) if mask[sample, slot] else 0
            mass += own[slot]
        for slot in range(slots):
            own[slot] = own[slot] / mass if mask[sample, slot] else 0
        for block in range(0, n, LANES):
            mean = zeros()
            for slot in range(slots):
                if mask[sample, slot]:
                    mean += own[slot] * _hidden(x, sample, slot, layer, n + block)
            store(pooled, sample * n + block, mean)


@loop
def softmax_pool_backward(
    start: int,
    stop: int,
    picked: np.ndarray,
    units: np.ndarray,
    d_shares: np.ndarray,
    d_layer: np.ndarray,
    d_query: np.ndarray,
    x: np.ndarray,
    shares: np.ndarray,
    layer: np.ndarray,
    query: np.ndarray,
    d_pooled: np.ndarray,
    d_x: np.ndarray,
) -> None:
    n, d_units = len(query), units.size // 2
    for sample in range(start, stop):
        rows, mean = picked[: _pick(shares[sample], picked)], np.float32(0)
        for index in range(len(rows)):
            share, products = shares[np.uintp(sample), rows[index]], zeros()
            for block in range(0, n, LANES):
                u, upstream = _hidden(x, sample, rows[index], layer, n + block), load(d_pooled, sample * n + block)
                products += u * upstream
                store(units, d_units + index * 2 * n + n + block, where_positive(u, share * upstream))
            d_shares[index] = total(products)
            mean += share * d_shares[index]
        for block in range(0, n, LANES):
            sums = zeros()
            for index in range(len(rows)):
                d_logit = shares[np.uintp(sample), rows[index]] * (d_shares[index] - mean)
                u = _hidden(x, sample, rows[index], layer, block)
                sums += d_logit * u
                store(units, d_units + index * 2 * n + block, where_positive(u, d_logit * load(query, block)))
            add_to(d_query, block, sums)
        _hidden_backward(x, sample, rows, units, layer, d_layer, d_x)


@loop
def hidden_rows_are_zero(x: np.ndarray, mask: np.ndarray) -> bool:
    """x [rows, width] and mask [rows]"""
    for row in range(len(mask)):
        if not mask[row]:
            for value in x[row]:
                if value != 0:
                    return False
    return True

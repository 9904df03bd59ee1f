"""The per-row work of `geo` and of relations as compiled loops, over samples [start, stop) of contiguous arrays.

In torch each is dozens of small operations. `n` is the width of a row's vector, a multiple of `HALF`. `d_name` is the
gradient of `name`.
"""

from typing import Any

import numpy as np

from policies.kernels.cpu.lanes import (
    HALF,
    LANES,
    exp,
    half_zeros,
    inlined,
    load,
    load_half,
    loop,
    store,
    total,
    where_positive,
    zeros,
)
from policies.kernels.cpu.products import add_product

_TINY = np.float32(1e-12)
_ZERO, _ONE = np.float32(0), np.float32(1)


@inlined
def _read_vectors(x: np.ndarray, matrix: np.ndarray, origin: np.ndarray, vectors: np.ndarray) -> int:
    """Fill in the first of `vectors` [any, 3] from one row's features, and count them."""
    count, dimensions, width = matrix.shape
    for vector in range(count):
        for axis in range(dimensions):
            component = _ZERO
            for feature in range(width):
                component += matrix[vector, axis, feature] * (x[feature] - origin[feature])
            vectors[vector, axis] = component
    return count


@inlined
def _read_scalars(x: np.ndarray, others: np.ndarray, totals: np.ndarray, scalars: np.ndarray) -> int:
    for index in range(len(others)):
        scalars[index] = x[np.uintp(others[index])]
    for index in range(len(totals)):
        value = _ZERO
        for feature in range(totals.shape[1]):
            value += totals[index, feature] * x[feature]
        scalars[len(others) + index] = value
    return len(others) + len(totals)


@inlined
def _dot(a: np.ndarray, i: int, b: np.ndarray, j: int) -> Any:
    return a[i, 0] * b[j, 0] + a[i, 1] * b[j, 1] + a[i, 2] * b[j, 2]


@inlined
def _scale(vectors: np.ndarray, index: int, factor: Any) -> None:
    for axis in range(3):
        vectors[index, axis] *= factor


@inlined
def _add_handed(vectors: np.ndarray, count: int) -> None:
    """In a plane: each vector turned to its left."""
    for index in range(count):
        vectors[count + index, 0] = -vectors[index, 1]
        vectors[count + index, 1] = vectors[index, 0]


@loop
def own_geometry(
    start: int,
    stop: int,
    own: np.ndarray,
    reading: tuple[np.ndarray, ...],
    position: int,
    fixed: np.ndarray,
    walls: np.ndarray,
    ranges: np.ndarray,
    handed: bool,
    vectors: np.ndarray,
    scalars: np.ndarray,
) -> None:
    """own [samples, features] -> vectors [samples, count, 3], which start as zeros, and scalars [samples, any]."""
    matrix, origin, others, totals = reading
    for sample in range(start, stop):
        mine, result = vectors[sample], scalars[sample]
        count = _read_vectors(own[sample], matrix, origin, mine)
        for index in range(len(fixed)):
            for axis in range(fixed.shape[1]):
                mine[count + index, axis] = fixed[index, axis]
        count += len(fixed)
        for index in range(len(ranges)):
            for axis in range(walls.shape[1]):
                low = max(mine[position, axis] - walls[0, axis], _ZERO)
                high = max(walls[1, axis] - mine[position, axis], _ZERO)
                mine[count + index, axis] = exp(-low / ranges[index]) - exp(-high / ranges[index])
        count += len(ranges)
        if position >= 0:
            _scale(mine, position, _ONE / np.sqrt(_ONE + _dot(mine, position, mine, position)))
        if handed:
            _add_handed(mine, count)
        if not len(result):
            continue

        at = _read_scalars(own[sample], others, totals, result)
        for first in range(len(mine)):
            for second in range(len(mine)):
                result[at + first * len(mine) + second] = _dot(mine, first, mine, second)


@loop
def row_geometry(
    start: int,
    stop: int,
    x: np.ndarray,
    reading: tuple[np.ndarray, ...],
    located: bool,
    handed: bool,
    near: Any,
    own_vectors: Any,
    mine: np.ndarray,
    directions: np.ndarray,
    scalars: np.ndarray,
) -> None:
    """x [samples, slots, features] -> directions [samples, slots, count, 3], which start as zeros, and any scalars.

    `mine` [own vectors, 3] is room to work in, which starts as zeros.
    """
    matrix, origin, others, totals = reading
    for sample in range(start, stop):
        for index in range(len(mine)):
            for axis in range(own_vectors.shape[2]):
                mine[index, axis] = own_vectors[sample, index, axis]
        for slot in range(x.shape[1]):
            its, result = directions[sample, slot], scalars[sample, slot]
            count = _read_vectors(x[sample, slot], matrix, origin, its)
            distance = _ZERO
            for index in range(count):
                square = _dot(its, index, its, index) + _TINY
                if located and index == 0:
                    distance = np.sqrt(square)
                    _scale(its, index, _ONE / (distance + near))
                else:
                    _scale(its, index, _ONE / np.sqrt(_ONE + square))
            if handed:
                _add_handed(its, count)
            if not len(result):
                continue

            at = np.uintp(_read_scalars(x[sample, slot], others, totals, result))
            for first in range(len(its)):
                for second in range(len(mine)):
                    result[at] = _dot(its, first, mine, second)
                    at += np.uintp(1)
            for first in range(count):
                for second in range(1 if located and first == 0 else 0, len(its)):
                    result[at] = _dot(its, first, its, second)
                    at += np.uintp(1)
            if located:
                result[at] = distance
                result[at + np.uintp(1)] = exp(np.float32(-5) * min(distance, np.float32(4)))


@inlined
def _softmax(logits: np.ndarray, visible: np.ndarray) -> None:
    """In place, over the visible ones. The others get 0."""
    largest, normaliser = np.float32(-np.inf), _ZERO
    for slot in range(len(logits)):
        largest = max(largest, logits[slot]) if visible[slot] else largest
    for slot in range(len(logits)):
        logits[slot] = exp(logits[slot] - largest) if visible[slot] else _ZERO
        normaliser += logits[slot]
    inverse = _ONE / max(normaliser, _ONE)
    for slot in range(len(logits)):
        logits[slot] *= inverse


@inlined
def _dot_of_rows(a: np.ndarray, at_a: int, b: np.ndarray, at_b: int, n: int) -> Any:
    products = half_zeros()
    for unit in range(0, n, HALF):
        products += load_half(a, at_a + unit) * load_half(b, at_b + unit)
    return total(products)


@inlined
def _pool(shares: np.ndarray, rows: np.ndarray, visible: np.ndarray, pooled: np.ndarray) -> None:
    """Each head's weighted sum of one sample's rows, and then their count, which levels off."""
    (n_heads, slots), n = shares.shape, rows.shape[1]
    for head in range(n_heads):
        for unit in range(0, n, HALF):
            result = half_zeros()
            for slot in range(slots):
                result += shares[head, slot] * load_half(rows, slot * n + unit)
            store(pooled, head * n + unit, result)
    count = _ZERO
    for slot in range(slots):
        count += np.float32(visible[slot])
    pooled[n_heads * n] = count / (count + np.float32(3))


@loop
def encode_and_pool(
    start: int,
    stop: int,
    tile: np.ndarray,
    x: np.ndarray,
    mask: np.ndarray,
    layer: np.ndarray,
    heads: np.ndarray,
    output: np.ndarray,
    z: np.ndarray,
    rows: np.ndarray,
    shares: np.ndarray,
    result: np.ndarray,
) -> None:
    """`layer` [width + 1, n] and `output` [heads * n + 1, size] are transposed. `shares` is [samples, heads, slots]."""
    (_, slots, width), n = x.shape, layer.shape[1]
    for first in range(start, stop, len(tile)):
        count = min(len(tile), stop - first)
        for sample in range(first, first + count):
            its_rows, its_shares = rows[sample], shares[sample]
            for slot in range(slots):
                features = x[sample, slot]
                for unit in range(0, n, HALF):
                    u = load_half(layer, width * n + unit)
                    for feature in range(width):
                        u += features[feature] * load_half(layer, feature * n + unit)
                    store(its_rows, slot * n + unit, where_positive(u, u))
            for head in range(len(heads)):
                for slot in range(slots):
                    its_shares[head, slot] = _dot_of_rows(heads, head * n, its_rows, slot * n, n)
                _softmax(its_shares[head], mask[sample])
            _pool(its_shares, its_rows, mask[sample], tile[sample - first])
        for at in range(first * z.shape[1], (first + count) * z.shape[1], LANES):
            store(result, at, load(z, at))
        add_product(result[first:], tile[:count, : len(output)], output)


@loop
def encode_and_pool_backward(
    start: int,
    stop: int,
    tile: np.ndarray,
    d_logits: np.ndarray,
    d_units: np.ndarray,
    d_layer: np.ndarray,
    d_heads: np.ndarray,
    d_output: np.ndarray,
    x: np.ndarray,
    mask: np.ndarray,
    heads: np.ndarray,
    of_the_heads: np.ndarray,
    rows: np.ndarray,
    shares: np.ndarray,
    d_z: np.ndarray,
    d_rows: np.ndarray,
) -> None:
    """`of_the_heads` [size, heads * n] is the output's weight without the count's. An empty `d_rows` is skipped.

    A row of `tile` first holds the gradient of what was pooled, and then that itself, computed again.
    """
    (_, slots, width), (n_heads, n) = x.shape, heads.shape
    for first in range(start, stop, len(tile)):
        count = min(len(tile), stop - first)
        for at in range(0, tile.size, LANES):
            store(tile, at, zeros())
        add_product(tile, d_z[first : first + count], of_the_heads)
        for sample in range(first, first + count):
            its_rows, its_shares, d_pooled = rows[sample], shares[sample], tile[sample - first]
            for head in range(n_heads):
                mean = _ZERO
                for slot in range(slots):
                    d_logits[head, slot] = _dot_of_rows(d_pooled, head * n, its_rows, slot * n, n)
                    mean += its_shares[head, slot] * d_logits[head, slot]
                for slot in range(slots):
                    d_logits[head, slot] = its_shares[head, slot] * (d_logits[head, slot] - mean)

            for unit in range(0, n, HALF):
                d_bias = load_half(d_layer, width * n + unit)
                for slot in range(slots):
                    d_u = load_half(d_rows, (sample * slots + slot) * n + unit) if d_rows.size else half_zeros()
                    for head in range(n_heads):
                        d_u += its_shares[head, slot] * load_half(d_pooled, head * n + unit)
                        d_u += d_logits[head, slot] * load_half(heads, head * n + unit)
                    d_u = where_positive(load_half(its_rows, slot * n + unit), d_u)
                    store(d_units, slot * n + unit, d_u)
                    d_bias += d_u
                store(d_layer, width * n + unit, d_bias)
                _add_outer(d_layer, x[sample].T, d_units, unit)
                _add_outer(d_heads, d_logits, its_rows, unit)
            _pool(its_shares, its_rows, mask[sample], d_pooled)
        add_product(d_output, tile[:count, : len(d_output)].T, d_z[first:])


@inlined
def _add_outer(target: np.ndarray, weights: Any, rows: np.ndarray, unit: int) -> None:
    """target[:k] += weights [k, slots] @ rows [slots, n], in the `HALF` columns from `unit` on."""
    n = rows.shape[1]
    for each in range(weights.shape[0]):
        result = load_half(target, each * n + unit)
        for slot in range(weights.shape[1]):
            result += weights[each, slot] * load_half(rows, slot * n + unit)
        store(target, each * n + unit, result)


@loop
def push(
    start: int,
    stop: int,
    queries: np.ndarray,
    rows: np.ndarray,
    mask: np.ndarray,
    directions: np.ndarray,
    answers: np.ndarray,
    pushes: np.ndarray,
) -> None:
    """pushes [samples, channels, dimensions], which start as zeros. Of the `answers`, the first are the weights."""
    (_, slots, n), count = rows.shape, directions.shape[2]
    for sample in range(start, stop):
        its = answers[sample]
        for query in range(len(its)):
            for slot in range(slots):
                its[query, slot] = _dot_of_rows(queries[sample], query * n, rows[sample], slot * n, n)
        _softmax(its[0], mask[sample])
        for channel in range(pushes.shape[1]):
            for index in range(count):
                for slot in range(slots):
                    gain = its[0, slot] * its[1 + channel * count + index, slot]
                    for axis in range(pushes.shape[2]):
                        pushes[sample, channel, axis] += gain * directions[sample, slot, index, axis]


@loop
def push_backward(
    start: int,
    stop: int,
    d_answers: np.ndarray,
    queries: np.ndarray,
    rows: np.ndarray,
    directions: np.ndarray,
    answers: np.ndarray,
    d_pushes: np.ndarray,
    d_queries: np.ndarray,
    d_rows: np.ndarray,
) -> None:
    """`d_queries` and `d_rows` start as zeros."""
    (_, slots, n), count = rows.shape, directions.shape[2]
    for sample in range(start, stop):
        its, mean = answers[sample], _ZERO
        for slot in range(slots):
            d_weight = _ZERO
            for channel in range(d_pushes.shape[1]):
                for index in range(count):
                    along = _ZERO
                    for axis in range(d_pushes.shape[2]):
                        along += d_pushes[sample, channel, axis] * directions[sample, slot, index, axis]
                    d_answers[1 + channel * count + index, slot] = its[0, slot] * along
                    d_weight += its[1 + channel * count + index, slot] * along
            d_answers[0, slot] = d_weight
            mean += its[0, slot] * d_weight
        for slot in range(slots):
            d_answers[0, slot] = its[0, slot] * (d_answers[0, slot] - mean)
        for unit in range(0, n, HALF):
            _add_outer(d_queries[sample], d_answers, rows[sample], unit)
            _add_outer(d_rows[sample], d_answers.T, queries[sample], unit)

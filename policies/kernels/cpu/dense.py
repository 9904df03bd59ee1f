"""A linear layer and its ReLU in one pass. BLAS is slow on inputs as narrow as an entity's features."""

from typing import Any

import numpy as np
import torch as th
from torch.autograd.function import once_differentiable

from policies.kernels.cpu.chunks import Gradients, array_of, blank, in_chunks, room, samples_of, transposed
from policies.kernels.cpu.lanes import LANES, add_to, load, loop, store, where_positive, zeros
from policies.kernels.cpu.products import add_product

_SAMPLES_PER_CHUNK = 4096
_TILE = 64


class Dense(th.autograd.Function):
    """x [..., n_in], weight [n_out, n_in], bias -> [..., n_out], where `n_out` is a multiple of `LANES`."""

    @staticmethod
    def forward(ctx: Any, x: th.Tensor, weight: th.Tensor, bias: th.Tensor, relu: bool) -> th.Tensor:
        y = x.new_empty(*x.shape[:-1], len(weight))
        given = (samples_of(x), transposed(weight), array_of(bias), relu, samples_of(y))
        in_chunks(len(given[0]), _SAMPLES_PER_CHUNK, lambda start, stop: _forward(start, stop, *given))
        ctx.save_for_backward(x, weight, y if relu else None)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_y: th.Tensor) -> Any:
        x, weight, y = ctx.saved_tensors
        n_out, n_in = weight.shape
        nothing = np.empty((0, 0), np.float32)
        # The product needs whole lanes, so a narrow input gets a wider gradient, which is then cut.
        padding = -n_in % LANES
        d_x = x.new_empty(*x.shape[:-1], n_in + padding) if ctx.needs_input_grad[0] else None
        wide_weight = array_of(th.nn.functional.pad(weight, (0, padding)) if padding and d_x is not None else weight)
        given = (samples_of(x), wide_weight, *(nothing if t is None else samples_of(t) for t in (y, d_y, d_x)))

        def run_chunk(start: int, stop: int) -> Gradients:
            d_layer = blank(n_in + 1, n_out)
            _backward(start, stop, room(_TILE, n_out), d_layer, *given)
            return (d_layer,)

        [d_layer] = in_chunks(len(given[0]), _SAMPLES_PER_CHUNK, run_chunk)
        return None if d_x is None else d_x[..., :n_in], d_layer[:-1].T, d_layer[-1], None


@loop
def _forward(
    start: int, stop: int, x: np.ndarray, weight_t: np.ndarray, bias: np.ndarray, relu: bool, y: np.ndarray
) -> None:
    for first in range(start, stop, _TILE):
        tile = y[first : min(first + _TILE, stop)]
        for row in range(len(tile)):
            for block in range(0, len(bias), LANES):
                store(tile, row * len(bias) + block, load(bias, block))
        add_product(tile, x[first : first + len(tile)], weight_t)
        if relu:
            for at in range(0, tile.size, LANES):
                store(tile, at, where_positive(load(tile, at), load(tile, at)))


@loop
def _backward(
    start: int,
    stop: int,
    tile: np.ndarray,
    d_layer: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray,
    y: np.ndarray,
    d_y: np.ndarray,
    d_x: np.ndarray,
) -> None:
    """`d_layer` is the gradient of the weight, transposed, and then the bias's. An empty `y` means no ReLU."""
    n_in, n_out = x.shape[1], d_y.shape[1]
    for first in range(start, stop, _TILE):
        count = min(_TILE, stop - first)
        for block in range(0, n_out, LANES):
            d_bias = zeros()
            for row in range(count):
                at = (first + row) * n_out + block
                d_sum = where_positive(load(y, at), load(d_y, at)) if y.size else load(d_y, at)
                store(tile, row * n_out + block, d_sum)
                d_bias += d_sum
            add_to(d_layer, n_in * n_out + block, d_bias)
        add_product(d_layer, x[first : first + count].T, tile)
        if d_x.size:
            for at in range(first * d_x.shape[1], (first + count) * d_x.shape[1], LANES):
                store(d_x, at, zeros())
            add_product(d_x[first:], tile[:count], weight)

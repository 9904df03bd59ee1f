"""Layer normalisation and its ReLU in one pass. Torch's is slow on rows this short."""

import math
from typing import Any

import numpy as np
import torch as th
from torch.autograd.function import once_differentiable

from policies.kernels.cpu.chunks import Gradients, array_of, blank, in_chunks
from policies.kernels.cpu.lanes import LANES, add_to, inlined, load, loop, store, total, where_positive, zeros

_SAMPLES_PER_CHUNK = 16_384


class NormRelu(th.autograd.Function):
    """x [..., size], gain, bias, epsilon -> [..., size], where `size` is a multiple of `LANES`."""

    @staticmethod
    def forward(ctx: Any, x: th.Tensor, gain: th.Tensor, bias: th.Tensor, epsilon: float) -> th.Tensor:
        ctx.save_for_backward(x, gain, bias)
        ctx.epsilon, y = epsilon, x.new_empty(x.shape)
        given = (*map(_flat, (x, gain, bias)), epsilon, _flat(y))
        in_chunks(x.numel() // len(gain), _SAMPLES_PER_CHUNK, lambda start, stop: _forward(start, stop, *given))
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_y: th.Tensor) -> Any:
        x, gain, bias = ctx.saved_tensors
        d_x = x.new_empty(x.shape)
        given = (*map(_flat, (x, gain, bias)), ctx.epsilon, _flat(d_y), _flat(d_x))

        def run_chunk(start: int, stop: int) -> Gradients:
            gradients = blank(len(gain)), blank(len(gain))
            _backward(start, stop, *gradients, *given)
            return gradients

        return d_x, *in_chunks(x.numel() // len(gain), _SAMPLES_PER_CHUNK, run_chunk), None


def _flat(tensor: th.Tensor) -> np.ndarray:
    return array_of(tensor).ravel()


@inlined
def _mean_and_scale(x: np.ndarray, row: int, size: int, epsilon: float) -> tuple[Any, Any]:
    sums, squares = zeros(), zeros()
    for unit in range(0, size, LANES):
        sums += load(x, row + unit)
    mean = total(sums) / np.float32(size)
    for unit in range(0, size, LANES):
        squares += (load(x, row + unit) - mean) * (load(x, row + unit) - mean)
    return mean, np.float32(1) / math.sqrt(total(squares) / np.float32(size) + np.float32(epsilon))


@loop
def _forward(
    start: int, stop: int, x: np.ndarray, gain: np.ndarray, bias: np.ndarray, epsilon: float, y: np.ndarray
) -> None:
    size = len(gain)
    for row in range(start * size, stop * size, size):
        mean, scale = _mean_and_scale(x, row, size, epsilon)
        for unit in range(0, size, LANES):
            output = (load(x, row + unit) - mean) * scale * load(gain, unit) + load(bias, unit)
            store(y, row + unit, where_positive(output, output))


@loop
def _backward(
    start: int,
    stop: int,
    d_gain: np.ndarray,
    d_bias: np.ndarray,
    x: np.ndarray,
    gain: np.ndarray,
    bias: np.ndarray,
    epsilon: float,
    d_y: np.ndarray,
    d_x: np.ndarray,
) -> None:
    size = len(gain)
    for row in range(start * size, stop * size, size):
        mean, scale = _mean_and_scale(x, row, size, epsilon)
        sums, products = zeros(), zeros()
        for unit in range(0, size, LANES):
            normal = (load(x, row + unit) - mean) * scale
            d_output = where_positive(normal * load(gain, unit) + load(bias, unit), load(d_y, row + unit))
            add_to(d_gain, unit, d_output * normal)
            add_to(d_bias, unit, d_output)
            d_normal = d_output * load(gain, unit)
            store(d_x, row + unit, d_normal)
            sums += d_normal
            products += d_normal * normal
        shift, slope = total(sums) / np.float32(size), total(products) / np.float32(size) * scale
        for at in range(row, row + size, LANES):
            store(d_x, at, (load(d_x, at) - shift - (load(x, at) - mean) * slope) * scale)

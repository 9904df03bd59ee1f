"""The sums over rows in HPN's input layer. Backward computes the hidden layer again."""

from typing import Any

import torch as th
import triton
import triton.language as tl
from torch.autograd.function import once_differentiable

from policies.kernels.cuda import tiles


class RowSums(th.autograd.Function):
    """x [..., slots, width], mask, layer -> sum_j x_j (outer) u_j [..., width, hyper] and sum_j x_j [..., width]."""

    @staticmethod
    def forward(ctx: Any, x: th.Tensor, mask: th.Tensor, layer: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        ctx.save_for_backward(x, mask, layer)
        total = x.new_empty(*x.shape[:-2], x.shape[-1])
        outer = x.new_empty(*total.shape, layer.shape[1])
        tiles.launch(_forward, x, mask, layer, outer, total)
        return outer, total

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outer: th.Tensor, d_total: th.Tensor) -> Any:
        x, mask, layer = ctx.saved_tensors
        d_x, d_layer = x.new_empty(x.shape), x.new_empty(x.shape[:-2].numel(), *layer.shape)
        tiles.launch(_backward, x, mask, layer, d_outer, d_total, d_x, d_layer)
        return d_x, None, d_layer.sum(0)


@triton.jit
def _forward(
    x, mask, layer, outer, total,
    slots: tl.constexpr, width: tl.constexpr, hyper: tl.constexpr,
    SLOTS: tl.constexpr, WIDTH: tl.constexpr, HYPER: tl.constexpr,
):  # fmt: skip
    sample, features, units = tiles.this_sample(), tl.arange(0, WIDTH), tl.arange(0, HYPER)
    weights = tiles.load(layer, 0, features, width + 1, units, hyper)
    outer_sum, row_sum = tl.zeros((WIDTH, HYPER), tl.float32), tl.zeros((WIDTH,), tl.float32)
    for first in range(0, slots, SLOTS):
        rows = first + tl.arange(0, SLOTS)
        visible = tiles.are_visible(mask, sample, rows, slots)
        inputs, u = tiles.through_layer(x, visible, weights, sample, rows, slots, features, width)
        outer_sum += tiles.product(tl.trans(inputs), u)
        row_sum += tl.sum(inputs, 0)
    tiles.store(outer, sample, features, width, units, hyper, outer_sum)
    tl.store(total + sample * width + features, row_sum, features < width)


@triton.jit
def _backward(
    x, mask, layer, d_outer, d_total, d_x, d_layer,
    slots: tl.constexpr, width: tl.constexpr, hyper: tl.constexpr,
    SLOTS: tl.constexpr, WIDTH: tl.constexpr, HYPER: tl.constexpr,
):  # fmt: skip
    sample, features, units = tiles.this_sample(), tl.arange(0, WIDTH), tl.arange(0, HYPER)
    weights = tiles.load(layer, 0, features, width + 1, units, hyper)
    d_outer_sum = tiles.load(d_outer, sample, features, width, units, hyper)
    d_row_sum = tl.load(d_total + sample * width + features, features < width, 0.0)
    d_weights = tl.zeros((WIDTH, HYPER), tl.float32)
    for first in range(0, slots, SLOTS):
        rows = first + tl.arange(0, SLOTS)
        visible = tiles.are_visible(mask, sample, rows, slots)
        inputs, u = tiles.through_layer(x, visible, weights, sample, rows, slots, features, width)
        d_inputs, share = tiles.back_through_layer(inputs, weights, u, tiles.product(inputs, d_outer_sum))
        d_inputs += tiles.product(u, tl.trans(d_outer_sum)) + d_row_sum[None, :]
        tiles.store(d_x, sample, rows, slots, features, width, d_inputs)
        d_weights += share
    tiles.store(d_layer, sample, features, width + 1, units, hyper, d_weights)

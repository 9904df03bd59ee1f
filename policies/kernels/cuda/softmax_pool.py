"""Softmax pooling in one pass over the rows. Backward computes the hidden layer again."""

from typing import Any

import torch as th
import triton
import triton.language as tl
from torch.autograd.function import once_differentiable

from policies.kernels.cuda import tiles

_LOWEST = tl.constexpr(-1e30)  # A hidden row's logit. With minus infinity, a tile of hidden rows would give NaN.


class SoftmaxPool(th.autograd.Function):
    """x [..., slots, width], mask, layer, query [hyper] -> sum_j softmax_j(u_j . query) u_j [..., hyper]."""

    @staticmethod
    def forward(ctx: Any, x: th.Tensor, mask: th.Tensor, layer: th.Tensor, query: th.Tensor) -> th.Tensor:
        pooled, log_totals = x.new_empty(*x.shape[:-2], len(query)), x.new_empty(x.shape[:-2].numel())
        tiles.launch(_forward, x, mask, layer, query, pooled, log_totals)
        ctx.save_for_backward(x, mask, layer, query, pooled, log_totals)
        return pooled

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_pooled: th.Tensor) -> Any:
        x, _, layer, query, _, log_totals = saved = ctx.saved_tensors
        d_x = x.new_empty(x.shape)
        d_layer, d_query = x.new_empty(len(log_totals), *layer.shape), x.new_empty(len(log_totals), len(query))
        tiles.launch(_backward, *saved, d_pooled, d_x, d_layer, d_query)
        return d_x, None, d_layer.sum(0), d_query.sum(0)


@triton.jit
def _forward(
    x, mask, layer, query, pooled, log_totals,
    slots: tl.constexpr, width: tl.constexpr, hyper: tl.constexpr,
    SLOTS: tl.constexpr, WIDTH: tl.constexpr, HYPER: tl.constexpr,
):  # fmt: skip
    sample, features, units = tiles.this_sample(), tl.arange(0, WIDTH), tl.arange(0, HYPER)
    weights = tiles.load(layer, 0, features, width + 1, units, hyper)
    asked = tl.load(query + units, units < hyper, 0.0)
    # Both sums are of exp(logit - highest), and shrink whenever the highest so far rises.
    highest, total, weighted = tl.full((), _LOWEST, tl.float32), tl.zeros((), tl.float32), tl.zeros_like(asked)
    for first in range(0, slots, SLOTS):
        rows = first + tl.arange(0, SLOTS)
        visible = tiles.are_visible(mask, sample, rows, slots)
        _inputs, u = tiles.through_layer(x, visible, weights, sample, rows, slots, features, width)
        logits = tl.where(visible, tl.sum(u * asked[None, :], 1), _LOWEST)
        higher = tl.maximum(highest, tl.max(logits, 0))
        shrink, shares = tl.exp(highest - higher), tl.where(visible, tl.exp(logits - higher), 0.0)
        total = shrink * total + tl.sum(shares, 0)
        weighted = shrink * weighted + tl.sum(shares[:, None] * u, 0)
        highest = higher
    total = tl.where(total == 0, 1.0, total)
    tl.store(pooled + sample * hyper + units, weighted / total, units < hyper)
    tl.store(log_totals + sample, highest + tl.log(total))


@triton.jit
def _backward(
    x, mask, layer, query, pooled, log_totals, d_pooled, d_x, d_layer, d_query,
    slots: tl.constexpr, width: tl.constexpr, hyper: tl.constexpr,
    SLOTS: tl.constexpr, WIDTH: tl.constexpr, HYPER: tl.constexpr,
):  # fmt: skip
    sample, features, units = tiles.this_sample(), tl.arange(0, WIDTH), tl.arange(0, HYPER)
    weights = tiles.load(layer, 0, features, width + 1, units, hyper)
    asked, log_total = tl.load(query + units, units < hyper, 0.0), tl.load(log_totals + sample)
    mean = tl.load(pooled + sample * hyper + units, units < hyper, 0.0)
    d_mean = tl.load(d_pooled + sample * hyper + units, units < hyper, 0.0)
    d_weights, d_asked = tl.zeros((WIDTH, HYPER), tl.float32), tl.zeros_like(asked)
    for first in range(0, slots, SLOTS):
        rows = first + tl.arange(0, SLOTS)
        visible = tiles.are_visible(mask, sample, rows, slots)
        inputs, u = tiles.through_layer(x, visible, weights, sample, rows, slots, features, width)
        shares = tl.exp(tl.where(visible, tl.sum(u * asked[None, :], 1) - log_total, _LOWEST))
        d_logits = shares * tl.sum((u - mean[None, :]) * d_mean[None, :], 1)
        d_u = shares[:, None] * d_mean[None, :] + d_logits[:, None] * asked[None, :]
        d_inputs, share = tiles.back_through_layer(inputs, weights, u, d_u)
        tiles.store(d_x, sample, rows, slots, features, width, d_inputs)
        d_weights += share
        d_asked += tl.sum(d_logits[:, None] * u, 0)
    tiles.store(d_layer, sample, features, width + 1, units, hyper, d_weights)
    tl.store(d_query + sample * hyper + units, d_asked, units < hyper)

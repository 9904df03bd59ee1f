"""The scores of HPN's head. Backward computes the hidden layer again."""

from typing import Any

import torch as th
import triton
import triton.language as tl
from torch.autograd.function import once_differentiable

from policies.kernels.cuda import tiles


class RowScores(th.autograd.Function):
    """x [..., slots, width], mask, layer, queries [..., actions, hyper] -> u_j . query [..., slots, actions]."""

    @staticmethod
    def forward(ctx: Any, x: th.Tensor, mask: th.Tensor, layer: th.Tensor, queries: th.Tensor) -> th.Tensor:
        ctx.save_for_backward(x, mask, layer, queries)
        ctx.sizes = {"actions": queries.shape[-2], "ACTIONS": tiles.padded(queries.shape[-2])}
        scores = x.new_empty(*x.shape[:-1], queries.shape[-2])
        tiles.launch(_forward, x, mask, layer, queries, scores, **ctx.sizes)
        return scores

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_scores: th.Tensor) -> Any:
        x, mask, layer, queries = ctx.saved_tensors
        d_x, d_queries = x.new_empty(x.shape), x.new_empty(queries.shape)
        d_layer = x.new_empty(x.shape[:-2].numel(), *layer.shape)
        tiles.launch(_backward, x, mask, layer, queries, d_scores, d_x, d_layer, d_queries, **ctx.sizes)
        return d_x, None, d_layer.sum(0), d_queries


@triton.jit
def _forward(
    x, mask, layer, queries, scores,
    slots: tl.constexpr, width: tl.constexpr, hyper: tl.constexpr, actions: tl.constexpr,
    SLOTS: tl.constexpr, WIDTH: tl.constexpr, HYPER: tl.constexpr, ACTIONS: tl.constexpr,
):  # fmt: skip
    sample, features, units = tiles.this_sample(), tl.arange(0, WIDTH), tl.arange(0, HYPER)
    weights = tiles.load(layer, 0, features, width + 1, units, hyper)
    choices = tl.arange(0, ACTIONS)
    asked = tiles.load(queries, sample, choices, actions, units, hyper)
    for first in range(0, slots, SLOTS):
        rows = first + tl.arange(0, SLOTS)
        visible = tiles.are_visible(mask, sample, rows, slots)
        _inputs, u = tiles.through_layer(x, visible, weights, sample, rows, slots, features, width)
        tiles.store(scores, sample, rows, slots, choices, actions, tiles.product(u, tl.trans(asked)))


@triton.jit
def _backward(
    x, mask, layer, queries, d_scores, d_x, d_layer, d_queries,
    slots: tl.constexpr, width: tl.constexpr, hyper: tl.constexpr, actions: tl.constexpr,
    SLOTS: tl.constexpr, WIDTH: tl.constexpr, HYPER: tl.constexpr, ACTIONS: tl.constexpr,
):  # fmt: skip
    sample, features, units = tiles.this_sample(), tl.arange(0, WIDTH), tl.arange(0, HYPER)
    weights = tiles.load(layer, 0, features, width + 1, units, hyper)
    choices = tl.arange(0, ACTIONS)
    asked = tiles.load(queries, sample, choices, actions, units, hyper)
    d_weights, d_asked = tl.zeros((WIDTH, HYPER), tl.float32), tl.zeros((ACTIONS, HYPER), tl.float32)
    for first in range(0, slots, SLOTS):
        rows = first + tl.arange(0, SLOTS)
        visible = tiles.are_visible(mask, sample, rows, slots)
        inputs, u = tiles.through_layer(x, visible, weights, sample, rows, slots, features, width)
        d_tile = tiles.load(d_scores, sample, rows, slots, choices, actions)
        d_inputs, share = tiles.back_through_layer(inputs, weights, u, tiles.product(d_tile, asked))
        tiles.store(d_x, sample, rows, slots, features, width, d_inputs)
        d_weights += share
        d_asked += tiles.product(tl.trans(d_tile), u)
    tiles.store(d_layer, sample, features, width + 1, units, hyper, d_weights)
    tiles.store(d_queries, sample, choices, actions, units, hyper, d_asked)

"""The operations that take most of the time, each in plain torch, and the choice of a back end that fuses them.

A back end is a module with functions of these names. One that it lacks, or that gives None, is left to plain torch.
Throughout, u_j = relu(weight x_j + bias), and `x` [..., slots, width] is zero in hidden rows.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from types import ModuleType
from typing import Any, TypeVar

import torch as th
from torch import nn
from torch.nn import functional as F

from entity_envs.errors import require
from policies.kernels import cpu, cuda

FAR = cpu.neighbours.FAR

Layer = tuple[th.Tensor, th.Tensor]
"""A weight and a bias."""
Operation = TypeVar("Operation", bound=Callable[..., Any])

_plain = ContextVar("plain_torch", default=False)
_triton = ContextVar("use_triton", default=os.environ.get("ENTITY_MARL_TRITON") == "1")


@contextmanager
def plain_torch() -> Iterator[None]:
    """Use no back end, for export and for second derivatives."""
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)


@contextmanager
def use_triton(on: bool = True) -> Iterator[None]:
    """Use Triton's kernels on a GPU, as ENTITY_MARL_TRITON=1 does for a whole process."""
    token = _triton.set(on)
    try:
        yield
    finally:
        _triton.reset(token)


def back_end_for(x: th.Tensor) -> ModuleType | None:
    """None unless `x` is float32 and nothing traces it."""
    if th.compiler.is_compiling() or x.dtype != th.float32 or not x.numel() or _plain.get() or th.jit.is_tracing():
        return None
    if not (x.is_cpu or x.is_cuda) or th.is_autocast_enabled("cpu" if x.is_cpu else "cuda"):
        return None
    if _triton.get() and (x.is_cuda or os.environ.get("TRITON_INTERPRET") == "1"):
        require("triton", "pip install triton")
        from policies.kernels.cuda import with_triton

        return with_triton
    return cpu if x.is_cpu else cuda


def _fusable(plain: Operation) -> Operation:
    """The first argument decides the back end."""
    name = plain.__name__

    @wraps(plain)
    def operation(x: th.Tensor, *arguments: Any, **keywords: Any) -> Any:
        fused = getattr(back_end_for(x), name, None)
        result = fused and fused(x, *arguments, **keywords)
        return plain(x, *arguments, **keywords) if result is None else result

    return operation  # type: ignore[return-value]


@_fusable
def add_hyper_sum(z: th.Tensor, x: th.Tensor, mask: th.Tensor, hidden: Layer, generator: Layer) -> th.Tensor:
    """z [..., size] + (sum_j x_j (outer) u_j) : generator's weight + (sum_j x_j) . its bias.

    :param generator: [size, width * hyper] and [size, width]
    """
    outer = x.mT @ F.linear(x, *hidden).relu()
    return z + F.linear(outer.flatten(-2), generator[0]) + F.linear(x.sum(-2), generator[1])


@_fusable
def row_scores(x: th.Tensor, mask: th.Tensor, queries: th.Tensor, hidden: Layer) -> th.Tensor:
    """u_j . query for every row and each of `queries` [..., actions, hyper]: [..., slots, actions]."""
    return F.linear(x, *hidden).relu() @ queries.mT


@_fusable
def softmax_pool(x: th.Tensor, mask: th.Tensor, hidden: Layer, query: th.Tensor) -> th.Tensor:
    """With f_j and g_j the halves of u_j, the sum over visible rows of softmax_j(f_j . query) g_j: [..., n].

    :param hidden: [2 n, width] and [2 n]
    :param query: [n]
    """
    for_f, for_g = F.linear(x, *hidden).relu().chunk(2, -1)
    return (masked_softmax(for_f @ query, mask).unsqueeze(-1) * for_g).sum(-2)


@_fusable
def gru_sequence(
    x: th.Tensor, cell: nn.GRUCell, batch_sizes: list[int], hidden: th.Tensor | None, starts: th.Tensor | None
) -> th.Tensor:
    """The hidden state after each step of sequences that are packed [steps, size] as for `nn.utils.rnn`.

    :param hidden: [batch, size] before the first step (default: zeros)
    :param starts: [steps], true where the hidden state is cleared first
    """
    state, outputs = x.new_zeros(batch_sizes[0], cell.hidden_size) if hidden is None else hidden, []
    for now, cleared in zip(x.split(batch_sizes), _split(starts, batch_sizes), strict=True):
        state = state if batch_sizes[-1] == batch_sizes[0] else state[: len(now)]
        outputs.append(state := cell(now, state if cleared is None else th.where(cleared.unsqueeze(-1), 0, state)))
    return th.cat(outputs)


@_fusable
def nearest_members(points: th.Tensor, visible: th.Tensor, sizes: Sequence[int]) -> th.Tensor:
    """For points [..., rows, dimensions] of groups of these sizes: the distances [..., rows, groups] to each group's
    nearest visible member other than the row itself, or FAR. They have no gradient.
    """
    squares = (points.detach().unsqueeze(-2) - points.detach().unsqueeze(-3)).square().sum(-1)
    index = th.arange(points.shape[-2], device=points.device)
    squares = th.where(visible.unsqueeze(-2) & (index != index.unsqueeze(-1)), squares, FAR**2)
    far = squares.new_full((*squares.shape[:-1], 1), FAR**2)  # It keeps the minimum of an empty group defined.
    return th.stack([th.cat([part, far], -1).amin(-1) for part in squares.split(list(sizes), -1)], -1).sqrt()


@_fusable
def relations(points: th.Tensor, visible: th.Tensor, sizes: Sequence[int]) -> th.Tensor:
    """With m those distances, and d the row's own from the origin: [..., rows, 3 groups], zero in hidden rows.

    They are min(m, 3), exp(-5 m) and tanh(4 (m - d)).
    """
    nearest = nearest_members(points, visible, sizes)
    lead = nearest - (points.detach().square().sum(-1, keepdim=True) + 1e-12).sqrt()
    return th.cat([nearest.clamp(max=3), (-5 * nearest.clamp(max=4)).exp(), (4 * lead).tanh()], -1) * visible[..., None]


@_fusable
def own_geometry(own: th.Tensor, layer: Any, with_scalars: bool) -> Any:
    """What `geo` reads of the own features. The layer, an `OwnVectors`, has it in plain torch."""
    return layer.plain(own, with_scalars)


@_fusable
def row_geometry(x: th.Tensor, own_vectors: th.Tensor, layer: Any, own_signs: Any, with_scalars: bool) -> Any:
    """The same for a group's rows, and a `GroupEncoder`."""
    return layer.plain(x, own_vectors, own_signs, with_scalars)


@_fusable
def encode_and_pool(
    x: th.Tensor, mask: th.Tensor, z: th.Tensor, layer: Layer, heads: th.Tensor, output: th.Tensor
) -> tuple[th.Tensor, th.Tensor]:
    """z + output . [each head's softmax-weighted sum of the u_j, their count], and the u_j [..., slots, n].

    :param heads: [heads, n], which give the logits
    :param output: [size, heads * n + 1]
    """
    rows = F.linear(x, *layer).relu()
    pooled = row_sums(masked_softmax(F.linear(rows, heads).mT, mask.unsqueeze(-2)), rows).flatten(-2)
    # The count levels off, so that a hundred rows are no shock to a network that has met six.
    count = mask.sum(-1, keepdim=True).to(pooled.dtype)
    return z + F.linear(th.cat([pooled, count / (count + 3)], -1), output), rows


@_fusable
def pushes(rows: th.Tensor, mask: th.Tensor, queries: th.Tensor, directions: th.Tensor) -> th.Tensor:
    """For each channel, sum_j w_j sum_k g_jk direction_jk: [..., channels, dimensions]

    :param queries: [..., 1 + channels * count, n]. With the rows, the first gives the softmax w, and the rest the g.
    :param directions: [..., slots, count, dimensions]
    """
    answers = queries @ rows.mT
    gains = answers[..., 1:, :] * masked_softmax(answers[..., :1, :], mask.unsqueeze(-2))
    gains = gains.unflatten(-2, (-1, directions.shape[-2])).flatten(-2)
    return gains @ directions.transpose(-2, -3).flatten(-3, -2).to(gains.dtype)


@_fusable
def zero_hidden_rows(x: th.Tensor, mask: th.Tensor) -> th.Tensor:
    """x [..., slots, width] with zeros where the boolean mask [..., slots] is false."""
    return th.where(mask.unsqueeze(-1), x, 0)  # Not a product: a hidden row may hold NaN.


@_fusable
def row_sums(weights: th.Tensor, rows: th.Tensor) -> th.Tensor:
    """weights [..., k, slots], rows [..., slots, n] -> [..., k, n]"""
    return weights @ rows


def masked_softmax(logits: th.Tensor, mask: th.Tensor) -> th.Tensor:
    """Over the visible ones of the last axis; all 0 if there is none."""
    # Not minus infinity, whose softmax is NaN when every row is hidden.
    return logits.masked_fill(~mask, th.finfo(logits.dtype).min).softmax(-1) * mask


def _split(values: th.Tensor | None, sizes: list[int]) -> Sequence[Any]:
    return [None] * len(sizes) if values is None else values.split(sizes)

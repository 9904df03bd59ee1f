"""HPN's per-entity operations, linear layers and the GRU: compiled loops on the CPU, and plain torch elsewhere.

Throughout, u_j = relu(weight x_j + bias), and `x` [..., slots, width] is zero in hidden rows.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch as th
from torch import nn
from torch.nn import functional as F

from policies.kernels.chunks import array_of, samples_of
from policies.kernels.dense import Dense
from policies.kernels.fused import HyperSum, RowScores
from policies.kernels.lanes import LANES
from policies.kernels.loops import hidden_rows_are_zero
from policies.kernels.neighbours import nearest_in_loops, nearest_in_torch
from policies.kernels.norm import NormRelu

_LEAST_SAMPLES = 512  # With fewer, calling the loops of a plain layer costs more than they save.
_MOST_WEIGHTS = 65_536  # More would outgrow the cache.

Layer = tuple[th.Tensor, th.Tensor]
"""A weight and a bias."""

_plain = ContextVar("plain_torch", default=False)


@contextmanager
def plain_torch() -> Iterator[None]:
    """Use no compiled loop, for export and for second derivatives."""
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)


def add_hyper_sum(z: th.Tensor, x: th.Tensor, mask: th.Tensor, hidden: Layer, generator: Layer) -> th.Tensor:
    """z [..., size] + (sum_j x_j (outer) u_j) : generator's weight + (sum_j x_j) . its bias.

    :param generator: [size, width * hyper] and [size, width]
    """
    weight, bias = hidden
    if compiled_loops_take(x, weight, len(weight), z.shape[-1]) and _rows_fit(x, mask, z.shape[:-1]):
        return HyperSum.apply(z, x, mask, *hidden, *generator)
    outer = x.mT @ F.linear(x, weight, bias).relu()
    return z + F.linear(outer.flatten(-2), generator[0]) + F.linear(x.sum(-2), generator[1])


def row_scores(x: th.Tensor, mask: th.Tensor, queries: th.Tensor, hidden: Layer) -> th.Tensor:
    """u_j . query for every row and each of `queries` [..., actions, hyper]: [..., slots, actions]."""
    weight, bias = hidden
    if compiled_loops_take(x, weight, len(weight)) and _rows_fit(x, mask, queries.shape[:-2]):
        return RowScores.apply(x, mask, queries, weight, bias)
    return F.linear(x, weight, bias).relu() @ queries.mT


def linear(x: th.Tensor, weight: th.Tensor, bias: th.Tensor | None, relu: bool = False) -> th.Tensor:
    """`F.linear`, and then a ReLU if asked."""
    if (
        bias is not None
        and compiled_loops_take(x, weight, len(weight))
        and x.numel() >= _LEAST_SAMPLES * x.shape[-1]
        and weight.numel() <= _MOST_WEIGHTS
    ):
        return Dense.apply(x, weight, bias, relu)
    y = F.linear(x, weight, bias)
    return y.relu() if relu else y


def norm_relu(x: th.Tensor, norm: nn.LayerNorm | None) -> th.Tensor:
    """A ReLU, after the normalisation if there is one."""
    if norm and compiled_loops_take(x, norm.weight[None], x.shape[-1]) and x.numel() >= _LEAST_SAMPLES * x.shape[-1]:
        return NormRelu.apply(x, norm.weight, norm.bias, norm.eps)
    return (norm(x) if norm else x).relu()


def nearest_members(points: th.Tensor, visible: th.Tensor, sizes: Sequence[int]) -> th.Tensor:
    """For points [..., rows, dimensions] of groups of these sizes: the distances [..., rows, groups] to each group's
    nearest visible member other than the row itself.
    """
    fused = loops_may_read(points) and points.shape[:-1] == visible.shape and sum(sizes) == visible.shape[-1]
    return (nearest_in_loops if fused else nearest_in_torch)(points.detach(), visible, sizes)


def zero_hidden_rows(x: th.Tensor, mask: th.Tensor) -> th.Tensor:
    """x [..., slots, width] with zeros where the boolean mask [..., slots] is false. Most need no copy for that."""
    if (
        loops_may_read(x)
        and not x.requires_grad
        and mask.shape == x.shape[:-1]
        and hidden_rows_are_zero(samples_of(x), array_of(mask).ravel())
    ):
        return x
    return th.where(mask.unsqueeze(-1), x, 0)  # Not a product: a hidden row may hold NaN.


def compiled_loops_take(x: th.Tensor, weight: th.Tensor, *sizes: int) -> bool:
    """Whether a layer with `weight` [n, width] can run on x [..., width] in loops over these numbers of units."""
    # The loops check no bounds, so shapes that don't fit go to torch, which raises.
    return (
        loops_may_read(x)
        and weight.dtype == th.float32
        and x.shape[-1] == weight.shape[1]
        and all(size > 0 and size % LANES == 0 for size in sizes)
    )


def _rows_fit(x: th.Tensor, mask: th.Tensor, samples: th.Size) -> bool:
    return x.shape[:-2] == samples and x.shape[:-1] == mask.shape


def loops_may_read(x: th.Tensor) -> bool:
    """Whether `x` is float32 on the CPU, and nothing traces it."""
    return (
        not th.compiler.is_compiling()
        and x.is_cpu
        and x.dtype == th.float32
        and x.numel() > 0
        and not (_plain.get() or th.jit.is_tracing() or th.is_autocast_enabled("cpu"))
    )

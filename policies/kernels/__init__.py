"""HPN's two per-entity operations, and the GRU: compiled loops on the CPU, and plain torch everywhere else.

Throughout, u_j = relu(weight x_j + bias), and `x` [..., slots, width] is zero in hidden rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch as th
from torch.nn import functional as F

from policies.kernels.fused import PooledOuter, RowScores
from policies.kernels.lanes import LANES

_plain = ContextVar("plain_torch", default=False)


@contextmanager
def plain_torch() -> Iterator[None]:
    """Use no compiled loop, for export and for second derivatives."""
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)


def pooled_outer(x: th.Tensor, mask: th.Tensor, weight: th.Tensor, bias: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    """sum_j x_j (outer) u_j as [..., width * hyper], and sum_j x_j as [..., width]."""
    if not compiled_loops_take(x, weight, len(weight)):
        return (x.mT @ F.linear(x, weight, bias).relu()).flatten(-2), x.sum(-2)
    outer, sums = PooledOuter.apply(x.reshape(-1, *x.shape[-2:]), mask.reshape(-1, x.shape[-2]), weight, bias)
    return outer.view(*x.shape[:-2], -1), sums.view(*x.shape[:-2], -1)


def row_scores(x: th.Tensor, queries: th.Tensor, weight: th.Tensor, bias: th.Tensor) -> th.Tensor:
    """u_j . query for every row and each of `queries` [..., actions, hyper]: [..., slots, actions]."""
    if not compiled_loops_take(x, weight, len(weight)) or queries.shape[:-2] != x.shape[:-2]:
        return F.linear(x, weight, bias).relu() @ queries.mT
    scores = RowScores.apply(x.reshape(-1, *x.shape[-2:]), queries.reshape(-1, *queries.shape[-2:]), weight, bias)
    return scores.view(*x.shape[:-1], -1)


def compiled_loops_take(x: th.Tensor, weight: th.Tensor, lanes: int) -> bool:
    """Whether a layer with `weight` [n, width] can run on x [..., width] in loops over `lanes` units."""
    # The loops check no bounds, so shapes that don't fit go to torch, which raises.
    return (
        not th.compiler.is_compiling()
        and x.is_cpu
        and x.dtype == weight.dtype == th.float32
        and x.numel() > 0
        and x.shape[-1] == weight.shape[1]
        and lanes % LANES == 0
        and not (_plain.get() or th.jit.is_tracing() or th.is_autocast_enabled("cpu"))
    )

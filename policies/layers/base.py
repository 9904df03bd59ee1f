"""What all layers share. Axes are named [..., slots, features]; any leading axes are allowed."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch as th
from torch import nn
from torch.nn import functional as F

from entity_envs.errors import EntityError
from entity_envs.spec import EntitySpec, Invariant
from entity_envs.vector.normalizer import module_name
from policies.kernels import masked_softmax as masked_softmax

VALUE = Invariant("value")
"""A critic's only action."""
MAX_PAIRED_ROWS = 4096
"""The most rows for a layer that compares every row with every other."""


class Rows(NamedTuple):
    """One group: `x` [..., slots, width], zero in hidden rows, and the boolean `mask` [..., slots].

    A link's has two axes of slots, except in an `Encoding`, where its pairs lie end to end.
    """

    x: th.Tensor
    mask: th.Tensor

    def squashed(self) -> "Rows":
        return Rows(self.x.tanh(), self.mask)

    def with_constant(self) -> "Rows":
        """With one more feature, which is 1 in every visible row."""
        return Rows(th.cat([self.x, self.mask.unsqueeze(-1).to(self.x.dtype)], -1), self.mask)


class Encoding(NamedTuple):
    """The agent's vector [..., size], and by group a vector for each row. Here hidden rows need not be zero."""

    agent: th.Tensor
    rows: Mapping[str, Rows]

    def to(self, dtype: th.dtype) -> "Encoding":
        return Encoding(self.agent.to(dtype), {name: Rows(x.to(dtype), mask) for name, (x, mask) in self.rows.items()})


def as_encoding(output: th.Tensor | Encoding) -> Encoding:
    return output if isinstance(output, Encoding) else Encoding(output, {})


class InputLayer(nn.Module):
    """Module A. Built as `Layer(spec, size, **options)`."""

    size_free = True
    """Whether the weights mean the same at any number of slots."""

    row_sizes: Mapping[str, int] = {}
    """If it gives an `Encoding`: the groups in it, and the width of their vectors."""

    def forward(self, own: th.Tensor, groups: Mapping[str, Rows]) -> th.Tensor | Encoding:
        """own [..., width] and each group's rows -> [..., size], alone or with a vector for each row"""
        raise NotImplementedError

    def attention(self, own: th.Tensor, groups: Mapping[str, Rows]) -> dict[str, th.Tensor]:
        """By group, the weight [..., slots] that each row has in the pooling."""
        raise EntityError(f"{type(self).__name__} has no attention weights. The networks geo and attention do.")


class Preparing(InputLayer):
    """Another input layer, on entities that `prepare` has given more features. The first ones keep their columns.

    Unless that layer encodes the rows, a head gets them as they were prepared.

    :param spec: of the prepared entities
    :param build: makes the other layer from that spec
    """

    spec: EntitySpec
    layer: InputLayer

    def __init__(self, spec: EntitySpec, build: Callable[[EntitySpec], InputLayer]) -> None:
        super().__init__()
        self.spec = spec
        self.layer = build(spec)
        self.row_sizes = self.layer.row_sizes or widths_of(spec)

    def prepare(self, own: th.Tensor, groups: Mapping[str, Rows]) -> tuple[th.Tensor, dict[str, Rows]]:
        raise NotImplementedError

    def forward(self, own: th.Tensor, groups: Mapping[str, Rows]) -> Encoding:
        return self.encode(*self.prepare(own, groups))

    def encode(self, own: th.Tensor, prepared: Mapping[str, Rows]) -> Encoding:
        encoding = as_encoding(self.layer(own, prepared))
        return Encoding(encoding.agent, encoding.rows or prepared)

    def attention(self, own: th.Tensor, groups: Mapping[str, Rows]) -> dict[str, th.Tensor]:
        return self.layer.attention(*self.prepare(own, groups))


class Head(nn.Module):
    """Module D, for one targeted or pooled action group.

    Built as `Head(spec, action, size, input_layer, **options)`; it may share weights with the input layer.
    """

    size_free = True
    """Whether the weights mean the same at any number of slots."""

    equivariant = True
    """Whether reordering the rows reorders the scores, given the same features."""

    reads_encoded_rows = False
    """Whether its `rows` are the `Encoding`'s, in place of the observation's."""

    def forward(self, features: th.Tensor, rows: Rows) -> th.Tensor:
        """features [..., size] -> scores [..., slots, action.size]"""
        raise NotImplementedError

    def scale_output(self, gain: float) -> None:
        """Multiply the scores by `gain`, so that a policy starts out nearly uniform."""


class DirectionHead(nn.Module):
    """The head of an invariant action group that has directions. Built as `Head(spec, action, size, input_layer)`."""

    def forward(self, encoding: Encoding, own: th.Tensor, groups: Mapping[str, Rows]) -> th.Tensor:
        """The backbone's output, and the input layer's arguments -> scores [..., action.size]"""
        raise NotImplementedError


class Noisy(nn.Module):
    """A layer that adds noise while `EntityNetwork.set_exploring` has it on."""

    exploring = False


class Affine(nn.Module):
    """`nn.Linear` with its default initialisation, which SB3's `ortho_init` leaves alone. Widths may be 0."""

    def __init__(self, n_in: int, n_out: int, bias: bool = True) -> None:
        super().__init__()
        bound = 1 / math.sqrt(max(n_in, 1))
        self.weight = nn.Parameter(th.empty(n_out, n_in).uniform_(-bound, bound))
        self.bias = nn.Parameter(th.empty(n_out).uniform_(-bound, bound)) if bias else None

    def forward(self, x: th.Tensor) -> th.Tensor:
        return F.linear(x, self.weight, self.bias)

    def with_relu(self, x: th.Tensor) -> th.Tensor:
        return self(x).relu()

    @th.no_grad()
    def scale_output(self, gain: float) -> None:
        for parameter in self.parameters():
            parameter.mul_(gain)


class ByName(nn.Module):
    """Modules under a user's names, which `nn.ModuleDict` would refuse if they were `items` or `a.b`."""

    def __init__(self, modules: Mapping[str, nn.Module]) -> None:
        super().__init__()
        for name, module in modules.items():
            self.add_module(module_name(name), module)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, module_name(name))


def refuse_too_many_pairs(user: str, n_rows: int) -> None:
    if n_rows > MAX_PAIRED_ROWS:
        raise EntityError(
            f"{user} compares all pairs of rows, and takes at most {MAX_PAIRED_ROWS:,}. This spec has {n_rows:,}. "
            "Show an agent only the nearest ones, or use a network whose cost is linear, such as hpn."
        )


def mlp(*sizes: int) -> nn.Sequential:
    """Linear layers from each size to the next, with ReLUs between them."""
    layers = [layer for n_in, n_out in pairwise(sizes) for layer in (Affine(n_in, n_out), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def widths_of(spec: EntitySpec) -> dict[str, int]:
    """Each group's number of features, in the order in which layers are given the groups."""
    return {name: spec.groups[name].width for name in sorted(spec.groups)}


def join(own: th.Tensor, groups: Sequence[Rows], own_visible: bool = True) -> Rows:
    """One set of `own` [..., size] and the groups' rows, all of that width: [..., 1 + all slots, size]."""
    own_mask = th.full_like(own[..., :1], own_visible, dtype=th.bool)
    x = th.cat([own.unsqueeze(-2), *(rows.x for rows in groups)], -2)
    return Rows(x, th.cat([own_mask, *(rows.mask for rows in groups)], -1))


def masked_mean(values: th.Tensor, mask: th.Tensor) -> th.Tensor:
    """The mean over visible rows, or 0 if there is none: [..., slots, n], [..., slots] -> [..., n]."""
    return th.where(mask.unsqueeze(-1), values, 0).sum(-2) / mask.sum(-1, keepdim=True).clamp(min=1)


def masked_max(values: th.Tensor, mask: th.Tensor) -> th.Tensor:
    """The maximum over visible rows, or 0 if there is none: [..., slots, n], [..., slots] -> [..., n]."""
    # The extra row keeps the maximum defined when there are no slots.
    padded = F.pad(values.masked_fill(~mask.unsqueeze(-1), -th.inf), (0, 0, 0, 1), value=-th.inf)
    return th.where(mask.any(-1, keepdim=True), padded.amax(-2), 0)

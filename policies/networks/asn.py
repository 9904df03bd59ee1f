"""ASN (Wang et al., 2020): an action aimed at entity j scores g . e_j.

g comes from the whole observation, joined, and e_j from that entity's row alone.
"""

from collections.abc import Mapping

import torch as th
from torch import nn

from entity_envs.spec import EntitySpec, Invariant, Pooled, Targeted
from policies.layers.base import Affine, ByName, InputLayer, Rows, mlp
from policies.layers.flat import FlatInput
from policies.networks.backbones import Backbone
from policies.networks.tokens import Memoryless, TokenHead, TokenInput


class AsnInput(TokenInput):
    """An MLP on the joined observation, and one on each row of the groups that actions aim at."""

    size_free = False

    def __init__(self, spec: EntitySpec, size: int) -> None:
        super().__init__()
        self.groups = _aimed_at(spec)
        self.flat = FlatInput(spec, size)
        self.whole = Affine(size, size)
        self.rows = ByName({name: mlp(spec.groups[name].width, size, size) for name in self.groups})

    def forward(self, own: th.Tensor, groups: Mapping[str, Rows]) -> th.Tensor:
        whole = self.whole(self.flat(own, groups).relu())
        return th.cat([whole.unsqueeze(-2), *(self.rows[name](groups[name].x) for name in self.groups)], -2)


class AsnFeedForward(Memoryless):
    """A linear layer in place of each of the paper's GRUs."""

    def __init__(self, spec: EntitySpec, size: int) -> None:
        super().__init__()
        self.whole = Affine(size, size)
        self.rows = Affine(size, size) if _aimed_at(spec) else nn.Identity()

    def transform(self, z: th.Tensor) -> th.Tensor:
        g = self.whole(z[..., :1, :].relu())
        return th.cat([g, g * self.rows(z[..., 1:, :].relu())], -2)


class AsnRecurrent(Backbone):
    """A GRU for g, and one that all rows share, each slot with a state of its own."""

    def __init__(self, spec: EntitySpec, size: int) -> None:
        super().__init__()
        n_rows = sum(spec.groups[name].slots for name in _aimed_at(spec))
        self.state_size = (1 + n_rows) * size
        self.whole = nn.GRUCell(size, size)
        self.rows = nn.GRUCell(size, size) if n_rows else None

    def step(self, z: th.Tensor, hidden: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        z, states = z.relu(), hidden.reshape(z.shape)
        g = self.whole(z[:, 0], states[:, 0])
        if self.rows is None:
            return g, g
        e = self.rows(z[:, 1:].flatten(0, 1), states[:, 1:].flatten(0, 1)).view_as(z[:, 1:])
        return th.cat([g, (g.unsqueeze(1) * e).flatten(1)], 1), th.cat([g, e.flatten(1)], 1)


class AsnHead(TokenHead):
    """A weighted sum of g * e_j. It starts as g . e_j; the weights let several actions aim at one entity."""

    def __init__(self, spec: EntitySpec, action: Targeted | Pooled, size: int, input_layer: InputLayer) -> None:
        super().__init__(spec, action, size, input_layer)
        self.linear = Affine(size, action.size, bias=False)
        nn.init.ones_(self.linear.weight)


def _aimed_at(spec: EntitySpec) -> list[str]:
    return sorted({action.group for action in spec.actions if not isinstance(action, Invariant)})

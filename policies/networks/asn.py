"""ASN (Wang et al., 2020): an action aimed at entity j scores g . e_j.

g comes from the whole observation, joined, and e_j from that entity's row alone.
"""

from collections.abc import Mapping

import torch as th
from torch import nn

from entity_envs.spec import EntitySpec, Invariant, Pooled, Targeted
from policies.layers.base import Affine, ByName, Encoding, InputLayer, Rows, mlp
from policies.layers.flat import FlatInput
from policies.layers.transformer import RowHead
from policies.networks.backbones import Backbone


class AsnInput(InputLayer):
    """An MLP on the joined observation, and one on each row of the groups that actions aim at."""

    size_free = False

    def __init__(self, spec: EntitySpec, size: int, row_bias: bool = False) -> None:
        super().__init__()
        self.row_sizes = dict.fromkeys(_aimed_at(spec), size)
        self.flat = FlatInput(spec, size, row_bias)
        self.whole = Affine(size, size)
        self.rows = ByName({name: mlp(spec.groups[name].width, size, size) for name in self.row_sizes})

    def forward(self, own: th.Tensor, groups: Mapping[str, Rows]) -> Encoding:
        rows = {name: Rows(self.rows[name](groups[name].x), groups[name].mask) for name in self.row_sizes}
        return Encoding(self.whole(self.flat(own, groups).relu()), rows)


class AsnFeedForward(Backbone):
    """A linear layer in place of each of the paper's GRUs. A row's output is g * e_j."""

    def __init__(self, size: int, spec: EntitySpec) -> None:
        super().__init__()
        self.whole = Affine(size, size)
        self.rows = Affine(size, size) if _aimed_at(spec) else nn.Identity()

    def transform(self, z: Encoding) -> Encoding:
        g = self.whole(z.agent.relu())
        return Encoding(g, {n: Rows(g.unsqueeze(-2) * self.rows(x.relu()), mask) for n, (x, mask) in z.rows.items()})


class AsnRecurrent(Backbone):
    """A GRU for g, and one that all rows share, each slot with a state of its own."""

    def __init__(self, size: int, spec: EntitySpec) -> None:
        super().__init__()
        self.widths = [size, *(spec.groups[name].slots * size for name in _aimed_at(spec))]
        self.state_size = sum(self.widths)
        self.whole = nn.GRUCell(size, size)
        self.rows = nn.GRUCell(size, size) if self.state_size > size else None

    def step(self, z: Encoding, hidden: th.Tensor) -> tuple[Encoding, th.Tensor]:
        g, *states = hidden.split(self.widths, 1)
        g, rows = self.whole(z.agent.relu(), g), {}
        for index, (name, (x, mask)) in enumerate(z.rows.items()):
            e = self.rows(x.relu().flatten(0, 1), states[index].reshape(-1, x.shape[-1])).view_as(x) if self.rows else x
            states[index], rows[name] = e.flatten(1), Rows(g.unsqueeze(1) * e, mask)
        return Encoding(g, rows), th.cat([g, *states], 1)


class AsnHead(RowHead):
    """A weighted sum of g * e_j. It starts as g . e_j; the weights let several actions aim at one entity."""

    def __init__(self, spec: EntitySpec, action: Targeted | Pooled, size: int, input_layer: InputLayer) -> None:
        super().__init__(spec, action, size, input_layer)
        self.linear = Affine(input_layer.row_sizes[action.group], action.size, bias=False)
        nn.init.ones_(self.linear.weight)


def _aimed_at(spec: EntitySpec) -> list[str]:
    return sorted({action.group for action in spec.actions if not isinstance(action, Invariant)})

"""The order-sensitive baseline: separate weights for every slot."""

from collections.abc import Mapping

import torch as th

from entity_envs.spec import EntitySpec, Pooled, Targeted
from policies.layers.base import Affine, Head, InputLayer, Rows


class FlatInput(InputLayer):
    """One linear layer on the own features and all rows, joined. Hidden rows are zeros."""

    size_free = False

    def __init__(self, spec: EntitySpec, size: int) -> None:
        super().__init__()
        self.linear = Affine(len(spec.own) + sum(g.slots * g.width for g in spec.groups.values()), size)

    def forward(self, own: th.Tensor, groups: Mapping[str, Rows]) -> th.Tensor:
        return self.linear(th.cat([own, *(rows.x.flatten(-2) for rows in groups.values())], -1))


class FlatHead(Head):
    """One linear output for each slot."""

    size_free = False
    equivariant = False

    def __init__(self, spec: EntitySpec, action: Targeted | Pooled, size: int, input_layer: InputLayer) -> None:
        super().__init__()
        self.shape = (spec.groups[action.group].slots, action.size)
        self.linear = Affine(size, self.shape[0] * self.shape[1])

    def forward(self, features: th.Tensor, rows: Rows) -> th.Tensor:
        return self.linear(features).unflatten(-1, self.shape)

    def scale_output(self, gain: float) -> None:
        self.linear.scale_output(gain)

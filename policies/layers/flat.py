"""The order-sensitive baseline: separate weights for every slot."""

from collections.abc import Mapping

import torch as th

from entity_envs.spec import EntitySpec, Pooled, Targeted
from policies.layers.base import Affine, Head, InputLayer, Rows


class FlatInput(InputLayer):
    """One linear layer on the own features and all rows, joined. Hidden rows are zeros.

    :param row_bias: each row has one more feature, which is 1 if it is visible
    """

    size_free = False

    def __init__(self, spec: EntitySpec, size: int, row_bias: bool = False) -> None:
        super().__init__()
        self.row_bias = row_bias
        in_rows = sum(group.slots * (group.width + row_bias) for group in spec.groups.values())
        self.linear = Affine(len(spec.own) + in_rows, size)

    def forward(self, own: th.Tensor, groups: Mapping[str, Rows]) -> th.Tensor:
        parts = [own, *(rows.x.flatten(-2) for rows in groups.values())]
        if self.row_bias:
            parts += [rows.mask.to(own.dtype) for rows in groups.values()]
        return self.linear(th.cat(parts, -1))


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

"""A graph network on the complete graph of an agent and the entities that it sees."""

from collections.abc import Mapping
from typing import Literal

import torch as th
from torch import nn

from entity_envs.spec import EntitySpec
from policies.layers.base import Affine, ByName, InputLayer, Rows, join, masked_max, masked_mean, widths_of


class GraphConvolution(nn.Module):
    """y_i = [relu(A x_i) + relu(sum of B x_j over the other nodes)] / N, among the N visible nodes."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.itself = Affine(size, size)
        self.message = Affine(size, size)

    def forward(self, x: th.Tensor, mask: th.Tensor) -> th.Tensor:
        """x [..., nodes, size] and mask [..., nodes] -> [..., nodes, size]"""
        visible = mask.unsqueeze(-1)
        messages = self.message(x) * visible
        # All messages less a node's own: linear in the number of nodes, where an adjacency matrix is quadratic.
        received = messages.sum(-2, keepdim=True) - messages
        return (self.itself(x).relu() + received.relu()) / visible.sum(-2, keepdim=True).clamp(min=1)


class GraphInput(InputLayer):
    """Embeds each entity as a node, passes messages, and pools the nodes. The agent is one if it has features.

    :param rounds: graph convolutions
    :param pooling: with "max", as MADDPG's critic, this is PIC (Liu et al., 2020)
    """

    def __init__(self, spec: EntitySpec, size: int, rounds: int = 1, pooling: Literal["mean", "max"] = "mean") -> None:
        super().__init__()
        self.own = Affine(len(spec.own), size)
        self.embeddings = ByName({name: Affine(width, size, bias=False) for name, width in widths_of(spec).items()})
        self.convolutions = nn.ModuleList(GraphConvolution(size) for _ in range(rounds))
        self.pool = masked_max if pooling == "max" else masked_mean

    def forward(self, own: th.Tensor, groups: Mapping[str, Rows]) -> th.Tensor:
        embedded = [Rows(self.embeddings[name](x), mask) for name, (x, mask) in groups.items()]
        x, mask = join(self.own(own), embedded, own_visible=own.shape[-1] > 0)
        x = x.relu()
        for convolution in self.convolutions:
            x = convolution(x, mask)
        return self.pool(x, mask)

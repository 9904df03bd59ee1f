"""HPN's layers (Hao et al., 2023, equations 7 and 8), without the per-entity matrices.

A hypernetwork's last layer is linear in u_j = [relu(W1 x_j + b1), 1]. So the sum over entities can be
taken before that layer, and the large product is done once per agent instead of once per entity.
Several heads are mixed linearly too, so they are merged in the weights and cost nothing per sample.
"""

from collections.abc import Mapping

import torch as th
from torch import nn
from torch.nn import functional as F

from entity_envs.spec import EntitySpec, Pooled, Targeted
from policies.layers.base import Affine, ByName, Head, InputLayer, Rows


class HeadMixer(nn.Module):
    """A learned softmax average of heads: [heads, ...] -> [...]. One head needs no weights."""

    def __init__(self, heads: int, *shape: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(th.zeros(heads, *shape)) if heads > 1 else None

    def forward(self, per_head: th.Tensor) -> th.Tensor:
        return per_head[0] if self.logits is None else (per_head * self.logits.softmax(0)).sum(0)


class Generator(Affine):
    """A hypernetwork's last layer, which generates a tensor of `shape` for each head."""

    def __init__(self, hyper_size: int, heads: int, *shape: int) -> None:
        super().__init__(hyper_size, th.Size((heads, *shape)).numel())
        self.shape = (heads, *shape, hyper_size + 1)

    def tensor(self) -> th.Tensor:
        """[heads, *shape, hyper_size + 1], whose product with u_j is what entity j generates."""
        assert self.bias is not None
        return th.cat([self.weight, self.bias.unsqueeze(-1)], -1).view(self.shape)


class HyperInput(InputLayer):
    """z = Linear(own) + sum_j x_j W(x_j), where W is one hypernetwork for each group.

    :param hyper_size: width of the hypernetworks' hidden layer
    :param heads: matrices generated for each entity, whose results are averaged with learned weights
    """

    def __init__(self, spec: EntitySpec, size: int, hyper_size: int = 64, heads: int = 1) -> None:
        super().__init__()
        widths = {name: spec.groups[name].width for name in sorted(spec.groups)}
        self.own = Affine(len(spec.own), size)
        self.hidden = ByName({name: Affine(width, hyper_size) for name, width in widths.items()})
        self.generators = ByName({name: Generator(hyper_size, heads, d, size) for name, d in widths.items()})
        self.mixer = HeadMixer(heads, 1, size, 1)

    def forward(self, own: th.Tensor, groups: Mapping[str, Rows]) -> th.Tensor:
        z = self.own(own)
        for name, rows in groups.items():
            weight = self.mixer(self.generators[name].tensor()).transpose(0, 1)  # [size, width, hyper + 1]
            z = z + F.linear(pooled_outer(rows, self.hidden[name]).flatten(-2), weight.flatten(1))
        return z


class HyperHead(Head):
    """score_j = features . v(x_j) + b(x_j), where v and b come from a hypernetwork.

    After a `HyperInput` it shares that layer's hidden layer for the group, as the paper's agent does.
    """

    def __init__(
        self,
        spec: EntitySpec,
        action: Targeted | Pooled,
        size: int,
        input_layer: InputLayer,
        hyper_size: int = 64,
        heads: int = 1,
    ) -> None:
        super().__init__()
        if isinstance(input_layer, HyperInput):
            self.hidden = input_layer.hidden[action.group]
        else:
            self.hidden = Affine(spec.groups[action.group].width, hyper_size)
        self.generator = Generator(hyper_size, heads, size + 1, action.size)
        self.mixer = HeadMixer(heads, 1, 1, 1)

    def forward(self, features: th.Tensor, rows: Rows) -> th.Tensor:
        tensor = self.mixer(self.generator.tensor())  # [size + 1, actions, hyper + 1]
        weight = tensor.flatten(1)
        queries = F.linear(features, weight[:-1].T, weight[-1]).unflatten(-1, tensor.shape[1:])
        return row_scores(rows, self.hidden, queries)

    def scale_output(self, gain: float) -> None:
        self.generator.scale_output(gain)


def pooled_outer(rows: Rows, hidden: Affine) -> th.Tensor:
    """sum_j x_j (outer) u_j: [..., width, hyper + 1]. Hidden rows are zeros, so they add nothing."""
    return th.cat([rows.x.mT @ hidden(rows.x).relu_(), rows.x.sum(-2).unsqueeze(-1)], -1)


def row_scores(rows: Rows, hidden: Affine, queries: th.Tensor) -> th.Tensor:
    """u_j . query for every row and query [..., actions, hyper + 1]: [..., slots, actions]."""
    return hidden(rows.x).relu_() @ queries[..., :-1].mT + queries[..., -1].unsqueeze(-2)

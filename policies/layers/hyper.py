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
from policies.kernels import add_hyper_sum, row_scores
from policies.layers.base import Affine, ByName, Head, InputLayer, Rows, widths_of


class Generator(Affine):
    """A hypernetwork's last layer, which generates a matrix [n_rows, n_columns] for each head."""

    bias: nn.Parameter

    def __init__(self, hyper_size: int, heads: int, n_rows: int, n_columns: int) -> None:
        super().__init__(hyper_size, heads * n_rows * n_columns)
        self.shape = (heads, n_rows, n_columns)

    def merged(self, head_logits: th.Tensor | None) -> tuple[th.Tensor, th.Tensor]:
        """The weight [n_rows, n_columns * hyper] and bias [n_rows, n_columns] of the heads' average.

        `head_logits` is [heads, n_rows or 1, 1], or None for one head.
        """
        heads, n_rows, n_columns = self.shape
        n_weights = n_columns * self.weight.shape[1]
        if head_logits is None:
            return self.weight.view(n_rows, n_weights), self.bias.view(n_rows, n_columns)
        shares = head_logits.softmax(0)
        weights = self.weight.view(heads, n_rows, n_weights)
        biases = self.bias.view(heads, n_rows, n_columns)
        return (weights * shares).sum(0), (biases * shares).sum(0)


class HyperInput(InputLayer):
    """z = Linear(own) + sum_j x_j W(x_j), where W is one hypernetwork for each group.

    :param hyper_size: width of the hypernetworks' hidden layer
    :param heads: matrices generated for each entity, whose results are averaged with learned weights
    :param squash_rows: use tanh(x_j). x_j W(x_j) grows as the square of x_j, so far entities drown near ones.
    :param row_bias: also generate a bias for each entity. Without one, a row of zeros adds nothing.
    :param initial_gain: scales the first matrices. At 1, the sum over wide rows starts out drowning the own features.
    """

    def __init__(
        self,
        spec: EntitySpec,
        size: int,
        hyper_size: int = 64,
        heads: int = 1,
        squash_rows: bool = False,
        row_bias: bool = False,
        initial_gain: float = 1.0,
    ) -> None:
        super().__init__()
        widths = widths_of(spec)
        self.squash_rows = squash_rows
        self.row_bias = row_bias
        self.own = Affine(len(spec.own), size)
        self.hidden = ByName({name: Affine(width, hyper_size) for name, width in widths.items()})
        generators = {}
        for name, width in widths.items():
            generators[name] = Generator(hyper_size, heads, size, width + 1 if row_bias else width)
            generators[name].scale_output(initial_gain)
        self.generators = ByName(generators)
        self.head_logits = nn.Parameter(th.zeros(heads, size, 1)) if heads > 1 else None

    def forward(self, own: th.Tensor, groups: Mapping[str, Rows]) -> th.Tensor:
        """own [..., width] and each group's rows [..., slots, width] -> [..., size]"""
        z = self.own(own)
        for name, rows in groups.items():
            hidden = self.hidden[name]
            hidden_weight = hidden.weight
            if self.squash_rows:
                rows = rows.squashed()
            if self.row_bias:
                # The generated bias is the weight of a constant feature, which the hypernetwork itself doesn't read.
                rows = rows.with_constant()
                hidden_weight = F.pad(hidden_weight, (0, 1))
            generator = self.generators[name].merged(self.head_logits)
            z = add_hyper_sum(z, rows.x, rows.mask, (hidden_weight, hidden.bias), generator)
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
        self.head_logits = nn.Parameter(th.zeros(heads, 1, 1)) if heads > 1 else None

    def forward(self, features: th.Tensor, rows: Rows) -> th.Tensor:
        """features [..., size] and rows [..., slots, width] -> scores [..., slots, action.size]"""
        # The generator's last row gives b, and the others v.
        weight, bias = self.generator.merged(self.head_logits)
        n_actions = bias.shape[1]
        # The features meet the generator first, so each row costs only one dot product for each action.
        queries = F.linear(features, weight[:-1].T, weight[-1]).unflatten(-1, (n_actions, -1))
        offsets = F.linear(features, bias[:-1].T, bias[-1]).unsqueeze(-2)
        return row_scores(rows.x, rows.mask, queries, (self.hidden.weight, self.hidden.bias)) + offsets

    def scale_output(self, gain: float) -> None:
        self.generator.scale_output(gain)

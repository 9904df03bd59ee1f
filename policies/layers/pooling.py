"""Input layers that embed each row by itself and pool the results, one group at a time.

An embedding's last layer is linear, so it is applied after the pooling: once per agent, not once per row.
"""

from collections.abc import Mapping

import torch as th

from entity_envs.spec import EntitySpec
from policies.kernels import row_sums, softmax_pool
from policies.layers.base import Affine, ByName, InputLayer, Rows, masked_softmax, widths_of


class DeepSetInput(InputLayer):
    """z = Linear(own) + sum_j W relu(Linear(x_j)), with weights for each group (Zaheer et al., 2017).

    :param embedding_size: width of the embedding's hidden layer
    :param linear: use W x_j, as Hao et al. do. It sees only the total of each feature.
    """

    def __init__(self, spec: EntitySpec, size: int, embedding_size: int = 64, linear: bool = False) -> None:
        super().__init__()
        widths = widths_of(spec)
        self.own = Affine(len(spec.own), size)
        self.hidden = None if linear else ByName({name: Affine(d, embedding_size) for name, d in widths.items()})
        self.outputs = ByName({n: Affine(d if linear else embedding_size, size, bias=False) for n, d in widths.items()})

    def forward(self, own: th.Tensor, groups: Mapping[str, Rows]) -> th.Tensor:
        z = self.own(own)
        for name, (x, mask) in groups.items():
            embedded = x if self.hidden is None else self.hidden[name].with_relu(x)
            z = z + self.outputs[name](row_sums(mask.unsqueeze(-2).to(embedded.dtype), embedded).squeeze(-2))
        return z


class AttentionInput(InputLayer):
    """z = Linear(own) + sum_j softmax_j(f(x_j)) g(x_j), with an f and a g for each group (Mern et al., 2019).

    :param embedding_size: width of the hidden layers of f and g
    """

    def __init__(self, spec: EntitySpec, size: int, embedding_size: int = 64) -> None:
        super().__init__()
        widths = widths_of(spec)
        self.own = Affine(len(spec.own), size)
        self.hidden = ByName({name: Affine(width, 2 * embedding_size) for name, width in widths.items()})
        self.logits = ByName({name: Affine(embedding_size, 1, bias=False) for name in widths})
        self.outputs = ByName({name: Affine(embedding_size, size, bias=False) for name in widths})

    def forward(self, own: th.Tensor, groups: Mapping[str, Rows]) -> th.Tensor:
        z = self.own(own)
        for name, (x, mask) in groups.items():
            hidden = self.hidden[name].weight, self.hidden[name].bias
            z = z + self.outputs[name](softmax_pool(x, mask, hidden, self.logits[name].weight[0]))
        return z

    def attention(self, own: th.Tensor, groups: Mapping[str, Rows]) -> dict[str, th.Tensor]:
        for_f = {name: self.hidden[name].with_relu(rows.x).chunk(2, -1)[0] for name, rows in groups.items()}
        return {
            name: masked_softmax(self.logits[name](for_f[name])[..., 0], rows.mask) for name, rows in groups.items()
        }

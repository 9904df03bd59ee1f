"""DPN's layers (Hao et al., 2023, equations 4 to 6): each entity selects its matrix from a bank.

No entity's matrix is ever formed. The input layer adds up the rows that selected the same matrix and
multiplies once; the head scores the whole bank, and each row takes the score of its choice.
"""

from collections.abc import Mapping

import torch as th

from entity_envs.spec import EntitySpec, Pooled, Targeted
from policies.layers.base import Affine, ByName, Head, InputLayer, Noisy, Rows, mlp, widths_of


class Selector(Noisy):
    """A one-hot choice for each row, with the gradient of a softmax: [..., slots, width] -> [..., slots, bank]."""

    def __init__(self, width: int, bank_size: int, selector_size: int, temperature: float, noise: float) -> None:
        super().__init__()
        self.logits = mlp(width, selector_size, bank_size)
        self.temperature = temperature
        self.noise = noise

    def forward(self, x: th.Tensor) -> th.Tensor:
        logits = self.logits(x)
        if self.exploring:
            uniform = th.rand_like(logits, dtype=th.float32).clamp(min=th.finfo(th.float32).tiny)
            logits = logits - self.noise * (-uniform.log()).log()
        soft = (logits / self.temperature).softmax(-1)
        hard = logits.argmax(-1, keepdim=True) == th.arange(logits.shape[-1], device=logits.device)
        return hard.to(soft.dtype) + (soft - soft.detach())


class SelectionInput(InputLayer):
    """z = Linear(own) + sum_j x_j W[choice(x_j)], with a selector and a bank for each group.

    :param bank_size: matrices to choose from. The paper has as many as slots, which ties it to one size.
    :param selector_size: width of the selectors' hidden layer
    :param temperature: of the softmax that gives the choice its gradient
    :param noise: scale of the Gumbel noise on the selectors' logits while the network explores
    :param squash_rows: use tanh(x_j), as in `HyperInput`
    :param row_bias: each matrix of the bank has a bias
    """

    def __init__(
        self,
        spec: EntitySpec,
        size: int,
        bank_size: int = 8,
        selector_size: int = 64,
        temperature: float = 0.5,
        noise: float = 0.1,
        squash_rows: bool = False,
        row_bias: bool = False,
    ) -> None:
        super().__init__()
        widths = widths_of(spec)
        self.squash_rows, self.row_bias = squash_rows, row_bias
        self.own = Affine(len(spec.own), size)
        self.selectors = ByName(
            {name: Selector(width, bank_size, selector_size, temperature, noise) for name, width in widths.items()}
        )
        self.banks = ByName({n: Affine(bank_size * (d + row_bias), size, bias=False) for n, d in widths.items()})

    def forward(self, own: th.Tensor, groups: Mapping[str, Rows]) -> th.Tensor:
        z = self.own(own)
        for name, rows in groups.items():
            if self.squash_rows:
                rows = rows.squashed()
            totals = self.selectors[name](rows.x).mT @ (rows.with_constant() if self.row_bias else rows).x
            z = z + self.banks[name](totals.flatten(-2))
        return z


class SelectionHead(Head):
    """score_j = features . V[choice(x_j)] + b[choice(x_j)]. The options are those of `SelectionInput`."""

    def __init__(
        self,
        spec: EntitySpec,
        action: Targeted | Pooled,
        size: int,
        input_layer: InputLayer,
        bank_size: int = 8,
        selector_size: int = 64,
        temperature: float = 0.5,
        noise: float = 0.1,
    ) -> None:
        super().__init__()
        self.shape = (bank_size, action.size)
        self.selector = Selector(spec.groups[action.group].width, bank_size, selector_size, temperature, noise)
        self.bank = Affine(size, bank_size * action.size)

    def forward(self, features: th.Tensor, rows: Rows) -> th.Tensor:
        return self.selector(rows.x) @ self.bank(features).unflatten(-1, self.shape)

    def scale_output(self, gain: float) -> None:
        self.bank.scale_output(gain)

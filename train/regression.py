"""Hao et al.'s Appendix A.1: learn x1 * x2 for the whole numbers from 1 to 30, with six models."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import torch as th
from torch import nn
from torch.nn import functional as F

from entity_envs import EntitySpec, Group
from policies import make_network
from policies.layers.base import VALUE, InputLayer, Rows
from policies.networks.backbones import FeedForward
from policies.networks.network import EntityNetwork

LARGEST = 30
PAIRS = th.cartesian_prod(*[th.arange(1.0, LARGEST + 1)] * 2)
SPEC = EntitySpec(groups={"agents": Group(2, ["x"])}, actions=[VALUE])
SIZE = 64
BATCH_SIZE = 128
LEARNING_RATE = 3e-3


class TableInput(InputLayer):
    """DPN without a limit to its bank: each of the 30 values has a matrix of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.matrices = nn.Embedding(LARGEST, SIZE)
        nn.init.uniform_(self.matrices.weight, -1, 1)
        self.bias = nn.Parameter(th.empty(SIZE).uniform_(-1, 1))

    def forward(self, own: th.Tensor, groups: Mapping[str, Rows]) -> th.Tensor:
        x = groups["agents"].x
        return (x * self.matrices((x.squeeze(-1) * LARGEST).round().long() - 1)).sum(-2) + self.bias


@dataclass(frozen=True)
class Model:
    """One column of the paper's Table 1.

    :param augmented: train on pairs that are swapped at random
    """

    build: Callable[[], EntityNetwork]
    paper_error: float
    augmented: bool = False


_network = partial(make_network, spec=SPEC, hidden_size=SIZE)

MODELS = {
    "DA-MLP": Model(partial(_network, "mlp"), 1495.55, augmented=True),
    "Deep Set": Model(partial(_network, "deepset", linear=True), 1401.23),
    "DPN": Model(partial(_network, "dpn", bank_size=2), 119.54),
    "Attention": Model(partial(_network, "self-attention", attention_heads=1), 49.12),
    "HPN": Model(partial(_network, "hpn"), 6.34),
    "DPN(inf)": Model(lambda: EntityNetwork(SPEC, TableInput(), FeedForward(SIZE), {}, SIZE, 0), 0.37),
}


def fit(model: Model, steps: int, seed: int) -> float:
    """Train the model, and return its mean squared error on all pairs, in the units of the product."""
    th.manual_seed(seed)
    network = model.build()
    optimizer = th.optim.Adam(network.parameters(), LEARNING_RATE, fused=True)
    schedule = th.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in range(steps):
        pairs = PAIRS[th.randint(len(PAIRS), (BATCH_SIZE,))]
        if model.augmented:
            pairs = th.where(th.rand(BATCH_SIZE, 1) < 0.5, pairs, pairs.flip(-1))
        optimizer.zero_grad()
        _scaled_error(network, pairs).backward()
        optimizer.step()
        schedule.step()
    with th.no_grad():
        return _scaled_error(network, PAIRS).item() * LARGEST**4


def least_error_from_sum() -> float:
    """The error of the best model that sees only x1 + x2, as a linear Deep Set does."""
    sums, products = PAIRS.sum(-1).long(), PAIRS.prod(-1).double()
    means = sums.bincount(products) / sums.bincount()
    return F.mse_loss(means[sums], products).item()


def _scaled_error(network: EntityNetwork, pairs: th.Tensor) -> th.Tensor:
    """The mean squared error on pairs [batch, 2], after dividing them by 30."""
    x = pairs / LARGEST
    predictions, _ = network({"own": x[:, :0], "agents": x.unsqueeze(-1), "agents_mask": th.ones_like(x)})
    return F.mse_loss(predictions.squeeze(-1), x.prod(-1))

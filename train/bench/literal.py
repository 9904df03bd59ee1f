"""The baseline: HPN as the paper writes it, with a matrix for every entity, called once per time step."""

from typing import Any

import torch as th
from torch import nn

from entity_envs import EntitySpec, Group, Invariant, Targeted
from policies.networks.network import Tensors


def battle_spec(n_agents: int, n_enemies: int, width: int) -> EntitySpec:
    """The shape of a SMAC map."""
    features = [f"feature{index}" for index in range(width)]
    groups = {"allies": Group(n_agents - 1, features), "enemies": Group(n_enemies, features)}
    return EntitySpec(features, groups, [Invariant("move", 6), Targeted("attack", "enemies")], n_agents=n_agents)


class LiteralAgent(nn.Module):
    """The same function and parameters as `network`: the paper's recurrent, one-headed HPN for a `battle_spec`."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        layer, self.size = network.input_layer, network.size
        self.own, self.move = _linear(layer.own.weight, layer.own.bias), _linear(*network.heads["move"].parameters())
        self.cell = nn.GRUCell(self.size, self.size, device=layer.own.weight.device)
        self.cell.load_state_dict(network.backbone.cell.state_dict())
        self.hyper = nn.ModuleDict()
        for name in ("allies", "enemies"):
            # As [width, size] for each entity, which is the faster layout for the product with its row.
            generator = [
                part.unflatten(0, (self.size, -1)).transpose(0, 1).flatten(0, 1)
                for part in layer.generators[name].parameters()
            ]
            if name == "enemies":
                head = network.heads["attack"].generator.parameters()
                generator = [th.cat(parts) for parts in zip(generator, head, strict=True)]
            self.hyper[name] = nn.Sequential(_linear(*layer.hidden[name].parameters()), nn.ReLU(), _linear(*generator))

    def forward(self, obs: Tensors) -> th.Tensor:
        """Tensors [time, batch, ...], with zeros in hidden rows -> scores [time, batch, actions]."""
        hidden, scores = obs["own"].new_zeros(obs["own"].shape[1], self.size), []
        for own, allies, enemies in zip(obs["own"], obs["allies"], obs["enemies"], strict=True):
            generated = self.hyper["enemies"](enemies)
            matrices, vectors, biases = generated.split([enemies.shape[-1] * self.size, self.size, 1], -1)
            z = self.own(own) + self._embed(enemies, matrices) + self._embed(allies, self.hyper["allies"](allies))
            hidden = self.cell(z.relu(), hidden)
            attacks = (vectors @ hidden.unsqueeze(-1) + biases).squeeze(-1)
            scores.append(th.cat([self.move(hidden), attacks], -1))
        return th.stack(scores)

    def _embed(self, rows: th.Tensor, matrices: th.Tensor) -> th.Tensor:
        return (rows.unsqueeze(-2) @ matrices.unflatten(-1, (-1, self.size))).sum((1, 2))


def _linear(weight: th.Tensor, bias: th.Tensor) -> nn.Linear:
    linear = nn.Linear(weight.shape[1], weight.shape[0], device=weight.device)
    linear.load_state_dict({"weight": weight, "bias": bias})
    return linear

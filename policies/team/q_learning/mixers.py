"""From the agents' Q-values to the team's. In each, every agent's own best action is the team's best."""

from typing import NamedTuple

import torch as th
from torch import nn
from torch.nn import functional as F

from entity_envs.errors import EntityError
from entity_envs.spec import EntitySpec
from policies.layers.base import Affine, as_encoding, mlp
from policies.layers.hyper import HyperInput
from policies.networks.network import Tensors, read_entities
from policies.networks.registry import prepared
from policies.team.common.settings import Count
from policies.team.common.state import flat_names, flatten


class Choices(NamedTuple):
    """Tensors [batch, agents]. The values of agents out of play are 0."""

    values: th.Tensor  # of the actions chosen
    best_values: th.Tensor  # of each agent's best legal action
    actions: th.Tensor


class Mixer(nn.Module):
    """Built as `Mixer(spec, state_spec, **mixer_kwargs)`. This one mixes nothing: it is IQL's."""

    def __init__(self, spec: EntitySpec, state_spec: EntitySpec | None) -> None:
        super().__init__()

    def forward(self, choices: Choices, state: Tensors) -> th.Tensor:
        """The team's value [batch, 1], or each agent's own [batch, agents]."""
        return choices.values


class SumMixer(Mixer):
    """VDN (Sunehag et al., 2018)."""

    def forward(self, choices: Choices, state: Tensors) -> th.Tensor:
        return choices.values.sum(-1, keepdim=True)


class MonotonicMixer(Mixer):
    """QMIX (Rashid et al., 2018): ELU(q |W1| + b1) . |w2| + b2, with weights generated from the flat state.

    :param mixing_size: width of the mixing layer
    :param hyper_size: width of the hypernetworks' hidden layer
    """

    size_free = False

    def __init__(
        self, spec: EntitySpec, state_spec: EntitySpec, mixing_size: Count = 32, hyper_size: Count = 64
    ) -> None:
        super().__init__(spec, state_spec)
        self.state_spec = state_spec
        width = len(flat_names(state_spec))
        self.agent_weights = mlp(width, hyper_size, (spec.n_agents or 1) * mixing_size)
        self.output = _MonotonicOutput(width, mixing_size, hyper_size)

    def forward(self, choices: Choices, state: Tensors) -> th.Tensor:
        flat = flatten(self.state_spec, state)
        weights = self.agent_weights(flat).unflatten(-1, (choices.values.shape[-1], -1))
        return self.output(choices.values, weights, flat)


class SetMixer(Mixer):
    """QMIX's form for any order and number of agents and entities.

    An agent's weights come from its own row of the state and from the state pooled by HPN's input layer.
    """

    def __init__(
        self, spec: EntitySpec, state_spec: EntitySpec, mixing_size: Count = 32, hyper_size: Count = 64
    ) -> None:
        super().__init__(spec, state_spec)
        if state_spec.team is None:
            raise EntityError("This mixer needs the state's spec to name its team group: EntitySpec(team=...).")
        self.state_spec, self.team = state_spec, state_spec.team
        self.pool = prepared(state_spec, lambda spec: HyperInput(spec, hyper_size), turns=False)
        self.norm = nn.LayerNorm(hyper_size)
        self.from_row = Affine(self.pool.row_sizes.get(self.team, state_spec.groups[self.team].width), hyper_size)
        self.from_pooled = Affine(hyper_size, hyper_size, bias=False)
        self.agent_weights = Affine(hyper_size, mixing_size)
        self.output = _MonotonicOutput(hyper_size, mixing_size, hyper_size)

    def forward(self, choices: Choices, state: Tensors) -> th.Tensor:
        own, groups = read_entities(self.state_spec, state)
        encoding = as_encoding(self.pool(own, groups))
        pooled = self.norm(encoding.agent).relu()
        per_agent = self.from_row((encoding.rows or groups)[self.team].x) + self.from_pooled(pooled).unsqueeze(-2)
        return self.output(choices.values, self.agent_weights(per_agent.relu()), pooled)


class _MonotonicOutput(nn.Module):
    def __init__(self, context_size: int, mixing_size: int, hyper_size: int) -> None:
        super().__init__()
        self.mixing_bias = Affine(context_size, mixing_size)
        self.weights = mlp(context_size, hyper_size, mixing_size)
        self.bias = mlp(context_size, mixing_size, 1)

    def forward(self, values: th.Tensor, agent_weights: th.Tensor, context: th.Tensor) -> th.Tensor:
        """values [batch, agents], agent_weights [batch, agents, mixing], context [batch, n] -> [batch, 1]"""
        mixed = F.elu((values.unsqueeze(-1) * agent_weights.abs()).sum(-2) + self.mixing_bias(context))
        return (mixed * self.weights(context).abs()).sum(-1, keepdim=True) + self.bias(context)


class DuplexMixer(Mixer):
    """QPLEX (Wang et al., 2021): each agent's advantage gets a positive weight that sees the joint action.

    :param heads: terms summed in that weight
    :param gate_layers: linear layers in each of a term's three factors
    """

    size_free = False

    def __init__(
        self, spec: EntitySpec, state_spec: EntitySpec, hyper_size: Count = 64, heads: Count = 4, gate_layers: Count = 2
    ) -> None:
        super().__init__(spec, state_spec)
        self.state_spec, self.n_actions = state_spec, spec.n_actions
        width, n_agents = len(flat_names(state_spec)), spec.n_agents or 1
        self.scale = mlp(width, hyper_size, n_agents)
        self.shift = mlp(width, hyper_size, n_agents)

        def for_each_head(n_in: int, n_out: int) -> nn.ModuleList:
            return nn.ModuleList(mlp(n_in, *[hyper_size] * (gate_layers - 1), n_out) for _ in range(heads))

        self.keys = for_each_head(width, 1)
        self.agent_gates = for_each_head(width, n_agents)
        self.action_gates = for_each_head(width + n_agents * spec.n_actions, n_agents)

    def forward(self, choices: Choices, state: Tensors) -> th.Tensor:
        flat = flatten(self.state_spec, state)
        with_actions = th.cat([flat, F.one_hot(choices.actions, self.n_actions).flatten(-2)], -1)
        importance = sum(
            (key(flat).abs() + 1e-10) * agent_gate(flat).sigmoid() * action_gate(with_actions).sigmoid()
            for key, agent_gate, action_gate in zip(self.keys, self.agent_gates, self.action_gates, strict=True)
        )
        scale = self.scale(flat).abs() + 1e-10
        advantages = (scale * (choices.values - choices.best_values)).detach()
        return (scale * choices.values + self.shift(flat) + (importance - 1) * advantages).sum(-1, keepdim=True)

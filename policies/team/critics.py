"""Value functions for the team's actor-critic learners."""

from collections.abc import Mapping
from typing import Any

import torch as th
from torch import nn

from entity_envs.spec import EntitySpec, Group, mask_key
from policies.networks.network import Tensors, read_entities
from policies.networks.registry import make_critic, make_input_layer
from policies.team.state import flat_names, flatten


class AgentCritic(nn.Module):
    """Each agent's value, from its observation and, given a `state_spec`, the pooled state.

    The state goes through its own input layer once for each world, and joins each agent before the backbone.
    """

    def __init__(
        self, network: str, spec: EntitySpec, state_spec: EntitySpec | None, options: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self.network = make_critic(network, spec, **options)
        self.state_spec = state_spec
        self.state_layer = make_input_layer(network, state_spec, self.network.size, options) if state_spec else None

    def forward(
        self,
        obs: Tensors,
        state: Tensors,
        world_of_slot: th.Tensor,
        hidden: th.Tensor | None,
        episode_start: th.Tensor | None,
    ) -> tuple[th.Tensor, th.Tensor | None]:
        """obs [time, slots, ...], state [time, worlds, ...] and world_of_slot [slots] -> [time, slots], hidden."""
        z = self.network.embed(obs)
        if self.state_layer and self.state_spec:
            pooled = self.state_layer(*read_entities(self.state_spec, state))
            z = z + pooled.transpose(0, 1).index_select(0, world_of_slot).transpose(0, 1)
        features, hidden = self.network.backbone(z, hidden, episode_start)
        return self.network.scores(features, obs).squeeze(-1), hidden


class JointCritic(nn.Module):
    """The team's Q-value, from the set of its living agents' observation-action pairs (Hao et al., A.6)."""

    def __init__(self, network: str, spec: EntitySpec, options: Mapping[str, Any]) -> None:
        super().__init__()
        self.spec = spec
        pair = [*flat_names(spec), *(f"action[{index}]" for index in range(spec.n_actions))]
        self.network = make_critic(network, EntitySpec(groups={"agents": Group(spec.n_agents or 1, pair)}), **options)

    def forward(self, obs: Tensors, actions: th.Tensor) -> th.Tensor:
        """obs [batch, agents, ...] and actions [batch, agents, actions] -> [batch]."""
        pairs = th.cat([flatten(self.spec, obs), actions], -1)
        team = {"own": pairs[:, 0, :0], "agents": pairs, mask_key("agents"): obs["alive"].squeeze(-1)}
        return self.network(team)[0].squeeze(-1)


class ValueNormalizer(nn.Module):
    """A moving mean and variance of returns, so that the critic's targets stay near unit scale."""

    moments: th.Tensor

    def __init__(self, decay: float = 0.99) -> None:
        super().__init__()
        self.decay = decay
        # Moving averages of 1, x and x squared. Dividing by the first removes the bias of the start.
        self.register_buffer("moments", th.tensor([1e-6, 0.0, 1e-6]))

    def update(self, returns: th.Tensor) -> None:
        self.moments.lerp_(th.stack([returns.new_ones(()), returns.mean(), returns.square().mean()]), 1 - self.decay)

    def normalize(self, returns: th.Tensor) -> th.Tensor:
        mean, deviation = self._statistics()
        return (returns - mean) / deviation

    def denormalize(self, values: th.Tensor) -> th.Tensor:
        mean, deviation = self._statistics()
        return values * deviation + mean

    def _statistics(self) -> tuple[th.Tensor, th.Tensor]:
        mean, mean_square = self.moments[1:] / self.moments[0]
        return mean, (mean_square - mean.square()).clamp(min=1e-2).sqrt()

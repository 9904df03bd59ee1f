"""MADDPG's actor and critic, and their targets."""

from collections.abc import Mapping
from typing import Any

import torch as th
from torch import nn

from entity_envs.errors import EntityError
from entity_envs.history import holder_of, with_action_features
from entity_envs.spec import EntitySpec, Group
from policies.actions import Discrete, Squashed
from policies.layers.base import masked_mean
from policies.layers.vectors import geometry_for
from policies.networks.network import Tensors
from policies.networks.registry import make_critic, needs_geometry
from policies.sb3.actor_critic import INITIAL_SCORE_GAIN
from policies.team.common.policy import TeamPolicy, frozen_copy
from policies.team.common.settings import Weight
from policies.team.common.state import flat_names, joined_observations


class JointCritic(nn.Module):
    """The team's Q-value, from the set of its living agents' observation-action pairs (Hao et al., A.6)."""

    def __init__(self, network: str, spec: EntitySpec, options: Mapping[str, Any]) -> None:
        super().__init__()
        self.spec = spec
        pair = [*flat_names(spec), *(f"action[{index}]" for index in range(spec.n_actions))]
        self.network = make_critic(network, EntitySpec(groups={"agents": Group(spec.n_agents or 1, pair)}), **options)

    def forward(self, obs: Tensors, actions: th.Tensor) -> th.Tensor:
        """obs [batch, agents, ...] and actions [batch, agents, actions] -> [batch]."""
        team = joined_observations(self.spec, obs)
        team["agents"] = th.cat([team["agents"], actions], -1)
        return self.network(team)[0].squeeze(-1)


class LocalCritic(nn.Module):
    """The team's Q-value as the mean of a term for each living agent, whose action is among what it observes.

    So the geometry is kept, which flat pairs would lose: a move is one more vector, and an aimed action marks its row.
    """

    def __init__(self, network: str, spec: EntitySpec, options: Mapping[str, Any]) -> None:
        super().__init__()
        geometry_for(network, spec)
        self.spec, self.network = spec, make_critic(network, with_action_features(spec), **options)

    def forward(self, obs: Tensors, actions: th.Tensor) -> th.Tensor:
        """obs [batch, agents, ...] and actions [batch, agents, actions] -> [batch]."""
        acting = dict(obs)
        for action in self.spec.actions:
            key = holder_of(action)
            taken = actions[..., self.spec.action_slices[action.name]].reshape(*obs[key].shape[:-1], action.size)
            acting[key] = th.cat([acting[key], taken], -1)
        return masked_mean(self.network(acting)[0], obs["alive"].squeeze(-1) != 0).squeeze(-1)


class MADDPGPolicy(TeamPolicy):
    """The critic takes actions as one-hots, or in a Box as numbers from -1 to 1."""

    actions: Discrete | Squashed
    squashes_actions = True

    def build(
        self,
        critic_network: str | None = None,
        critic_kwargs: Mapping[str, Any] | None = None,
        noise: Weight = 0.3,
    ) -> None:
        """
        :param critic_network: by default the actor's network
        :param critic_kwargs: the critic's options, where they differ from the actor's
        :param noise: the deviation of exploration in a Box. Discrete actions are sampled from the softmax.
        """
        critic_network = critic_network or self.network
        options = self.options_of_critic(critic_network, {"agent_id": False, **(critic_kwargs or {})})
        critic_class = LocalCritic if needs_geometry(critic_network, options) else JointCritic
        self.critic = critic_class(critic_network, self.spec, options)
        if self.actor.recurrent or self.critic.network.recurrent:
            raise EntityError("MADDPG learns from single steps, so it can't train a recurrent network.")
        self.noise = noise
        self.actor.scale_output(INITIAL_SCORE_GAIN)
        self.actor_target, self.critic_target = frozen_copy(self.actor), frozen_copy(self.critic)

    def choose(self, scores: th.Tensor, obs: Tensors, deterministic: bool) -> th.Tensor:
        return self.actions.greedy(scores, obs) if deterministic else self.actions.explored(scores, obs, self.noise)

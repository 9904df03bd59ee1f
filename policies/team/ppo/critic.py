"""The critic of IPPO and MAPPO, and the scale of its values."""

from collections.abc import Mapping
from typing import Any

import torch as th
from torch import nn

from entity_envs.spec import EntitySpec
from policies.layers.base import Affine, Encoding, as_encoding
from policies.networks.network import Tensors, read_entities
from policies.networks.registry import make_critic, make_input_layer, needs_geometry


class AgentCritic(nn.Module):
    """Each agent's value, from its observation and from what is known of its whole world.

    That is the state, which goes through an input layer of its own once for each world, or the team's pooled views.
    It joins the agent's vector before the backbone.

    :param sums_state: that layer is Deep Set's, as it also is if the network needs a geometry that the state lacks.
        A value often follows from totals, such as each side's health, which a softmax over rows can't give.
    """

    def __init__(
        self,
        network: str,
        spec: EntitySpec,
        state_spec: EntitySpec | None,
        options: Mapping[str, Any],
        *,
        sums_state: bool = False,
        pools_views: bool = False,
    ) -> None:
        super().__init__()
        self.network = make_critic(network, spec, **options)
        self.state_spec = state_spec
        if state_spec and (sums_state or (not state_spec.geometry and needs_geometry(network, options))):
            network, options = "deepset", {}
        self.state_layer = make_input_layer(network, state_spec, self.network.size, options) if state_spec else None
        self.team_views = PooledViews(self.network.size) if pools_views else None

    def forward(
        self,
        obs: Tensors,
        state: Tensors,
        world_of_seat: th.Tensor,
        hidden: th.Tensor | None,
        episode_start: th.Tensor | None,
    ) -> tuple[th.Tensor, th.Tensor | None]:
        """obs [time, slots, ...], state [time, worlds, ...] and world_of_seat [slots] -> [time, slots], hidden."""
        agent, rows = as_encoding(self.network.embed(obs))
        if self.state_layer and self.state_spec:
            pooled = as_encoding(self.state_layer(*read_entities(self.state_spec, state))).agent
            agent = agent + pooled.transpose(0, 1).index_select(0, world_of_seat).transpose(0, 1)
        if self.team_views:
            agent = agent + self.team_views(agent, obs["alive"], world_of_seat)
        features, hidden = self.network.backbone(Encoding(agent, rows), hidden, episode_start)
        return self.network.scores(features, obs).squeeze(-1), hidden


class PooledViews(nn.Module):
    """A Deep Set over the living agents of each world. It takes their mean, so their order and number don't matter."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.embed = Affine(size, size)
        self.output = Affine(size, size, bias=False)

    def forward(self, views: th.Tensor, alive: th.Tensor, world_of_seat: th.Tensor) -> th.Tensor:
        """views [time, seats, size], alive [time, seats, 1] and world_of_seat [seats] -> [time, seats, size]"""
        alive = alive.to(views.dtype)
        counted = th.cat([self.embed.with_relu(views) * alive, alive], -1)
        # There are no more worlds than seats.
        sums = th.zeros_like(counted).index_add(1, world_of_seat, counted).index_select(1, world_of_seat)
        return self.output(sums[..., :-1] / sums[..., -1:].clamp(min=1))


class ValueNormalizer(nn.Module):
    """A moving mean and variance of returns, so that the critic's targets stay near unit scale."""

    statistics: th.Tensor

    def __init__(self, decay: float = 0.99) -> None:
        super().__init__()
        self.decay = decay
        # The weight of all returns so far, their mean and their variance. A mean square would lose a small variance.
        self.register_buffer("statistics", th.tensor([0.0, 0.0, 1.0]))

    def update(self, returns: th.Tensor) -> None:
        if not returns.numel():
            return
        weight, mean, variance = self.statistics
        weight = self.decay * weight + (1 - self.decay)
        share, shift = th.full_like(weight, 1 - self.decay) / weight, returns.mean() - mean
        variance = (1 - share) * (variance + share * shift.square()) + share * returns.var(correction=0)
        self.statistics.copy_(th.stack([weight, mean + share * shift, variance]))

    def normalize(self, returns: th.Tensor) -> th.Tensor:
        return (returns - self.statistics[1]) / self._deviation()

    def denormalize(self, values: th.Tensor) -> th.Tensor:
        return values * self._deviation() + self.statistics[1]

    def _deviation(self) -> th.Tensor:
        return self.statistics[2].clamp(min=1e-2).sqrt()

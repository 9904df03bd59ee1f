"""The networks of the team's Q-learners."""

from collections.abc import Mapping
from typing import Any

import torch as th
from torch import nn

from policies.masking import mask_scores
from policies.networks.network import EntityNetwork
from policies.team.common.policy import TeamPolicy, frozen_copy
from policies.team.common.replay import EpisodeBatch
from policies.team.common.settings import checked_options
from policies.team.q_learning.mixers import Choices, Mixer


def packed_scores(network: EntityNetwork, batch: EpisodeBatch) -> th.Tensor:
    """[packed, actions]"""
    return network.scores(network.encode_packed(batch.obs, batch.batch_sizes), batch.obs)


class TeamQPolicy(TeamPolicy):
    """The actor gives each agent's Q-values, and a mixer joins them."""

    def build(self, mixer_class: type[Mixer], mixer_kwargs: Mapping[str, Any] | None = None) -> None:  # type: ignore[override]
        options = checked_options("key of mixer_kwargs", mixer_kwargs or {}, mixer_class.__init__)
        self.mixer = mixer_class(self.spec, self.state_spec, **options)
        self.actor_target, self.mixer_target = frozen_copy(self.actor), frozen_copy(self.mixer)

    def online(self) -> nn.Module:
        return nn.ModuleList([self.actor, self.mixer])

    def update_targets(self) -> None:
        self.actor_target.load_state_dict(self.actor.state_dict())
        self.mixer_target.load_state_dict(self.mixer.state_dict())

    def team_values(self, batch: EpisodeBatch, scores: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """For each row, the online value of the actions taken, and the target's of the online best (double Q).

        :param scores: the actor's, [packed, actions]
        """
        taken = self.mixer(_choices(batch, scores, batch.pack(batch.actions).long()), batch.state)
        with th.no_grad():
            best = self.choose(scores, batch.obs, deterministic=True)
            targets = packed_scores(self.actor_target, batch)
            return taken, self.mixer_target(_choices(batch, targets, best), batch.state)


def _choices(batch: EpisodeBatch, q_values: th.Tensor, actions: th.Tensor) -> Choices:
    """q_values [packed, actions] and actions [packed]"""
    chosen = q_values.gather(-1, actions.unsqueeze(-1)).squeeze(-1)
    best = mask_scores(q_values.detach(), batch.obs["action_mask"]).amax(-1)
    alive = batch.obs["alive"].squeeze(-1) != 0
    return Choices(*(batch.unpack(th.where(alive, part, 0)) for part in (chosen, best, actions)))

"""MAPPO that first follows a scripted team (kickstarting; Schmitt et al., 2018), for football's results.

entity-marl train ENV --algo scripts.kickstart:Kickstart --algo-arg teacher=package.module:Class
"""

from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

import torch as th

from policies.team.common.experience import View, merge_axes
from policies.team.common.rollout import Minibatch
from policies.team.common.settings import Positive
from policies.team.ppo.ppo import MAPPO, PPOLearner, PPOSettings


@dataclass(frozen=True)
class KickstartSettings(PPOSettings):
    teacher: str = "entity_envs.grf.baselines:PassAndShoot"
    """A class with SB3's `predict` and no memory, for Discrete actions."""
    teaching: Positive = 0.3
    """The share of the run over which the weight of the teacher's actions falls from 1 to 0."""


class KickstartLearner(PPOLearner):
    """The team plays by itself throughout. The teacher only says what it would have done."""

    settings: KickstartSettings
    settings_class = KickstartSettings

    @cached_property
    def teacher(self) -> Any:
        return resolve_name(self.settings.teacher)()

    def act(self, view: View, starts: th.Tensor) -> th.Tensor:
        actions = super().act(view, starts)
        advice, _ = self.teacher.predict({key: x.numpy(force=True) for key, x in merge_axes(view.obs, 0).items()})
        _, taken, _ = self._acted
        taken["advice"] = self.by_world(self.on_device(advice))
        return actions

    def losses(self, batch: Minibatch) -> dict[str, th.Tensor]:
        losses = super().losses(batch)
        if (weight := 1 - (1 - self.progress_remaining) / self.settings.teaching) > 0:
            obs, taken, *_ = batch
            scores, _ = self.policy.actor(obs, taken.get("actor_memory", [None])[0], taken["starts"])
            distribution = self.policy.distribution(scores.flatten(0, 1), merge_axes(obs, 0))
            agreement = distribution.log_prob(taken["advice"].flatten()).mean()
            losses["policy_loss"] = losses["policy_loss"] - weight * agreement
        return losses


class Kickstart(MAPPO):
    learner_class = KickstartLearner

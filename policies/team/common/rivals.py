"""Refusing to train rivals as one team, whose mean reward would teach nothing."""

from typing import Any

import numpy as np

from entity_envs.arrays import on_host
from entity_envs.errors import EntityError
from entity_envs.vector.worlds import WorldsInfo

_ADVICE = (
    "Name the teams, with --teams or make_vec(teams=[...]), or let each agent learn from its own reward, "
    "with own_rewards=True."
)
_LEAST_STEPS = 8
_EPISODES = 100
"""Teammates may pass rewards among themselves for a while before the team first earns one."""


def refuse_declared_rivals(info: WorldsInfo) -> None:
    if info.rivals:
        raise EntityError(f"The game's teams {', '.join(info.rivals)} would learn from one mean reward. {_ADVICE}")


class CancellingRewards:
    """Watches a team's rewards until the first step whose sum isn't 0."""

    def __init__(self) -> None:
        self._watching = True
        self._steps = 0
        self._episodes = 0

    def watch(self, rewards: Any, episodes_ended: int) -> None:
        """:param rewards: [worlds, agents]"""
        if not self._watching:
            return
        rewards = on_host(rewards)
        self._watching = bool((np.abs(rewards.sum(1)) <= 1e-5 * np.abs(rewards).max(1)).all())
        self._steps += int(rewards.any(1).sum())
        self._episodes += episodes_ended
        if self._episodes >= _EPISODES:
            self.refuse_if_seen()

    def refuse_if_seen(self) -> None:
        if self._watching and self._steps >= _LEAST_STEPS:
            raise EntityError(
                f"The agents' rewards cancel, as in a zero-sum game, so the team's reward is always 0. {_ADVICE}"
            )

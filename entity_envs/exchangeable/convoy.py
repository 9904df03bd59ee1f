"""Block the attackers that come for a convoy."""

from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

import numpy as np

from entity_envs.errors import EntityError
from entity_envs.exchangeable.plane import capped, cheapest, in_ring
from entity_envs.exchangeable.task import ARENA_RADIUS, MAX_OBJECTS, REACH, Outcome, Scene, Task
from entity_envs.spec import checked_count

# The route is the x axis. The convoy's speed and marks are exact in binary, so no rounding delays an arrival.
_FRONT, _REAR, _GOAL = -0.25, -0.5, 0.5
_CONVOY_SPEED = 1 / 64
_LONGEST_EPISODE = round((_GOAL - _REAR) / _CONVOY_SPEED)
_ATTACKER_SPEED = 0.025
_ATTACKER_REACH = 0.05
_ARRIVAL_REWARD = 1.0
_LOSS_REWARD = -1.0
_BLOCK_REWARD = 0.25


@dataclass(frozen=True, kw_only=True)
class Convoy(Task):
    """The paper's convoy protection task.

    :param members: the size of the convoy
    :param attackers: the most that are in the arena at once
    :param spawn_rate: the chance that one appears in a step
    """

    members: int = 3
    attackers: int = 6
    spawn_rate: float = 0.15

    colours: ClassVar = {"members": "#2f855a", "attackers": "#c53030", "own": "#2b6cb0"}
    fixed: ClassVar = [(1, 0)]

    def __post_init__(self) -> None:
        super().__post_init__()
        checked_count("members", self.members, 1, MAX_OBJECTS)
        checked_count("attackers", self.attackers, 1, MAX_OBJECTS)
        rate = self.spawn_rate
        if isinstance(rate, bool) or not isinstance(rate, Real) or not 0 <= float(rate) <= 1:
            raise EntityError(f"spawn_rate must be a number from 0 to 1, not {rate!r}.")

    @property
    def slots(self) -> dict[str, int]:
        return {"members": self.members, "attackers": self.attackers}

    def _populate(self, rng: np.random.Generator) -> Scene:
        return {
            "members": np.linspace(_REAR, _FRONT, self.members, dtype=complex),
            "members_mask": np.ones(self.members, bool),
            "attackers": np.zeros(self.attackers, complex),
            "attackers_mask": np.zeros(self.attackers, bool),
            "spawn_due": rng.random(_LONGEST_EPISODE) < self.spawn_rate,
            "spawn_points": in_ring(rng, _LONGEST_EPISODE, ARENA_RADIUS, ARENA_RADIUS),
            "losses": np.array(0),
        }

    def _play(self, scene: Scene) -> Outcome:
        members, travelling = scene["members"], scene["members_mask"]
        attackers, attacking = scene["attackers"], scene["attackers_mask"]

        members += _CONVOY_SPEED
        offsets = members[:, None] - attackers[..., None]
        attackers += capped(cheapest(offsets, np.where(travelling[:, None], abs(offsets), np.inf)), _ATTACKER_SPEED)

        blocked = attacking & (abs(attackers - scene["agent"][:, None]) <= REACH)
        attacking &= ~blocked
        near = abs(members[:, None] - attackers[..., None]) <= _ATTACKER_REACH
        hits = near & attacking[..., None] & travelling[:, None]
        attacking &= ~hits.any(2)
        lost = hits.any(1)
        arrived = travelling & ~lost & (members.real >= _GOAL)
        travelling &= ~(lost | arrived)
        scene["losses"] += lost.sum(1)
        _spawn(scene)

        rewards = _ARRIVAL_REWARD * arrived.sum(1) + _LOSS_REWARD * lost.sum(1) + _BLOCK_REWARD * blocked.sum(1)
        terminated = travelling.sum(1) == 0
        return Outcome(rewards, terminated, np.zeros_like(terminated), won=scene["losses"] == 0)


def _spawn(scene: Scene) -> None:
    """Put each attacker that is due in its world's first free slot, if there is one."""
    attacking, now = scene["attackers_mask"], (np.arange(len(scene["steps"])), scene["steps"] - 1)
    worlds = np.flatnonzero(scene["spawn_due"][now] & ~attacking.all(1))
    slots = attacking[worlds].argmin(1)
    scene["attackers"][worlds, slots] = scene["spawn_points"][now][worlds]
    attacking[worlds, slots] = True

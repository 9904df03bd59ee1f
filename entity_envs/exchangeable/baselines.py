"""Reference policies with SB3's `predict`, for one observation or a batch, not normalised."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from entity_envs.errors import EntityError
from entity_envs.exchangeable.plane import MOVES, capped, cheapest, to_pairs, to_points
from entity_envs.exchangeable.task import REACH, SPEED
from entity_envs.spaces import Arrays
from entity_envs.spec import mask_key

_TURNS = np.exp(2j * np.pi * np.arange(32) / 32)
_MARGIN = 1e-4
"""Kept from poison, because observations are rounded."""
_FORBIDDEN = 1e3
"""A cost above any distance."""


class RandomPlay:
    """Uniformly random actions."""

    def __init__(self, seed: int | None = None) -> None:
        self._rng = np.random.default_rng(seed)

    def predict(
        self, obs: Arrays, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, None]:
        batch = obs["own"].shape[:-1]
        if "action_mask" in obs:
            return self._rng.integers(len(MOVES), size=batch), None
        return self._rng.uniform(-1, 1, (*batch, 2)).astype(np.float32), None


class Script(ABC):
    """Picks a goal, and takes the step that ends nearest to it without touching poison."""

    @abstractmethod
    def goal(self, obs: Arrays) -> np.ndarray:
        """Where to go, as a complex offset from the agent: [...]."""

    def predict(
        self, obs: Arrays, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, None]:
        """Actions [..., 2], or [...] where they are discrete."""
        goal, discrete = self.goal(obs)[..., None], "action_mask" in obs
        velocities = MOVES if discrete else capped(goal / SPEED, 1) * _TURNS
        ends = SPEED * velocities
        costs = abs(goal - ends)
        if "poisons" in obs:
            poisoned = abs(to_points(obs["poisons"])[..., None, :] - ends[..., None]).min(-1) <= REACH + _MARGIN
            costs += _FORBIDDEN * (poisoned & (costs > REACH - _MARGIN))
        return np.asarray(costs.argmin(-1)) if discrete else to_pairs(cheapest(velocities, costs)), None

    def _group(self, obs: Arrays, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A group's offsets, and which are present: each [..., slots]."""
        if name not in obs:
            raise EntityError(f"{type(self).__name__} needs the group {name!r}, which this task lacks.")
        return to_points(obs[name]), obs[mask_key(name)] != 0


class NearestFood(Script):
    """Goes to the nearest food, preferring those with no poison on the way. Without poison, that is optimal."""

    def goal(self, obs: Arrays) -> np.ndarray:
        foods, _ = self._group(obs, "foods")
        costs = abs(foods)
        if "poisons" in obs:
            # Turned so that the way to each food runs along the x axis: [..., foods, poisons].
            poisons = to_points(obs["poisons"])[..., None, :] * np.exp(-1j * np.angle(foods))[..., None]
            closest_on_way = poisons.real.clip(0, costs[..., None] - REACH)
            costs += _FORBIDDEN * (abs(poisons - closest_on_way) <= REACH).any(-1)
        return cheapest(foods, costs)


class Interceptor(Script):
    """Heads off the attacker that is nearest to a member. While there is none, it keeps to the convoy's middle."""

    def goal(self, obs: Arrays) -> np.ndarray:
        members, travelling = self._group(obs, "members")
        attackers, attacking = self._group(obs, "attackers")
        offsets = members[..., None, :] - attackers[..., None]
        to_victims = cheapest(offsets, abs(offsets) + _FORBIDDEN * ~travelling[..., None, :])
        threat = cheapest(attackers + to_victims / 2, abs(to_victims) + _FORBIDDEN * ~attacking)
        middle = (members * travelling).sum(-1) / np.maximum(travelling.sum(-1), 1)
        return np.where(attacking.any(-1), threat, middle)

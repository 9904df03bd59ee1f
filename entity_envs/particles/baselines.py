"""Reference policies with SB3's `predict`, for batches of observations from `make_vec`."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from entity_envs.errors import EntityError
from entity_envs.mpe.actions import DIRECTIONS
from entity_envs.particles.physics import TIME_STEP, VELOCITY_KEPT
from entity_envs.particles.tasks import COVER_THRUST
from entity_envs.spaces import Arrays

_LOOK_AHEAD = 0.2
"""Seconds of its velocity by which an agent aims short, so that it brakes on approach."""


class Baseline(ABC):
    @abstractmethod
    def moves(self, obs: Arrays) -> np.ndarray:
        """A discrete move for each slot."""

    def predict(
        self, obs: Arrays, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, None]:
        """Actions [slots], or [slots, 5] where they are continuous."""
        if obs["own"].ndim != 2:
            raise EntityError(f"{type(self).__name__} takes a batch of observations, as make_vec gives.")
        moves = self.moves(obs)
        return moves if "action_mask" in obs else np.eye(len(DIRECTIONS), dtype=np.float32)[moves], None


class StandStill(Baseline):
    """Never moves. On simple_spread that beats random actions, so it is the floor for learning."""

    def moves(self, obs: Arrays) -> np.ndarray:
        return np.zeros(len(obs["own"]), np.int64)


class Assignment(Baseline):
    """Matches agents to landmarks for the least total distance, and steers to its own, ignoring collisions.

    Each agent solves the matching for the bodies that it sees, so with full sight they all agree.
    """

    def moves(self, obs: Arrays) -> np.ndarray:
        if not {"landmarks", "allies"} <= obs.keys():
            raise EntityError("Assignment needs landmarks and allies, as in simple_spread and navigation.")
        views = zip(obs["landmarks"], obs["landmarks_mask"], obs["allies"], obs["allies_mask"], strict=True)
        goals = np.array([_goal(*view) for view in views])
        velocity = obs["own"][:, None, :2]
        next_velocity = VELOCITY_KEPT * velocity + TIME_STEP * COVER_THRUST * DIRECTIONS
        aims = TIME_STEP * velocity + _LOOK_AHEAD * next_velocity
        return np.linalg.norm(aims - goals[:, None], axis=-1).argmin(1)


def _goal(landmarks: np.ndarray, landmarks_mask: np.ndarray, allies: np.ndarray, allies_mask: np.ndarray) -> np.ndarray:
    """The offset of the observer's landmark; zero if the matching leaves it none."""
    here = np.zeros(2)
    team, landmarks = np.vstack([here, allies[allies_mask != 0]]), landmarks[landmarks_mask != 0]
    members, chosen = linear_sum_assignment(np.linalg.norm(team[:, None] - landmarks, axis=-1))
    return landmarks[chosen[0]] if 0 in members else here

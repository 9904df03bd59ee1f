"""A reference team with SB3's `predict`, for batches of observations from `make_vec`."""

from typing import Any

import numpy as np

from entity_envs.errors import EntityError
from entity_envs.grf.actions import DIRECTIONS, IDLE
from entity_envs.grf.observer import Observer
from entity_envs.spaces import Arrays

_SPEC = Observer(1, 2, 1).observation_space.spec  # Its own features and its actions are those of every scenario.
_GOAL = np.array([1.0, 0.0])
_SHOOTING_RANGE = 0.25


class RunAndShoot:
    """The player with the ball runs at the goal, and shoots when near it. The others run to a ball that isn't ours."""

    def predict(
        self, obs: Arrays, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, None]:
        """Actions [seats]."""
        if obs["own"].shape[1:] != (len(_SPEC.own),):
            raise EntityError("RunAndShoot takes a batch of football's observations, as make_vec gives.")
        own = dict(zip(_SPEC.own, obs["own"].T, strict=True))
        to_goal = _GOAL - np.column_stack([own["x"], own["y"]])
        heading = np.where(own["ball_ours"][:, None] != 0, to_goal, np.column_stack([own["ball_dx"], own["ball_dy"]]))
        run = _SPEC.action_slices["move"].start + (heading @ np.array(list(DIRECTIONS.values())).T).argmax(1)
        shoots = (own["has_ball"] != 0) & (np.linalg.norm(to_goal, axis=1) < _SHOOTING_RANGE)
        actions = np.where(shoots, _SPEC.action_slices["shot"].start, run)
        return np.where(obs["alive"][:, 0] != 0, actions, IDLE), None

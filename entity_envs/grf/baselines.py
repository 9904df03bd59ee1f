"""A reference team with SB3's `predict`, for batches of observations from `make_vec`."""

from typing import Any

import numpy as np
from numpy.linalg import norm

from entity_envs.errors import EntityError
from entity_envs.grf.actions import DIRECTIONS, IDLE
from entity_envs.grf.engine import Y_UNIT
from entity_envs.grf.observer import Observer
from entity_envs.spaces import Arrays, take
from entity_envs.spec import mask_key

# Its features and its actions are those of every scenario. True units add one feature after them.
_SPEC = Observer(1, 2, 1, engine_units=True).observation_space.spec
_ROW = _SPEC.groups["allies"].features
_OFFSET, _IS_KEEPER = [_ROW.index("dx"), _ROW.index("dy")], _ROW.index("is_keeper")
_STICKY = [_SPEC.own.index(f"sticky_{name}") for name in DIRECTIONS]
_FIRST_MOVE, _SHOT, _HIGH_PASS, _STOP = (
    _SPEC.action_slices[group].start + index for group, index in (("move", 0), ("shot", 0), ("pass", 1), ("release", 0))
)
assert _SPEC.geometry is not None
_MOVES = np.array(_SPEC.geometry.directions["move"])
_GOAL = np.array([1.0, 0.0])
_TRUE_LENGTHS = np.array([1.0, 1.54])
# These were chosen in the engine's units, so the script works in those.
_SHOOTING_RANGE, _WAITING_RANGE, _BLOCKING_RANGE, _REACH = 0.3, 0.2, 0.16, 0.03


class PassAndShoot:
    """All run at the goal. The player with the ball shoots when near it, and lobs to a free teammate when blocked."""

    def predict(
        self, obs: Arrays, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, None]:
        """Actions [seats]."""
        y_scale = {(len(_SPEC.own),): 1.0, (len(_SPEC.own) + 1,): Y_UNIT}.get(obs["own"].shape[1:])
        if y_scale is None:
            raise EntityError("PassAndShoot takes a batch of football's observations, as make_vec gives.")
        return np.array([_choose(take(obs, seat), np.array([1, y_scale])) for seat in range(len(obs["own"]))]), None


def _choose(obs: Arrays, scale: np.ndarray) -> int:
    """:param scale: by which the observation's x and y exceed the engine's"""
    if not obs["alive"][0]:
        return IDLE
    own = dict(zip(_SPEC.own, obs["own"], strict=False))
    goal = _GOAL - (own["x"], own["y"]) / scale
    ball = (own["ball_dx"], own["ball_dy"]) / scale
    teammates = _outfield(obs, "allies") / scale
    opponents = _outfield(obs, "enemies") / scale
    if (norm(teammates - ball, axis=1) < norm(ball)).any():
        return _FIRST_MOVE + _heading(goal) if norm(goal) > _WAITING_RANGE else _STOP
    if norm(goal) < _SHOOTING_RANGE and norm(ball) < _REACH:
        return _SHOT
    blocked = ((opponents @ goal > 0) & (norm(opponents, axis=1) < _BLOCKING_RANGE)).any()
    if own["has_ball"] and blocked and len(teammates):
        room = norm(teammates[:, None] - opponents, axis=-1).min(1)
        heading = _heading(teammates[room.argmax()])
        # The engine picks the receiver by the direction that is held.
        return _HIGH_PASS if obs["own"][_STICKY[heading]] else _FIRST_MOVE + heading
    # The engine itself steers the player who is nearest to a loose ball.
    return _FIRST_MOVE + _heading(ball if own["ball_theirs"] else goal)


def _outfield(obs: Arrays, group: str) -> np.ndarray:
    """Offsets [players, 2]."""
    rows = obs[group]
    return rows[(obs[mask_key(group)] != 0) & (rows[:, _IS_KEEPER] == 0)][:, _OFFSET]


def _heading(offset: np.ndarray) -> int:
    """Which of the moves comes nearest to it."""
    return int((_MOVES @ (offset * _TRUE_LENGTHS)).argmax())

"""The engine's observation as entities: what each agent sees, and the global state."""

from dataclasses import replace
from typing import Any

import numpy as np

from entity_envs.geometry import Geometry
from entity_envs.grf.actions import ACTIONS, DIRECTIONS, IDLE
from entity_envs.grf.engine import LEFT, NOBODY, RIGHT, Y_UNIT, Raw
from entity_envs.spaces import Arrays, EntitySpace
from entity_envs.spec import EntitySpec, Group, mask_key

# The engine gives displacement per step, which is about 0.01 for a running player.
_VELOCITY_SCALE = 100

_ROLES = (
    *("keeper", "centre_back", "left_back", "right_back", "defensive_midfield"),
    *("central_midfield", "left_midfield", "right_midfield", "attacking_midfield", "centre_forward"),
)
_MODES = ("normal", "kick_off", "goal_kick", "free_kick", "corner", "throw_in", "penalty")
_ROLE_FLAGS, _MODE_FLAGS = np.eye(len(_ROLES)), np.eye(len(_MODES))

_MOTION = ("x", "y", "vx", "vy")
_PLAYER = (*_MOTION, "has_ball", *(f"is_{role}" for role in _ROLES), "tired", "yellow_card")
_OTHER = (*(f"d{name}" for name in _MOTION), "has_ball", "is_keeper")
_STICKY = tuple(f"sticky_{action}" for action in (*DIRECTIONS, "sprint", "dribble"))
_MATCH = (
    *("ball_x", "ball_y", "ball_z", "ball_vx", "ball_vy", "ball_vz"),
    *("ball_free", "ball_ours", "ball_theirs"),
    *(f"mode_{mode}" for mode in _MODES),
    *("lead", "time_left"),
)
_SPIN = ("ball_spin_x", "ball_spin_y", "ball_spin_z")
_SEEN = len(_OTHER)
"""An agent sees this many leading columns of a player's row in the state."""

_TOUCHLINE = 0.42
"""In the engine's unit of y."""
_VECTORS_IN_RAW = (
    *("ball", "ball_direction", "ball_rotation"),
    *("left_team", "left_team_direction", "right_team", "right_team_direction"),
)
_MIRRORED_IN_STATE = [
    # Spin is a pseudovector: that mirror reverses its x and z, as it does a vector's y, and keeps its y.
    {"ball_spin_x": (0, 1)},
    {"ball_spin_z": (0, 1)},
    *({f"is_left_{role}": (0, -1), f"is_right_{role}": (0, 1)} for role in ("back", "midfield")),
]


def controlled_players(raw: Raw) -> tuple[np.ndarray, np.ndarray]:
    """Each agent's player [agents], and whether it has one on the pitch [agents]."""
    players = np.array(raw["left_agent_controlled_player"])
    return players, (players != NOBODY) & raw["left_team_active"][players]


class Observer:
    """Builds the specs and arrays for teams of `n_left` and `n_right` players, keepers included.

    :param engine_units: leave y in the engine's unit, and not in that of x
    :ivar y_scale: by which the engine's y is multiplied
    """

    def __init__(self, n_agents: int, n_left: int, n_right: int, *, engine_units: bool = False) -> None:
        self._engine_units = engine_units
        self.y_scale = 1.0 if engine_units else Y_UNIT
        pitch, moves = _pitch(self.y_scale)
        own = [*_PLAYER[:_SEEN], *_STICKY, "ball_dx", "ball_dy", *_MATCH]
        if not engine_units:
            # Only true units have distances. With this feature, no policy of one kind of units fits the other.
            own.append("ball_distance")
        spec = EntitySpec(
            own=own,
            groups={"allies": Group(n_left - 1, _OTHER), "enemies": Group(n_right, _OTHER)},
            actions=ACTIONS,
            n_agents=n_agents,
            geometry=replace(
                pitch,
                offset=("dx", "dy"),
                vectors=[*pitch.vectors, ("dvx", "dvy"), ("ball_dx", "ball_dy")],
                directions={"move": moves},
            ),
        )
        state_spec = EntitySpec(
            own=(*_MATCH, *_SPIN),
            groups={
                "allies": Group(n_agents, (*_PLAYER, *_STICKY)),
                "bots": Group(n_left, _PLAYER),
                "enemies": Group(n_right, _PLAYER),
            },
            team="allies",
            geometry=replace(pitch, vectors=[*pitch.vectors, *_MIRRORED_IN_STATE]),
        )
        self.observation_space = EntitySpace(spec, discrete=True)
        self.state_space = EntitySpace(state_spec)
        self._teammates = np.array([np.delete(np.arange(n_left), player) for player in range(n_left)])

    def observations(self, raw: Raw, time_left: float) -> Arrays:
        """Arrays [agents, ...]. An agent without a player sees nothing and can only idle."""
        raw = self._rescaled(raw)
        players, alive = controlled_players(raw)
        left, right = _player_rows(raw, LEFT)[:, :_SEEN], _player_rows(raw, RIGHT)[:, :_SEEN]
        me, teammates = left[players], self._teammates[players]
        origin = np.zeros_like(me[:, None])
        origin[:, 0, : len(_MOTION)] = me[:, : len(_MOTION)]
        match = np.tile(_match(raw, time_left), (len(players), 1))
        to_ball = raw["ball"][:2] - me[:, :2]
        own = np.hstack([me, raw["left_agent_sticky_actions"], to_ball, match])
        if not self._engine_units:
            own = np.column_stack([own, np.linalg.norm(to_ball, axis=1)])
        action_mask = np.repeat(alive[:, None], self.observation_space.spec.n_actions, 1).astype(np.int8)
        action_mask[:, IDLE] = 1
        return {
            "own": _shown(own, alive),
            **_group("allies", left[teammates] - origin, raw["left_team_active"][teammates] & alive[:, None]),
            **_group("enemies", right - origin, raw["right_team_active"] & alive[:, None]),
            "action_mask": action_mask,
            "alive": alive[:, None].astype(np.int8),
            "agent_id": np.arange(len(players), dtype=np.int32)[:, None],
        }

    def state(self, raw: Raw, time_left: float) -> Arrays:
        """Every player on the pitch once: ours are in `allies` while an agent has them, else in `bots`."""
        raw = self._rescaled(raw)
        players, alive = controlled_players(raw)
        left = _player_rows(raw, LEFT)
        is_bot = raw["left_team_active"].copy()
        is_bot[players[alive]] = False
        return {
            "own": np.concatenate([_match(raw, time_left), raw["ball_rotation"]], dtype=np.float32),
            **_group("allies", np.hstack([left[players], raw["left_agent_sticky_actions"]]), alive),
            **_group("bots", left, is_bot),
            **_group("enemies", _player_rows(raw, RIGHT), raw["right_team_active"]),
        }

    def _rescaled(self, raw: Raw) -> Raw:
        rescaled = dict(raw)
        for key in _VECTORS_IN_RAW:
            rescaled[key] = raw[key].copy()
            rescaled[key][..., 1] *= self.y_scale
        return rescaled


def _pitch(y_scale: float) -> tuple[Geometry, list[tuple[float, float]]]:
    """What observations and states share, and the directions of the moves.

    The goal leaves one symmetry: the mirror across the long axis.
    """
    moves: list[Any] = list(DIRECTIONS.values())
    if y_scale != Y_UNIT:
        squeezed = np.array(moves) * (1, y_scale / Y_UNIT)
        moves = (squeezed / np.linalg.norm(squeezed, axis=1, keepdims=True)).round(3).tolist()
    sticky = {f"sticky_{name}": move for name, move in zip(DIRECTIONS, moves, strict=True)}
    geometry = Geometry(
        position=("x", "y"),
        walls=[(-1, 1), (-_TOUCHLINE * y_scale, _TOUCHLINE * y_scale)],
        fixed=[(1, 0)],
        mirror=True,
        vectors=[("vx", "vy"), ("ball_x", "ball_y"), ("ball_vx", "ball_vy"), sticky],
    )
    return geometry, moves


def _player_rows(raw: Raw, side: int) -> np.ndarray:
    """[players, len(_PLAYER)]"""
    team = "left_team" if side == LEFT else "right_team"
    owner = raw["ball_owned_player"] if raw["ball_owned_team"] == side else NOBODY
    return np.column_stack(
        [
            raw[team],
            raw[f"{team}_direction"] * _VELOCITY_SCALE,
            np.arange(len(raw[team])) == owner,
            _ROLE_FLAGS[raw[f"{team}_roles"]],
            raw[f"{team}_tired_factor"],
            raw[f"{team}_yellow_card"],
        ]
    )


def _match(raw: Raw, time_left: float) -> np.ndarray:
    """[len(_MATCH)]"""
    # Height is in metres, so its change per step needs no scaling.
    velocity = raw["ball_direction"] * (_VELOCITY_SCALE, _VELOCITY_SCALE, 1)
    possession = [raw["ball_owned_team"] == side for side in (NOBODY, LEFT, RIGHT)]
    lead = raw["score"][LEFT] - raw["score"][RIGHT]
    return np.concatenate([raw["ball"], velocity, possession, _MODE_FLAGS[raw["game_mode"]], [lead, time_left]])


def _group(name: str, rows: np.ndarray, visible: np.ndarray) -> Arrays:
    return {name: _shown(rows, visible), mask_key(name): visible.astype(np.int8)}


def _shown(rows: np.ndarray, visible: np.ndarray) -> np.ndarray:
    return np.where(visible[..., None], rows, 0).astype(np.float32)

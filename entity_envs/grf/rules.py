"""What the paper's setting and checkpoint shaping add to the engine's rules."""

import numpy as np

from entity_envs.grf.engine import LEFT, Raw
from entity_envs.grf.observer import controlled_players

PAPER_MAX_STEPS = 150
_PAPER_GOAL, _PAPER_FAILURE = 100.0, -1.0
_ZONE_RADII = np.linspace(0.99, 0.19, 10)


def retreated(raw: Raw) -> bool:
    """Whether the ball or an agent's player is in our own half, which loses in the paper's setting."""
    players, alive = controlled_players(raw)
    return bool(raw["ball"][0] < 0 or (raw["left_team"][players[alive], 0] < 0).any())


def paper_reward(goals: int, *, ended: bool) -> float:
    if goals > 0:
        return _PAPER_GOAL
    return _PAPER_FAILURE if ended else 0.0


def zones_reached(raw: Raw, goals: int) -> int:
    """How many of the ten rings round their goal an agent has the ball in. A goal counts as all ten."""
    if goals > 0:
        return len(_ZONE_RADII)
    if raw["ball_owned_team"] != LEFT or raw["ball_owned_player"] not in raw["left_agent_controlled_player"]:
        return 0
    # In the engine's units, as in gfootball's own shaping. So on the pitch the rings are wider than they are deep.
    distance = np.hypot(raw["ball"][0] - 1, raw["ball"][1])
    return int(np.count_nonzero(distance <= _ZONE_RADII))

"""The 19 actions, grouped, and the engine's number for each."""

import math

from entity_envs.spec import Invariant, Pooled

_DIAGONAL = math.sqrt(0.5)
# The engine's y grows downward.
DIRECTIONS = {
    "left": (-1, 0),
    "top_left": (-_DIAGONAL, -_DIAGONAL),
    "top": (0, -1),
    "top_right": (_DIAGONAL, -_DIAGONAL),
    "right": (1, 0),
    "bottom_right": (_DIAGONAL, _DIAGONAL),
    "bottom": (0, 1),
    "bottom_left": (-_DIAGONAL, _DIAGONAL),
}

_NUMBERED = (
    (Invariant("idle"), [0]),
    (Invariant("move", 8, list(DIRECTIONS)), [1, 2, 3, 4, 5, 6, 7, 8]),
    (Invariant("shot"), [12]),
    (Invariant("slide"), [16]),
    (Invariant("sprint"), [13]),
    (Invariant("dribble"), [17]),
    (Invariant("release", 3, ("direction", "sprint", "dribble")), [14, 15, 18]),
    (Pooled("pass", "allies", 3, ("long", "high", "short")), [9, 10, 11]),
)

ACTIONS = tuple(group for group, _ in _NUMBERED)
GAME_ACTIONS = tuple(number for _, numbers in _NUMBERED for number in numbers)
IDLE = 0
"""The same number here and in the engine."""

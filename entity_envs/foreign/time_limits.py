"""Telling a timeout from a true ending, in a game that may report both as a termination."""

import random
from collections.abc import Callable
from copy import deepcopy
from enum import Enum, auto
from numbers import Integral
from typing import Any

import numpy as np

from entity_envs.layers import LIMIT_NAMES, layers

_LIKELY_NAMES = (
    *("_max_steps", "max_step", "max_timesteps", "max_time_steps", "max_num_steps", "max_turns", "max_time"),
    *("max_episode_length", "max_episode_len", "max_ep_len", "episode_length", "episode_len", "episode_steps"),
    *("time_limit", "step_limit", "horizon", "duration"),
)
"""These may mean something else, so they count only if the game is seen to end by them."""


class Ending(Enum):
    NONE = auto()
    TERMINATION = auto()
    TRUNCATION = auto()


class TimeLimit:
    """A game that truncates its own timeouts is taken at its word. In any other, an ending at the limit is a timeout.

    When it first matters which kind a game is, a copy of it is played with a limit of one step.

    :param given: the `time_limit` of `wrap`
    :param play_briefly: resets a copy of the game, takes a step or two, and says how it ended
    """

    def __init__(self, game: Any, given: int | None, play_briefly: Callable[[Any], Ending]) -> None:
        self._game = game
        self._given = given
        self._play_briefly = play_briefly
        self._stated: dict[str, int] = {}
        self._trials: dict[str, Ending] = {}
        self._truncates = False

    def start(self) -> None:
        """Read the limits after a reset, which may be what sets them, and while a counter of steps is still 0."""
        self._stated = {}
        for layer in layers(self._game):
            for name in (*LIMIT_NAMES, *_LIKELY_NAMES):
                limit = getattr(layer, name, None)
                if isinstance(limit, Integral) and not isinstance(limit, bool) and int(limit) > 0:
                    self._stated.setdefault(name, int(limit))

    def hides_timeout(self, steps: int, said: Ending) -> bool:
        """Whether an episode that the game says has ended so, after these `steps`, has really run out of time."""
        if self._given is not None:
            return 0 < self._given <= steps
        reached = [name for name, limit in self._stated.items() if limit <= steps]
        if said is Ending.TRUNCATION:
            self._truncates |= bool(reached)
            return False
        trials = {name: self._trial(name) for name in reached}
        if Ending.TERMINATION in trials.values():
            return True
        if Ending.TRUNCATION in trials.values() or self._truncates:
            return False
        return any(name in LIMIT_NAMES for name in reached)

    def _trial(self, name: str) -> Ending:
        """How the game ends when the attribute is 1. NONE if that changes nothing, or can't be tried."""
        if name not in self._trials:
            states = random.getstate(), np.random.get_state()
            try:
                self._trials[name] = self._try_limit(name)
            except Exception:  # Such as a game that holds a process, and can't be copied.
                self._trials[name] = Ending.NONE
            finally:
                random.setstate(states[0])
                np.random.set_state(states[1])
        return self._trials[name]

    def _try_limit(self, name: str) -> Ending:
        copy = deepcopy(self._game)
        for layer in layers(copy):
            if hasattr(layer, name):
                setattr(layer, name, 1)
        return self._play_briefly(copy)

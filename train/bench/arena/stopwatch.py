"""How long a run takes to pass a score."""

import time
from collections.abc import Callable
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

_TESTS = 20


class Stopwatch(BaseCallback):
    """Tests the team after each twentieth of a run, until it reaches the `goal`. The clock stops meanwhile.

    :ivar seconds: the CPU seconds of training until then, or None while it hasn't
    """

    def __init__(self, steps: int, score_of: Callable[[Any], float], goal: float) -> None:
        super().__init__()
        self.seconds: float | None = None
        self._score_of = score_of
        self._goal = goal
        self._interval = self._next_test = steps / _TESTS
        self._spent = 0.0

    def _on_training_start(self) -> None:
        self._since = time.process_time()

    def _on_rollout_start(self) -> None:
        steps = self.model.world_steps  # type: ignore[attr-defined]
        if steps >= self._next_test:
            self._next_test = (steps // self._interval + 1) * self._interval
            self._test()

    def _on_training_end(self) -> None:
        self._test()

    def _on_step(self) -> bool:
        return True

    def _test(self) -> None:
        self._spent += time.process_time() - self._since
        if self.seconds is None and self._score_of(self.model) >= self._goal:
            self.seconds = self._spent
        self._since = time.process_time()

"""The space of an action whose parts mix choices and numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces


class Hybrid(spaces.Space):
    """One float32 vector, with the parts end to end: a choice as its index, and a Box as its numbers.

    :param parts: a `Discrete` that starts at 0, or a `Box`, for each
    """

    def __init__(self, parts: Sequence[Any]) -> None:
        self.parts = list(parts)
        lows, highs = [], []
        for part in self.parts:
            is_box = isinstance(part, spaces.Box)
            lows.append(part.low.ravel() if is_box else [0])
            highs.append(part.high.ravel() if is_box else [part.n - 1])
        self.low = np.concatenate(lows, dtype=np.float32)
        self.high = np.concatenate(highs, dtype=np.float32)
        self._is_choice = np.repeat([isinstance(part, spaces.Discrete) for part in self.parts], list(map(len, lows)))
        super().__init__(self.low.shape, np.float32)

    @property
    def is_np_flattenable(self) -> bool:
        return True

    def is_bounded(self) -> bool:
        return bool(np.isfinite([self.low, self.high]).all())

    def sample(self, mask: Any = None, probability: Any = None) -> np.ndarray:
        for part in self.parts:
            part.seed(int(self.np_random.integers(2**31)))
        return np.concatenate([np.ravel(part.sample()) for part in self.parts], dtype=np.float32)

    def contains(self, x: Any) -> bool:
        return np.shape(x) == self.shape and not self.outside(x).any() and bool(np.all(x == self.clipped(x)))

    def outside(self, actions: Any) -> np.ndarray:
        """For actions [..., columns], true at each choice that is none of its part's. Numbers may pass their bounds."""
        actions = np.asarray(actions)
        return self._is_choice & (actions != self.clipped(actions).round())

    def clipped(self, actions: Any) -> np.ndarray:
        return np.clip(actions, self.low, self.high)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Hybrid) and self.parts == other.parts

    def __repr__(self) -> str:
        return f"Hybrid({', '.join(map(repr, self.parts))})"


@spaces.flatdim.register
def _flatdim(space: Hybrid) -> int:
    return sum(map(spaces.flatdim, space.parts))

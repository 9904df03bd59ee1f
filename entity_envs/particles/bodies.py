"""The kinds of bodies in a world, and where they start."""

import math
from dataclasses import dataclass

import numpy as np

from entity_envs.compiling import compiled


@dataclass(frozen=True)
class Bodies:
    """`count` like bodies, numbered from `first`.

    :param half_width: of the square in which they start
    :param thrust: the force of a move; 0 for bodies that stay put
    :param gap: the least distance between two of them at the start
    """

    first: int
    count: int
    radius: float
    half_width: float
    thrust: float = 0.0
    top_speed: float = math.inf
    solid: bool = True
    gap: float = 0.0

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + self.count)

    def scatter(self, rng: np.random.Generator) -> np.ndarray:
        """Starting positions [count, 2]. With no gap, they are the very numbers that mpe2 draws."""
        positions = rng.uniform(-self.half_width, self.half_width, (self.count, 2))
        placed = _keep_spaced(positions, positions, 0, self.gap) if self.gap else self.count
        while placed < self.count:
            candidates = rng.uniform(-self.half_width, self.half_width, (self.count, 2))
            placed = _keep_spaced(candidates, positions, placed, self.gap)
        return positions


@compiled
def _keep_spaced(candidates: np.ndarray, positions: np.ndarray, placed: int, gap: float) -> int:
    """Add to `positions[:placed]` each candidate that is clear of them, and return the new count."""
    for index in range(len(candidates)):
        x, y = candidates[index, 0], candidates[index, 1]
        clear = placed < len(positions)
        for other in range(placed):
            clear &= (positions[other, 0] - x) ** 2 + (positions[other, 1] - y) ** 2 >= gap * gap
        if clear:
            positions[placed, 0], positions[placed, 1] = x, y
            placed += 1
    return placed

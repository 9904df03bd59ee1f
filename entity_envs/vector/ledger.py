"""The running totals of each world's episode."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np


class _Outcome(NamedTuple):
    world: int
    team_return: float
    length: int
    won: bool | None


class Episode(_Outcome):
    """A finished episode of one world. `won` is None in a game that has no winner.

    It unpacks to those four. `sum_return` adds up what the game paid each agent.
    """

    sum_return: float

    def __new__(cls, world: int, team_return: float, length: int, won: bool | None, sum_return: float = np.nan) -> Self:
        episode = super().__new__(cls, world, team_return, length, won)
        episode.sum_return = sum_return
        return episode


class Ledger:
    """Arrays [worlds]: the team's `returns`, the `sums` of the agents' own rewards, and the `lengths` so far."""

    def __init__(self, n_worlds: int) -> None:
        self.returns = np.zeros(n_worlds)
        self.sums = np.zeros(n_worlds)
        self.lengths = np.zeros(n_worlds, int)

    def add(
        self, rewards: np.ndarray, paid: np.ndarray | None, ended: np.ndarray, has_won: Callable[[int], bool | None]
    ) -> list[Episode]:
        """Count a step, whose `rewards` are [worlds, agents]. Gives the episodes that it ended."""
        totals = rewards.sum(1)
        self.returns += totals / rewards.shape[1]
        self.sums += totals if paid is None else (rewards * paid).sum(1)
        self.lengths += 1

        [worlds] = ended.nonzero()
        if not len(worlds):
            return []
        columns = (array.tolist() for array in (worlds, self.returns[worlds], self.lengths[worlds], self.sums[worlds]))
        episodes = []
        for world, team_return, length, total in zip(*columns, strict=True):
            episodes.append(Episode(world, team_return, length, has_won(world), total))
        self.returns[worlds] = self.sums[worlds] = self.lengths[worlds] = 0
        return episodes

"""The copies that a team trains against."""

from dataclasses import replace
from typing import Any

import numpy as np

from entity_envs.vector.vec_env import EntityVecEnv
from entity_marl.store.checkpoints import Checkpoint
from entity_marl.trained import OpponentOf, Trained, naming_the_opponent


class Sparring:
    """Each other team is played by a copy of its opponent, which `refresh` brings up to date."""

    def __init__(self, batch: EntityVecEnv, opponent_of: OpponentOf) -> None:
        self.pool: list[Checkpoint] = []
        self._opponent_of, self._copies = opponent_of, list[tuple[str, list[Any]]]()
        for part in batch.parts:
            for team, info in part.info.others.items():
                with naming_the_opponent(team):
                    if copies := [each.playing(info) for each in self._opponents(team)]:
                        part.set_opponents({team: copies})
                        self._copies.append((team, copies))

    def refresh(self) -> None:
        for team, copies in self._copies:
            for opponent, copy in zip(self._opponents(team), copies, strict=True):
                opponent.put_into(copy)

    def _opponents(self, team: str) -> list[Trained]:
        return [opponent] if (opponent := self._opponent_of(team)) else []


class SelfPlay(Sparring):
    """Half of the worlds meet the present policy. The others meet an earlier one, drawn anew at each refresh.

    Against itself alone, a policy can go round in circles, and forget how to beat what it once was.
    """

    def refresh(self) -> None:
        present = self._opponent_of(self._copies[0][0])
        assert present and present.config.steps
        size, last = present.config.pool, self.pool[-1]["metrics"]["steps"] if self.pool else -np.inf
        if size and present.checkpoint["metrics"]["steps"] - last >= present.config.steps / size:
            self.pool = [*self.pool, present.checkpoint][-size:]
        super().refresh()

    def _opponents(self, team: str) -> list[Trained]:
        if not (present := self._opponent_of(team)):
            return []
        return [
            present,
            replace(present, checkpoint=self.pool[np.random.randint(len(self.pool))]) if self.pool else present,
        ]

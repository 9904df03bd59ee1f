"""The opponents of a policy that plays against itself."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from entity_envs.vector.vec_env import EntityVecEnv
from entity_marl.store.checkpoints import Checkpoint
from entity_marl.trained import Trained, naming_the_opponent
from policies import Player

_LEAST_STEPS_BETWEEN_REFRESHES = 25
"""Of each world. A Q-learner's round may be a single step, which takes less time than a refresh."""


class OpponentPool:
    """Half of the worlds meet the present policy. The others meet an earlier one, drawn anew at each refresh.

    Against itself alone, a policy can go round in circles, and forget how to beat what it once was.

    :param present: gives the policy as it is now
    """

    def __init__(self, batch: EntityVecEnv, present: Callable[[], Trained]) -> None:
        self._batch = batch
        self._present = present
        self._earlier: list[Checkpoint] = []
        self._next_refresh = 0
        trained = present()
        self._templates: list[tuple[EntityVecEnv, str, Player]] = []
        for part in batch.parts:
            for team, info in part.info.others.items():
                if team in trained.config.teams:
                    with naming_the_opponent(team):
                        self._templates.append((part, team, trained.opponent(info)))
        self._seat(trained)

    def refresh(self, steps: int) -> None:
        """New opponents take over as episodes end. It waits for the last ones to have, so few play at once."""
        if steps < self._next_refresh or any(part.opponents_are_changing for part in self._batch.parts):
            return
        self._next_refresh = steps + _LEAST_STEPS_BETWEEN_REFRESHES * self._batch.n_worlds
        trained = self._present()
        size, total = trained.config.pool, trained.config.steps or 0
        if size and (not self._earlier or steps - self._earlier[-1]["metrics"]["steps"] >= total / size):
            self._earlier = [*self._earlier, trained.checkpoint][-size:]
        self._seat(trained)

    def state_dict(self) -> dict[str, Any]:
        return {"pool": self._earlier, "next_refresh": self._next_refresh}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._earlier = deepcopy(state["pool"])
        self._next_refresh = state.get("next_refresh", 0)

    def _seat(self, present: Trained) -> None:
        for part, team, template in self._templates:
            earlier = present
            if self._earlier:
                earlier = replace(present, checkpoint=self._earlier[np.random.randint(len(self._earlier))])
            players = [deepcopy(template), deepcopy(template)]
            present.put_into(players[0])
            earlier.put_into(players[1])
            part.set_opponents({team: players})

"""Episodes under way, held until they end and go into replay."""

import numpy as np

from entity_envs.errors import EntityError, endless_episode
from entity_envs.spaces import Arrays


class EpisodeStaging:
    """Each world's episode so far, as arrays [worlds, room, ...] that grow as needed."""

    def __init__(self, example: Arrays, n_worlds: int, max_rows: int, endless_after: float) -> None:
        self.arrays = {key: np.zeros((n_worlds, 1, *row.shape), row.dtype) for key, row in example.items()}
        self.lengths = np.zeros(n_worlds, int)
        self._max_rows = max_rows
        self._endless_after = endless_after

    def append(self, worlds: np.ndarray, rows: Arrays) -> None:
        if self.lengths.max() == self._max_rows:
            raise EntityError(
                f"An episode has filled all {self._max_rows} rows of the replay. "
                "Raise steps_per_episode, or give the game a time limit."
            )
        if self.lengths.max() > self._endless_after:
            raise endless_episode(int(self._endless_after))
        if self.lengths.max() == self.arrays["reward"].shape[1]:
            self.arrays = {key: np.concatenate([array, array], 1) for key, array in self.arrays.items()}
        for key, array in self.arrays.items():
            array[worlds, self.lengths[worlds]] = rows.get(key, 0)
        self.lengths[worlds] += 1

    def pop(self, world: int) -> Arrays:
        episode = {key: array[world, : self.lengths[world]] for key, array in self.arrays.items()}
        self.lengths[world] = 0
        return episode

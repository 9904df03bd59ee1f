"""Episodes under way, held until they end and go into replay."""

from dataclasses import dataclass, field

import numpy as np

from entity_envs.spaces import Arrays


@dataclass
class EpisodeStaging:
    """Each world's episode so far, as arrays [worlds, room, ...] that grow as needed."""

    arrays: Arrays = field(default_factory=dict)
    lengths: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    def append(self, rows: Arrays) -> None:
        """One more step of every world: [worlds, ...]."""
        if not self.arrays:
            self.arrays = {key: np.zeros_like(row)[:, None] for key, row in rows.items()}
            self.lengths = np.zeros(len(rows["reward"]), int)
        if self.lengths.max() + 2 > self.arrays["reward"].shape[1]:  # With room for a final observation.
            self.arrays = {key: np.concatenate([array, array], 1) for key, array in self.arrays.items()}
        worlds = np.arange(len(self.lengths))
        for key, array in self.arrays.items():
            array[worlds, self.lengths] = rows[key]
        self.lengths += 1

    def pop(self, world: int, final: Arrays) -> Arrays:
        """The world's episode, with a last row that holds only what is in `final`."""
        steps, self.lengths[world] = self.lengths[world], 0
        for key, array in self.arrays.items():
            array[world, steps] = final.get(key, 0)
        return {key: array[world, : steps + 1] for key, array in self.arrays.items()}

"""From the running moments of a spec's features to how each is shifted and scaled."""

from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from entity_envs.spec import EntitySpec


class Scaling(NamedTuple):
    """An ordinary feature gets its own mean and deviation. A vector isn't centred, and its components share one scale
    in own and in all groups, so that turning the world and normalising commute. An odd feature counts as a vector
    with one component. Categories and angles stay as they are.

    Its arrays, or tensors, cover the features of own and of all groups, end to end.
    """

    turns: Any  # 1 for a vector's component
    members: Any  # [1 + vectors, features]: 1 for the components of each vector. The first row has all other features.
    origin: Any  # the centre, for a position
    square: Any  # where walls give the scale, its square; else 0
    kept: Any = 0  # 1 for a feature that stays as it is

    @classmethod
    def of(cls, spec: EntitySpec) -> "Scaling":
        names = [name for features in spec.features.values() for name in features]
        vectors, centre, reach = [], {}, 0.0
        kept = set(spec.kinds)
        if geometry := spec.geometry:
            vectors = [*geometry.all_vectors, *([name] for name in geometry.odd)]
            kept.update(geometry.angles)
            centre = dict(zip(geometry.position, geometry.centre, strict=True))
            reach = geometry.reach or 0.0
        number_of = {name: number for number, vector in enumerate(vectors, 1) for name in vector}
        numbers = np.array([number_of.get(name, 0) for name in names])
        return cls(
            turns=np.array(numbers > 0, np.float32),
            members=np.array(numbers == np.arange(1 + len(vectors))[:, None], np.float32),
            origin=np.array([centre.get(name, 0) for name in names], np.float32),
            square=np.array([reach**2 if name in centre else 0 for name in names], np.float32),
            kept=np.array([name in kept for name in names], np.float32),
        )

    def __call__(self, moments: Any, clip: Any, epsilon: Any, keeps_geometry: Any) -> tuple[Any, Any, Any]:
        """From each feature's count, mean and variance, [3, features], its shift, scale and limit."""
        count, mean, variance = moments
        turns = self.turns * keeps_geometry
        totals = self.members @ (count * (variance + (mean - self.origin) ** 2))
        square = (totals / (self.members @ count).clip(min=1)) @ self.members
        square = square + (square == 0)  # A vector that has only ever been 0.
        square = self.square + (self.square == 0) * square
        shift = turns * self.origin + (1 - turns) * mean
        scale = (turns * square + (1 - turns) * (variance + epsilon)) ** -0.5
        # Clipping a component would turn its vector, so it has no real limit.
        limit = clip + (turns + self.kept) * 1e30
        return shift * (1 - self.kept), scale * (1 - self.kept) + self.kept, limit


def spans_of(spec: EntitySpec) -> dict[str, slice]:
    """Where the features of own and of each group lie among all."""
    edges = pairwise([0, *accumulate(map(len, spec.features.values()))])
    return {key: slice(*ends) for key, ends in zip(spec.features, edges, strict=True)}

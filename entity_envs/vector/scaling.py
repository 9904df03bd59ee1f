"""From the running moments of a spec's features to how each is shifted and scaled."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from entity_envs.errors import EntityError
from entity_envs.spec import EntitySpec

KEEPS_GEOMETRY = "keeps_geometry"
"""Among a normaliser's statistics. Those of a spec that had no geometry go on treating every feature apart."""


class Scaling(NamedTuple):
    """An ordinary feature gets its own mean and deviation. A vector isn't centred, and its components share one scale
    in own and in all groups, so that turning the world and normalising commute.

    Its arrays, or tensors, cover the features of own and of all groups, end to end.
    """

    turns: Any  # 1 for a vector's component
    together: Any  # [features, features]: 1 for components of the same vector
    origin: Any  # the centre, for a position
    square: Any  # where walls give the scale, its square; else 0

    @classmethod
    def of(cls, spec: EntitySpec) -> "Scaling":
        names, geometry = [name for features in spec.features.values() for name in features], spec.geometry
        vector_of = {
            name: index for index, each in enumerate(geometry.all_vectors if geometry else (), 1) for name in each
        }
        vector = np.array([vector_of.get(name, 0) for name in names])
        centre = dict(zip(geometry.position, geometry.centre, strict=True)) if geometry else {}
        square = (geometry.reach or 0) ** 2 if geometry else 0
        arrays = (
            vector > 0,
            vector == vector[:, None],
            [centre.get(n, 0) for n in names],
            [square * (n in centre) for n in names],
        )
        return cls(*(np.array(array, np.float32) for array in arrays))

    def __call__(self, moments: Any, clip: float, epsilon: float, keeps_geometry: Any) -> Any:
        """From each feature's count, mean and variance, [3, features], its shift, scale and limit.

        Clipping a component would turn its vector, so it has no real limit.
        """
        count, mean, variance = moments
        turns = self.turns * keeps_geometry
        square = self.together @ (count * (variance + (mean - self.origin) ** 2)) / (self.together @ count).clip(min=1)
        square = self.square + (self.square == 0) * (square + (square == 0))
        scale = (turns * square + (1 - turns) * (variance + epsilon)) ** -0.5
        return turns * self.origin + (1 - turns) * mean, scale, clip + turns * 1e30


def keeps_geometry(statistics: Mapping[str, Any], spec: EntitySpec) -> bool:
    if (kept := bool(statistics.get(KEEPS_GEOMETRY, False))) and spec.geometry is None:
        raise EntityError("These statistics were made for a spec with a geometry, and this one has none.")
    return kept


def spans_of(spec: EntitySpec) -> dict[str, slice]:
    """Where the features of own and of each group lie among all."""
    edges = pairwise([0, *accumulate(map(len, spec.features.values()))])
    return {key: slice(*ends) for key, ends in zip(spec.features, edges, strict=True)}

"""Angles for the networks that read features as they are."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import torch as th

from entity_envs.arrays import Constant
from entity_envs.spec import EntitySpec
from policies.layers.base import InputLayer, Preparing, Rows


class WithAngles(Preparing):
    """Each angle's column holds its cosine, and its sine is added. So a whole turn makes no jump."""

    def __init__(self, spec: EntitySpec, build: Callable[[EntitySpec], InputLayer]) -> None:
        geometry = spec.geometry
        assert geometry is not None
        angles = {key: [name for name in names if name in geometry.angles] for key, names in spec.features.items()}
        features = {key: [*spec.features[key], *(f"sin {name}" for name in names)] for key, names in angles.items()}
        vectors = [*geometry.vectors, *((name, f"sin {name}") for name in geometry.angles)]
        super().__init__(spec.with_features(features, geometry=replace(geometry, vectors=vectors, angles=())), build)
        self._is_angle = {key: Constant(np.isin(names, geometry.angles)) for key, names in spec.features.items()}

    def prepare(self, own: th.Tensor, groups: Mapping[str, Rows]) -> tuple[th.Tensor, dict[str, Rows]]:
        rows = {key: Rows(self._on_circle(key, x) * mask.unsqueeze(-1), mask) for key, (x, mask) in groups.items()}
        return self._on_circle("own", own), rows

    def _on_circle(self, key: str, x: th.Tensor) -> th.Tensor:
        columns = np.flatnonzero(self._is_angle[key].values).tolist()
        if not columns:
            return x
        cosines = th.where(self._is_angle[key].beside(x), x.cos(), x)
        return th.cat([cosines, *(x[..., column, None].sin() for column in columns)], -1)

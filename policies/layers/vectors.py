"""A row's features, sorted into what turns with the world and what doesn't.

Here the short axes come first, as in [vectors, dimensions, ...], because torch is slow along a short last axis.
"""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import torch as th
from torch import nn

from entity_envs.errors import EntityError
from entity_envs.geometry import Geometry
from entity_envs.spec import EntitySpec


def geometry_for(user: str, spec: EntitySpec) -> Geometry:
    if spec.geometry is None:
        raise EntityError(
            f"{user} needs to know where things are, and this spec has no geometry. Give the EntitySpec one, as in "
            "geometry=Geometry(offset=('dx', 'dy'), directions={'move': [...]}), or use a network that needs none."
        )
    return spec.geometry


class Vectors(nn.Module):
    """Reads the vectors and the other features of own, or of a group's rows.

    An angle is read as one more vector, of length 1.

    :param mirrored: the odd features are no scalars, but `signs`
    :ivar located: whether the first vector says where the row is
    :ivar position: which of the vectors is the position, if any. It is measured from the centre, in units of the
        distance to the farthest wall if there are walls.
    """

    matrix: th.Tensor
    origin: th.Tensor
    others: th.Tensor
    totals: th.Tensor

    def __init__(self, geometry: Geometry, features: Sequence[str], mirrored: bool = False) -> None:
        super().__init__()
        vectors = geometry.among(features)
        self._angles = [column for column, name in enumerate(features) if name in geometry.angles]
        self._odd = [column for column, name in enumerate(features) if name in geometry.odd and mirrored]
        self.n_signs = len(self._odd)
        self.count, self.dimensions = len(vectors) + len(self._angles), geometry.dimensions
        self.located = vectors[:1] == geometry.all_vectors[:1]
        self.position = vectors.index(geometry.position) if geometry.position in vectors else None
        self.width = max((features.index(name) + 1 for vector in vectors for name in vector), default=0)
        matrix, origin = th.zeros(self.width, len(vectors), self.dimensions), th.zeros(self.width)
        for index, vector in enumerate(vectors):
            for name, direction in geometry.components(vector).items():
                matrix[features.index(name), index] = th.tensor(direction)
        if self.position is not None:
            origin[[features.index(name) for name in geometry.position]] = th.tensor(geometry.centre)
            matrix[:, self.position] /= geometry.reach or 1
        turning = set(geometry.features) - set(() if mirrored else geometry.odd)
        others = [column for column, name in enumerate(features) if name not in turning]
        # Opposite directions cancel in a vector, so that all ways open would look like none, but for their sum.
        balanced = [v for v in vectors if np.allclose(np.sum(list(geometry.components(v).values()), 0), 0)]
        totals = th.tensor([[name in vector for vector in balanced] for name in features[: self.width]]).float()
        self.n_others = len(others) + len(balanced)
        constants = {
            "matrix": matrix.flatten(1).T,
            "origin": origin.unsqueeze(-1),
            "others": th.tensor(others, dtype=th.long),
            "totals": totals.reshape(self.width, len(balanced)).T,
        }
        for name, tensor in constants.items():
            self.register_buffer(name, tensor, persistent=False)

        self._first_columns = None
        if vectors and vectors[0] == geometry.offset:
            start = features.index(geometry.offset[0])
            if tuple(features[start : start + self.dimensions]) == geometry.offset:
                self._first_columns = slice(start, start + self.dimensions)
        self.arrays = None
        """The same constants for the compiled loops, which read no angles or odd features."""
        if not (self._angles or self._odd):
            tensors = matrix.permute(1, 2, 0), origin, self.others, self.totals
            self.arrays = tuple(np.ascontiguousarray(tensor.cpu()) for tensor in tensors)

    def forward(self, columns: th.Tensor) -> th.Tensor:
        """[features, ...] -> [vectors, dimensions, ...]. Features after the last vector's may be left out."""
        x = columns[: self.width].unsqueeze(-1).flatten(1)
        centred = x if self.position is None else x - self.origin
        vectors = (self.matrix @ centred).to(x.dtype)
        vectors = vectors.reshape(self.count - len(self._angles), self.dimensions, *columns.shape[1:])
        if not self._angles:
            return vectors
        angles = th.stack([columns[column] for column in self._angles])
        return th.cat([vectors, th.stack([angles.cos(), angles.sin()], 1)])

    def points(self, x: th.Tensor) -> th.Tensor:
        """The first vector, without moving an axis: [..., features] -> [..., dimensions]"""
        if self._first_columns is not None:
            return x[..., self._first_columns]
        return ((x[..., : self.width] - self.origin.T) @ self.matrix[: self.dimensions].T).to(x.dtype)

    def signs(self, columns: th.Tensor) -> th.Tensor:
        """[features, ...] -> [n_signs, ...], between -1 and 1"""
        return th.stack([columns[column] for column in self._odd]).tanh() if self._odd else columns[:0]

    def scalars(self, columns: th.Tensor) -> th.Tensor:
        """[features, ...] -> [n_others, ...]"""
        others = columns.index_select(0, self.others)
        if not self.totals.numel():
            return others
        return th.cat(
            [
                others,
                (self.totals @ columns[: self.width].unsqueeze(-1).flatten(1)).reshape(
                    len(self.totals), *columns.shape[1:]
                ),
            ]
        )


def columns_of(x: th.Tensor) -> th.Tensor:
    """[..., features] -> [features, ...]"""
    return x.movedim(-1, 0).contiguous()


def products(a: th.Tensor, b: th.Tensor) -> th.Tensor:
    """Of every pair: [m, dimensions, ...], [n, dimensions, ...] -> [m * n, ...]"""
    return (a.unsqueeze(1) * b).sum(2).flatten(0, 1)


def with_handed(vectors: th.Tensor, signs: th.Tensor | None = None) -> th.Tensor:
    """[vectors, dimensions, ...], followed by vectors that turn with these but point the other way in a mirror.

    In a plane they are each vector turned to its left, and in space the cross product of each pair.

    :param signs: odd features [n, ...]. Each multiplies all of those vectors, which a mirror then treats as any other.
    """
    if vectors.shape[1] == 2:
        handed = th.stack([-vectors[:, 1], vectors[:, 0]], 1)
    else:
        crossed = [th.linalg.cross(a, b, dim=0).unsqueeze(0) for a, b in combinations(vectors.unbind(), 2)]
        handed = th.cat([vectors[:0], *crossed])
    if signs is not None:
        handed = (signs[:, None, None] * handed).flatten(0, 1)
    return th.cat([vectors, handed])


def count_with_handed(count: int, dimensions: int, n_signs: int = 1) -> int:
    return count + n_signs * (count if dimensions == 2 else math.comb(count, 2))


def squares_of(vectors: th.Tensor) -> th.Tensor:
    """[vectors, dimensions, ...] -> [vectors, 1, ...], a little above 0 so that its root has a gradient."""
    return (vectors * vectors).sum(1, keepdim=True) + 1e-12


def closeness(distance: th.Tensor) -> th.Tensor:
    """exp(-5 distance). Far out it is as good as 0, and slow to compute, hence the cap."""
    return (-5 * distance.clamp(max=4)).exp()

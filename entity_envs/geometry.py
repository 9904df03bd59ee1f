"""The declaration of where things are, and of what turns with the world."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np

from entity_envs.errors import EntityError, refuse_unknown

Point = Sequence[float]
Vector = Sequence[str] | Mapping[str, Point]
"""The features that are its components; or features that each measure a direction, such as {"sees_north": (0, 1)}."""


@dataclass(frozen=True)
class Geometry:
    """Which features and actions are vectors, in two or three dimensions.

    Names apply in `own` and in every group that has them. A feature that isn't named here must stay the same when
    the world is turned. All vectors share their axes, but each may have a unit of its own.

    :param offset: a row's position, from the agent
    :param vectors: whatever else turns with the world, such as a velocity
    :param directions: for an invariant action group, where each of its actions goes; zeros for one that stays.
        In a Box, the direction that each number pushes in.
    :param position: a position in the world. In a state, which has no offsets, it says where each row is.
    :param centre: the `position` about which the world may be turned: by default the origin, or amid the walls
    :param walls: for each axis, the least and the greatest `position`
    :param fixed: directions that the rules single out, such as toward the goal. Only symmetries that keep them remain.
    :param mirror: the game is also the same in a mirror, and only `odd` features tell left from right
    :param angles: features that hold a direction in the plane, in radians from the first axis toward the second
    :param odd: features that stay as the world turns and change sign in a mirror, such as a spin
    """

    offset: Sequence[str] = ()
    vectors: Sequence[Vector] = ()
    directions: Mapping[str, Sequence[Point]] = field(default_factory=dict)
    position: Sequence[str] = ()
    centre: Point = ()
    walls: Sequence[tuple[float, float]] = ()
    fixed: Sequence[Point] = ()
    mirror: bool = False
    _: KW_ONLY
    angles: Sequence[str] = ()
    odd: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.directions, Mapping):
            raise EntityError(f"directions must be a dict from action groups to lists, not {self.directions!r}.")
        first = "offset" if len(self.offset) else "position"
        if isinstance(names := getattr(self, first), str) or len(names) not in (2, 3):
            raise EntityError(f"A geometry's offset or position must name 2 or 3 features, not {names!r}.")
        size = len(names)
        walls = _points("walls", self.walls, 2)
        if (len(walls) or len(self.centre)) and not len(self.position):
            raise EntityError("walls and centre are given in terms of position, so position must be named too.")
        if walls and (len(walls) != size or any(low >= high for low, high in walls)):
            raise EntityError(f"walls must be {size} pairs (least, greatest), one for each axis, not {self.walls!r}.")
        if len(self.angles) and size != 2:
            raise EntityError("angles are directions in a plane. In three dimensions, give a direction as a vector.")
        middle = np.mean(walls, 1) if walls else np.zeros(size if len(self.position) else 0)
        frozen = {
            **{
                name: _names(name, getattr(self, name), size)
                for name in ("offset", "position")
                if len(getattr(self, name))
            },
            "vectors": tuple(_vector(vector, size) for vector in self.vectors),
            "directions": {
                name: _points(f"directions of {name!r}", each, size) for name, each in self.directions.items()
            },
            "centre": _points("centre", [self.centre], size)[0] if len(self.centre) else tuple(middle.tolist()),
            "walls": walls,
            "fixed": _points("fixed", self.fixed, size),
            "angles": _listed("angles", self.angles),
            "odd": _listed("odd", self.odd),
        }
        vars(self).update({"offset": (), "position": ()} | frozen)
        if repeated := [name for name, count in Counter(self.features).items() if count > 1]:
            raise EntityError(f"The geometry names the feature {repeated[0]!r} twice.")

    @property
    def dimensions(self) -> int:
        return len(self.offset or self.position)

    @property
    def all_vectors(self) -> list[Vector]:
        """First the one that locates a row."""
        return [vector for vector in (self.offset, self.position, *self.vectors) if vector]

    @property
    def features(self) -> list[str]:
        """All that change when the world is turned or mirrored."""
        return [*(name for vector in self.all_vectors for name in vector), *self.angles, *self.odd]

    @property
    def reach(self) -> float | None:
        """From the centre to the farthest wall."""
        return float(np.abs(np.array(self.walls).T - self.centre).max()) if self.walls else None

    def among(self, features: Sequence[str]) -> list[Vector]:
        """The vectors that a row with these features has."""
        return [vector for vector in self.all_vectors if set(vector) <= set(features)]

    def components(self, vector: Vector) -> Mapping[str, Point]:
        """The direction that each of its features measures."""
        return (
            vector if isinstance(vector, Mapping) else dict(zip(vector, np.eye(self.dimensions).tolist(), strict=True))
        )

    def normalized(self) -> "Geometry":
        """As it is after a normaliser, which puts the centre at the origin and the farthest wall at 1."""
        walls = ((np.array(self.walls).T - self.centre).T / self.reach).tolist() if self.walls else ()
        return replace(self, centre=(0,) * len(self.centre), walls=walls)

    def check_fit(self, rows: Mapping[str, Sequence[str]], invariant: Mapping[str, int] | None) -> None:
        """Refuse what doesn't fit the features of own and each group, or the sizes of the invariant action groups."""
        refuse_unknown("feature in the geometry:", self.features, [name for names in rows.values() for name in names])
        for key, names in rows.items():
            for vector in self.all_vectors:
                if 0 < len(lacking := [name for name in vector if name not in names]) < len(vector):
                    raise EntityError(f"{key!r} has a part of the vector {tuple(vector)}, but lacks {lacking[0]!r}.")
        if invariant is None:
            return
        refuse_unknown("invariant action group in the geometry:", self.directions, invariant)
        for name, directions in self.directions.items():
            if len(directions) != invariant[name]:
                raise EntityError(f"Action {name!r} has size {invariant[name]} but {len(directions)} directions.")

    def describe(self) -> Iterator[str]:
        """A line for each part."""
        for part in ("offset", "position", "centre", "walls", "fixed", "angles", "odd"):
            if value := getattr(self, part):
                yield f"{part}: {', '.join(map(str, value))}"
        if self.mirror:
            yield "mirror: the game is the same in one"
        for vector in self.vectors:
            terms = [f"{name} {vector[name]}" for name in vector] if isinstance(vector, Mapping) else vector
            yield f"vector: {', '.join(terms)}"
        for name, directions in self.directions.items():
            yield f"directions of {name}: {', '.join(str(tuple(round(x, 2) for x in each)) for each in directions)}"


def _listed(what: str, names: Any) -> tuple[str, ...]:
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise EntityError(f"{what} must be a list of features' names, not {names!r}.")
    return tuple(names)


def _names(what: str, names: Any, size: int) -> tuple[str, ...]:
    if isinstance(names, str) or len(names) != size or not all(isinstance(name, str) for name in names):
        raise EntityError(f"In {size} dimensions, {what} must be {size} features' names, not {names!r}.")
    return tuple(names)


def _vector(vector: Any, size: int) -> Vector:
    if isinstance(vector, Mapping):
        return dict(zip(vector, _points("a vector's directions", list(vector.values()), size), strict=True))
    return _names("each of the vectors", vector, size)


def _points(what: str, points: Any, size: int) -> tuple[tuple[float, ...], ...]:
    try:
        array = np.array(points, float).reshape(len(points), size)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if not np.isfinite(array).all() or (len(points) and np.ndim(points) != 2):
        raise EntityError(f"The {what} must be lists of {size} finite numbers, not {points!r}.")
    return tuple(map(tuple, (array + 0.0).tolist()))

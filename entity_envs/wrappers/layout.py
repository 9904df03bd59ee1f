"""The declared layout of a flat observation vector."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np

from entity_envs.arrays import like, module_of
from entity_envs.errors import EntityError, refuse_unknown, unknown_name
from entity_envs.spaces import Arrays, EntitySpace
from entity_envs.spec import EntitySpec, checked_count, checked_names, mask_key
from entity_envs.wrappers.grid import Grid

_UNSET = -1


@dataclass(frozen=True)
class Block:
    """A stretch of a flat vector.

    :param key: "own", a group or a link, a mask such as "enemies_mask", or "action_mask"
    :param features: the features that it holds, in order (default: all). For a group it holds them
        for the first row, then for the second, and so on.
    """

    key: str
    features: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.features is not None:
            checked_names(f"The features of block {self.key!r}", self.features)

    def place(self, spec: EntitySpec, positions: Arrays, start: int) -> int:
        """Note in `positions` where its numbers lie, and give their count.

        :meta private:
        """
        if self.key not in positions:
            raise unknown_name("layout key", self.key, positions)
        columns: Any = slice(None)
        if self.features is not None:
            known = spec.features.get(self.key, ())
            refuse_unknown(f"feature of {self.key!r}", self.features, known)
            columns = [known.index(feature) for feature in self.features]
        part = positions[self.key][..., columns]
        if (part != _UNSET).any():
            raise EntityError(f"The layout gives a feature of {self.key!r} twice.")
        positions[self.key][..., columns] = np.arange(start, start + part.size).reshape(part.shape)
        return part.size


@dataclass(frozen=True)
class Skip:
    """A stretch of `size` numbers to ignore."""

    size: int

    def __post_init__(self) -> None:
        checked_count("The size of a Skip", self.size, 0)

    def place(self, spec: EntitySpec, positions: Arrays, start: int) -> int:
        """:meta private:"""
        return self.size


@dataclass(frozen=True)
class Table:
    """A table whose first row is the agent, and whose other rows are a group's. Its columns are their features.

    :param key: the group. It has as many features as `own`, whose names may differ.
    :param presence: a further column, counted from 0, that is 0 in an empty row
    """

    key: str
    presence: int | None = None

    def place(self, spec: EntitySpec, positions: Arrays, start: int) -> int:
        """:meta private:"""
        refuse_unknown("group of a Table:", [self.key], spec.groups)
        group = spec.groups[self.key]
        if len(spec.own) != group.width or (positions["own"] != _UNSET).any():
            raise EntityError(f"A Table's first row is all of own, so own needs {group.width} features, like its rows.")
        shape = 1 + group.slots, group.width + (self.presence is not None)
        cells = start + np.arange(math.prod(shape)).reshape(shape)
        if self.presence is not None:
            positions[mask_key(self.key)][:] = cells[1:, checked_count("presence", self.presence, 0, group.width)]
            cells = np.delete(cells, self.presence, 1)
        positions["own"][:], positions[self.key][:] = cells[0], cells[1:]
        return math.prod(shape)


@dataclass(frozen=True)
class Layout:
    """The blocks of a flat vector, in order. One entity's features may lie in several blocks.

    :param hide_zero_rows: groups in which a row of zeros means that no entity is visible
    :param hide_rows: the same for another filler, as in {"foods": [-1, -1, 0]} or {"ships": np.nan}
    :param offsets: for a game that gives each row's position. {"dx": "x"} takes the agent's own x from every row's dx.
    """

    blocks: Sequence[Block | Skip | Table | Grid]
    hide_zero_rows: Sequence[str] = ()
    _: KW_ONLY
    hide_rows: Mapping[str, float | Sequence[float]] = field(default_factory=dict)
    offsets: Mapping[str, str] = field(default_factory=dict)

    def reader(self, spec: EntitySpec) -> Callable[[Any], Arrays]:
        """The function from a flat vector to its entities."""
        gather = Gatherer(self, spec)
        return lambda raw: gather(np.ravel(vector_in(raw)))

    def completed(self, spec: EntitySpec) -> EntitySpec:
        """The spec with what the layout shows: a Grid lists its rows nearest first, and so do games with a Table.

        :meta private:
        """
        moving = {block.key for block in self.blocks if isinstance(block, Table)}
        moving |= self.groups_in_grids()
        groups = {name: replace(group, stable=False) for name, group in spec.groups.items() if name in moving}
        return replace(spec, groups={**spec.groups, **groups})

    def groups_in_grids(self) -> set[str]:
        """:meta private:"""
        return {name for block in self.blocks if isinstance(block, Grid) for name in block.groups}


def vector_in(raw: Any) -> Any:
    """Games with masks give {"observation": ..., "action_mask": ...}."""
    if isinstance(raw, Mapping) and "observation" not in raw:
        raise EntityError(f"a layout reads a vector, but got a dict with keys {list(raw)}")
    return raw["observation"] if isinstance(raw, Mapping) else raw


class Gatherer:
    """Reads vectors [..., size] by a layout, as NumPy's arrays or torch's tensors.

    :ivar positions: for each key, where in the vector each of its numbers lies. A grid's groups have none.
    """

    def __init__(self, layout: Layout, spec: EntitySpec) -> None:
        blank = EntitySpace(spec).zeros()
        keys = [*spec.features, *map(mask_key, spec.sets)]
        positions: Arrays = {key: np.full(blank[key].shape, _UNSET) for key in keys}
        positions["action_mask"] = np.full(sum(span.stop - span.start for span in spec.choice_slices), _UNSET)
        self.size = 0
        self._grids = []
        for block in layout.blocks:
            if not isinstance(block, Block | Skip | Table | Grid):
                raise EntityError(f"A layout is made of Block and Skip, or Table and Grid, not {block!r}.")
            if isinstance(block, Grid):
                self._grids.append(block.reader(spec, self.size))
            self.size += block.place(spec, positions, self.size)
        for key in spec.features.keys() & positions.keys():
            for column, feature in enumerate(spec.features[key]):
                if (positions[key][..., column] == _UNSET).any():
                    raise EntityError(f"No block of the layout holds feature {feature!r} of {key!r}.")
        self.positions = {key: at for key, at in positions.items() if key in spec.features or (at != _UNSET).any()}
        self._presences = [mask_key(b.key) for b in layout.blocks if isinstance(b, Table) and b.presence is not None]
        fillers = _fillers(layout, spec)
        self._filled_with_nan = {name for name, filler in fillers.items() if np.isnan(filler).any()}
        self._constants = self.positions, fillers, _origins(layout, spec)
        self._on_device: dict[Any, list[Arrays]] = {}

    def checked(self, vectors: Any) -> Any:
        if vectors.shape[-1] != self.size:
            raise EntityError(f"the layout covers {self.size} numbers, but the observation has {vectors.shape[-1]}")
        return vectors

    def __call__(self, vectors: Any) -> Arrays:
        arrays = module_of(self.checked(vectors))
        positions, fillers, origins = self._constants_beside(vectors)
        entities = {key: vectors[..., at] for key, at in positions.items()}
        for key in self._presences:
            entities[key] = entities[key] != 0
        for read_grid in self._grids:
            entities |= read_grid(vectors)
        for name, filler in fillers.items():
            rows = arrays.asarray(entities[name], dtype=arrays.float32)
            differs = rows != filler
            if name in self._filled_with_nan:
                differs &= ~(arrays.isnan(rows) & arrays.isnan(filler))
            visible = differs.any(-1)
            if mask_key(name) in entities:
                visible = visible * entities[mask_key(name)]
            entities[mask_key(name)] = visible
        for name, at in origins.items():
            own = _signed(entities["own"])[..., None, at]
            entities[name] = _signed(entities[name]) - arrays.where(at == _UNSET, 0, own)
        return entities

    def _constants_beside(self, vectors: Any) -> list[Arrays]:
        """As arrays of the same kind, on the same device."""
        place = type(vectors), vectors.device
        if place not in self._on_device:
            self._on_device[place] = []
            for table in self._constants:
                self._on_device[place].append({key: like(array, vectors) for key, array in table.items()})
        return self._on_device[place]


def _signed(numbers: Any) -> Any:
    """In a type that can hold their differences. Rounding to float32 first would lose a small offset far from 0."""
    arrays = module_of(numbers)
    if numbers.dtype in (arrays.float32, arrays.float64):
        return numbers
    is_wide = numbers.dtype in (arrays.int32, arrays.int64, arrays.uint32, arrays.uint64)
    return arrays.asarray(numbers, dtype=arrays.int64 if is_wide else arrays.float32)


def _fillers(layout: Layout, spec: EntitySpec) -> Arrays:
    refuse_unknown("group in hide_zero_rows", layout.hide_zero_rows, spec.groups)
    refuse_unknown("group in hide_rows", layout.hide_rows, spec.groups)
    given = {**dict.fromkeys(layout.hide_zero_rows, 0), **layout.hide_rows}
    fillers = {name: np.array(row, np.float32) for name, row in given.items()}
    for name, row in fillers.items():
        if row.shape not in ((), (spec.groups[name].width,)):
            raise EntityError(
                f"A hidden row of {name!r} is one number or {spec.groups[name].width}, not {row.tolist()}."
            )
    return fillers


def _origins(layout: Layout, spec: EntitySpec) -> Arrays:
    """For each group that has offsets, the own feature to take from each of its features."""
    refuse_unknown("own feature in offsets:", layout.offsets.values(), spec.own)
    refuse_unknown(
        "row feature in offsets:", layout.offsets, [f for group in spec.groups.values() for f in group.features]
    )
    at = {feature: spec.own.index(own) for feature, own in layout.offsets.items()}
    groups = {name: group.features for name, group in spec.groups.items() if at.keys() & set(group.features)}
    return {name: np.array([at.get(feature, _UNSET) for feature in features]) for name, features in groups.items()}

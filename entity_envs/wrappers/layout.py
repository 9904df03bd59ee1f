"""The declared layout of a flat observation vector."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from entity_envs.errors import EntityError, refuse_unknown, unknown_name
from entity_envs.spaces import Arrays, EntitySpace
from entity_envs.spec import EntitySpec, checked_count, checked_names, mask_key

_UNSET = -1


@dataclass(frozen=True)
class Block:
    """A stretch of a flat vector.

    :param key: "own", a group, a group's mask such as "enemies_mask", or "action_mask"
    :param features: the features that it holds, in order (default: all). For a group it holds them
        for the first row, then for the second, and so on.
    """

    key: str
    features: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.features is not None:
            checked_names(f"The features of block {self.key!r}", self.features)


@dataclass(frozen=True)
class Skip:
    """A stretch of `size` numbers to ignore."""

    size: int

    def __post_init__(self) -> None:
        checked_count("The size of a Skip", self.size, 0)


@dataclass(frozen=True)
class Layout:
    """The blocks of a flat vector, in order. One entity's features may lie in several blocks.

    :param hide_zero_rows: groups in which a row of zeros means that no entity is visible
    """

    blocks: Sequence[Block | Skip]
    hide_zero_rows: Sequence[str] = ()

    def reader(self, spec: EntitySpec) -> Callable[[Any], Arrays]:
        """The function from a flat vector to its entities."""
        refuse_unknown("group in hide_zero_rows", self.hide_zero_rows, spec.groups)
        positions, size = self._positions(spec)

        def read(raw: Any) -> Arrays:
            # PettingZoo games with masks give {"observation": ..., "action_mask": ...}.
            if isinstance(raw, Mapping) and "observation" not in raw:
                raise EntityError(f"a layout reads a vector, but got a dict with keys {list(raw)}")
            vector = np.ravel(raw["observation"] if isinstance(raw, Mapping) else raw)
            if vector.size != size:
                raise EntityError(f"the layout covers {size} numbers, but the observation has {vector.size}")
            entities = {key: vector[index] for key, index in positions.items()}
            for name in self.hide_zero_rows:
                visible = entities.get(mask_key(name), 1) * entities[name].any(-1)
                entities[mask_key(name)] = np.asarray(visible)
            return entities

        return read

    def _positions(self, spec: EntitySpec) -> tuple[Arrays, int]:
        """For each key, where in the vector each of its numbers lies; and the vector's length."""
        names = {"own": spec.own, **{name: group.features for name, group in spec.groups.items()}}
        blank = EntitySpace(spec, discrete=True).zeros()
        keys = [*names, *map(mask_key, spec.groups), "action_mask"]
        positions: Arrays = {key: np.full(blank[key].shape, _UNSET) for key in keys}
        start = 0
        for block in self.blocks:
            if isinstance(block, Skip):
                start += block.size
                continue
            if not isinstance(block, Block):
                raise EntityError(f"A layout is made of Block and Skip, not {block!r}.")
            if block.key not in positions:
                raise unknown_name("layout key", block.key, positions)
            columns: Any = slice(None)
            if block.features is not None:
                known = names.get(block.key, ())
                refuse_unknown(f"feature of {block.key!r}", block.features, known)
                columns = [known.index(feature) for feature in block.features]
            part = positions[block.key][..., columns]
            if (part != _UNSET).any():
                raise EntityError(f"The layout gives a feature of {block.key!r} twice.")
            positions[block.key][..., columns] = np.arange(start, start + part.size).reshape(part.shape)
            start += part.size
        for key, features in names.items():
            for column, feature in enumerate(features):
                if (positions[key][..., column] == _UNSET).any():
                    raise EntityError(f"No block of the layout holds feature {feature!r} of {key!r}.")
        declared = {*names, *(block.key for block in self.blocks if isinstance(block, Block))}
        return {key: index for key, index in positions.items() if key in declared}, start

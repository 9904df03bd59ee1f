"""The occupied cells of a grid, as entities with offsets."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from entity_envs.arrays import like, module_of
from entity_envs.errors import EntityError, refuse_unknown
from entity_envs.spaces import Arrays
from entity_envs.spec import EntitySpec, checked_count, mask_key

MAX_VALUES = 10_000_000


@dataclass(frozen=True)
class Grid:
    """A view of cells with the agent in the middle. Each occupied cell is a row, and the nearest fill the slots.

    A row's first two features are its offset in cells: along the grid's columns (dx), and down its rows (dy).

    :param shape: rows, columns and channels; or with `channels_first`, channels, rows and columns
    :param groups: for each, the channel that isn't 0 where it has an entity, then those of its other features
    :param own: channels whose middle cell gives the first features of own. In a group that reads any of them,
        that cell is the agent, and is left out.
    """

    shape: tuple[int, int, int]
    groups: Mapping[str, Sequence[int]]
    own: Sequence[int] = ()
    channels_first: bool = False

    def place(self, spec: EntitySpec, positions: Arrays, start: int) -> int:
        """Its groups lie in no fixed place.

        :meta private:
        """
        for name in self.groups:
            del positions[name], positions[mask_key(name)]
        if (positions["own"][: len(self.own)] >= 0).any():
            raise EntityError("A Grid gives the first features of own, and the layout gives one of them twice.")
        positions["own"][: len(self.own)] = self._nearest_first(start)[0][0, list(self.own)]
        return math.prod(self.shape)

    def reader(self, spec: EntitySpec, start: int) -> Callable[[Any], Arrays]:
        """From vectors [..., size], in which it begins at `start`, to its groups and their masks.

        :meta private:
        """
        self._check(spec)
        cells, offsets = self._nearest_first(start)
        tables = {}
        for name, channels in self.groups.items():
            first = int(not set(channels).isdisjoint(self.own))
            if spec.groups[name].slots > len(cells) - first:
                raise EntityError(f"{name!r} has more slots than the grid has cells for it ({len(cells) - first}).")
            tables[name] = cells[first:, list(channels)], offsets[first:]

        def read(vectors: Any) -> Arrays:
            arrays, flat, entities = module_of(vectors), vectors.reshape(-1, vectors.shape[-1]), {}
            each = like(np.arange(len(flat))[:, None, None], flat)
            for name, table in tables.items():
                at, offsets = (like(constant, flat) for constant in table)
                empty = arrays.asarray(flat[:, at[:, 0]] == 0, dtype=arrays.int8)
                kept = arrays.argsort(empty, stable=True)[:, : spec.groups[name].slots]
                values = arrays.asarray(flat[each, at[kept]], dtype=arrays.float32)
                seen = values[..., 0] != 0
                rows = arrays.concatenate([offsets[kept], values[..., 1:]], -1) * seen[..., None]
                for key, array in ((name, rows), (mask_key(name), seen)):
                    entities[key] = array.reshape(*vectors.shape[:-1], *array.shape[1:])
            return entities

        return read

    def _nearest_first(self, start: int) -> tuple[np.ndarray, np.ndarray]:
        """Where each cell's numbers lie, [cells, channels], and its offset, [cells, 2]."""
        at = start + np.arange(math.prod(self.shape)).reshape(self.shape)
        at = np.moveaxis(at, 0, -1) if self.channels_first else at
        offsets = (np.indices(at.shape[:2]).reshape(2, -1).T - np.array(at.shape[:2]) // 2)[:, ::-1]
        order = np.square(offsets).sum(1).argsort(stable=True)
        return at.reshape(-1, at.shape[-1])[order], offsets[order].astype(np.float32)

    def _check(self, spec: EntitySpec) -> None:
        refuse_unknown("group of a Grid:", self.groups, spec.groups)
        for length in self.shape:
            checked_count("A Grid's side", length, 1)
        checked_count("A Grid's number of values", math.prod(self.shape), 1, MAX_VALUES)
        *sides, n_channels = np.roll(self.shape, -self.channels_first).tolist()
        if len(sides) != 2 or not all(side % 2 for side in sides):
            raise EntityError(
                f"A Grid has the agent in its middle, so it needs two odd sides and channels: {self.shape}."
            )
        for channel in (*self.own, *(channel for channels in self.groups.values() for channel in channels)):
            checked_count("A Grid's channel", channel, 0, n_channels - 1)
        if len(self.own) > len(spec.own):
            raise EntityError(f"The Grid gives {len(self.own)} own features, but the spec names {list(spec.own)}.")
        for name, channels in self.groups.items():
            if not channels or spec.groups[name].width != len(channels) + 1:
                raise EntityError(
                    f"The Grid gives {name!r} an offset and a feature for each channel after the first of {channels}, "
                    f"but the spec names {list(spec.groups[name].features)}."
                )

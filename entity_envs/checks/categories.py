"""Whether a feature that is read as a size holds a kind."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from entity_envs.spaces import Arrays
from entity_envs.spec import EntitySpec
from entity_envs.vector.moments import visible_rows

_NAMES_A_KIND = re.compile(r"(^|[^a-z])(kind|type|id|class|category|colou?r|suit|species|label)s?$", re.IGNORECASE)
_LEAST_KINDS = 3
"""Two are a flag, which is read rightly as it is."""
_LEAST_SHARED_KINDS = 5


class CategoryCheck:
    """A suspect holds only whole numbers from 0 up.

    Its name says that it is a kind, or else `own` and a group share it and it jumps about, as no count or place does.
    """

    def __init__(self, spec: EntitySpec) -> None:
        self._spec = spec
        declared = {*spec.kinds, *(spec.geometry.features if spec.geometry else ())}
        self._suspects = {name for names in spec.features.values() for name in names} - declared
        self._values: dict[str, set[int]] = defaultdict(set)
        self._changes: dict[str, list[float]] = defaultdict(list)

    def record(self, before: Arrays, after: Arrays) -> None:
        """Take note of a step. Arrays are [agents, ...]."""
        for key, names in self._spec.features.items():
            rows = after[key][visible_rows(after, key)]
            for name in self._suspects.intersection(names):
                values = rows[:, names.index(name)]
                if (values == values.clip(0).round()).all():
                    self._values[name].update(map(int, np.unique(values)))
                else:
                    self._suspects.remove(name)
        stays = visible_rows(before, "own") & visible_rows(after, "own")
        for name, changes in zip(self._spec.own, (after["own"] - before["own"])[stays].T, strict=True):
            if name in self._suspects:
                self._changes[name] += changes[changes != 0].tolist()

    def doubts(self) -> Iterator[str]:
        for name in sorted(self._suspects):
            values = self._values[name]
            if len(values) >= _LEAST_KINDS and (_NAMES_A_KIND.search(name) or self._is_matched(name)):
                yield (
                    f"{name!r} holds only whole numbers from {min(values)} to {max(values)}. A network reads that as a "
                    f"size. If it names a kind, declare it as Category({name!r}, {max(values) + 1})."
                )

    def _is_matched(self, name: str) -> bool:
        values, changes = self._values[name], self._changes[name]
        in_a_group = any(name in group.features for group in self._spec.groups.values())
        all_from_zero = values == set(range(len(values))) and len(values) >= _LEAST_SHARED_KINDS
        return in_a_group and all_from_zero and bool(changes) and np.median(np.abs(changes)) > 1

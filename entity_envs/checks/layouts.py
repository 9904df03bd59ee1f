"""Whether a layout puts a group where the observation's rows are unlike, while like rows lie elsewhere."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from entity_envs.discovery.evidence import MAX_SIZE, Evidence
from entity_envs.discovery.likeness import Likeness
from entity_envs.discovery.play import Steps, numbers_in
from entity_envs.spec import EntitySpec
from entity_envs.wrappers.agents import Agent
from entity_envs.wrappers.layout import Block, Gatherer, Layout

_LEAST_STEPS = 100
"""Of all agents that share a layout."""


class LayoutCheck:
    """Keeps the raw observations of the named agents that have a layout, and weighs them as `discover` does."""

    def __init__(self, names: Sequence[Any], agents: Mapping[Any, Agent]) -> None:
        self._watched = {}
        for index, name in enumerate(names):
            if name in agents and agents[name].translator.layout and agents[name].translator.spec.groups:
                self._watched[index] = agents[name]
        self._seen: dict[int, np.ndarray] = {}
        self._tracks: dict[tuple[int, int], list[Any]] = defaultdict(list)
        self._episode = 0

    def start(self) -> None:
        """Take note of a reset."""
        self._episode, self._seen = self._episode + 1, self._look()

    def record(self, amounts: np.ndarray, legal: np.ndarray) -> None:
        """Take note of a step. Both arrays are [agents, actions]."""
        before, self._seen = self._seen, self._look()
        for index in before.keys() & self._seen.keys():
            self._tracks[self._episode, index].append((before[index], self._seen[index], amounts[index], legal[index]))

    def doubts(self) -> Iterator[str]:
        alike: dict[tuple[str, EntitySpec], list[int]] = defaultdict(list)
        for index, agent in self._watched.items():
            alike[repr(agent.translator.layout), agent.translator.spec].append(index)
        for (_, spec), indices in alike.items():
            tracks = [track for (_, index), track in sorted(self._tracks.items()) if index in indices]
            if sum(map(len, tracks)) >= _LEAST_STEPS and (layout := self._watched[indices[0]].translator.layout):
                yield from _misplaced(layout, spec, Steps.of(tracks))

    def _look(self) -> dict[int, np.ndarray]:
        seen = {}
        for index, agent in self._watched.items():
            if agent.last_raw is not None:
                numbers = numbers_in(agent.last_raw).ravel()
                if numbers.size <= MAX_SIZE:
                    seen[index] = np.nan_to_num(numbers, posinf=0, neginf=0)
            agent.last_raw = None  # An agent out of play gets no new one.
        return seen


def _misplaced(layout: Layout, spec: EntitySpec, steps: Steps) -> Iterator[str]:
    """A group may rightly hold unlike rows. It is suspect only if just as many like rows lie where no group does."""
    likeness, positions = Likeness(Evidence(steps, discrete=False)), Gatherer(layout, spec).positions
    seen, groups = likeness.evidence, [positions[name] for name in spec.groups if name in positions]
    for block in layout.blocks:
        if not isinstance(block, Block) or block.key not in spec.groups:
            continue
        names = spec.features[block.key]
        at = positions[block.key][:, [names.index(name) for name in block.features or names]]
        if not (likeness.clash[at[:-1], at[1:]] | seen.vanish_together[at[:-1], at[1:]]).any():
            continue
        for start in sorted(range(seen.size - at.size + 1), key=lambda start: abs(start - at.min())):
            there = at - at.min() + start
            neighbours = [(there[0] - at.shape[1], there[0]), (there[-1], there[-1] + at.shape[1])]
            if (
                all(map(likeness.plainly_alike, there[:-1], there[1:]))
                and not any(likeness.plainly_alike(a, b) for a, b in neighbours if a[0] >= 0 and b[-1] < seen.size)
                and not any(np.isin(there, group).all() for group in groups)
            ):
                yield (
                    f"The layout may have swapped or shifted blocks. It puts the {len(at)} rows of {block.key!r} at "
                    f"{at.min()}-{at.max()}, where they are unlike, but the rows at {start}-{there.max()} are alike. "
                    "entity_envs.discover proposes a layout."
                )
                break

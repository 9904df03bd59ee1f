"""Which bodies each agent sees, and the rows that they fill."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from entity_envs.compiling import compiled
from entity_envs.particles.bodies import Bodies
from entity_envs.spaces import Arrays
from entity_envs.spec import EntitySpec, mask_key

_NOBODY = -1


@dataclass(frozen=True)
class Pool:
    """Adjacent groups of bodies, of which an agent sees the `cap` nearest within `radius`.

    :param compact: whether rows are nearest first, or every body keeps its slot
    """

    groups: Mapping[str, slice]
    cap: int | None = None
    radius: float | None = None
    compact: bool = True

    def observe(self, motion: np.ndarray, team: Bodies, spec: EntitySpec) -> Arrays:
        """Each group's rows [worlds, agents, slots, features], and its mask."""
        seen = self._seen(motion, team)
        obs = {}
        for name, bodies in self.groups.items():
            group = spec.groups[name]
            rows = obs[name] = np.zeros((len(motion), team.count, group.slots, group.width), np.float32)
            mask = obs[mask_key(name)] = np.zeros(rows.shape[:-1], np.int8)
            _fill_rows(motion, team.first, seen, bodies.start, bodies.stop, self.compact, rows, mask)
        return obs

    def _seen(self, motion: np.ndarray, team: Bodies) -> np.ndarray:
        """Indices of bodies, [worlds, agents, k]; or [1, 1, k] if everyone sees the whole pool."""
        start = min(bodies.start for bodies in self.groups.values())
        stop = max(bodies.stop for bodies in self.groups.values())
        if start == stop or (self.cap is None and self.radius is None):
            return np.arange(start, stop, dtype=np.int32)[None, None]
        most = min(self.cap or stop, stop - start)
        seen = np.full((len(motion), team.count, most), _NOBODY, np.int32)
        _find_nearest(motion, team.first, start, stop, float(self.radius or math.inf), seen, np.empty(most))
        return seen


@compiled
def _find_nearest(
    motion: np.ndarray, first: int, start: int, stop: int, radius: float, seen: np.ndarray, kept: np.ndarray
) -> None:
    """An insertion sort that keeps the k nearest. `kept` [k] is room for their squared distances."""
    n_worlds, n_agents, most = seen.shape
    for world in range(n_worlds):
        for agent in range(n_agents):
            me = first + agent
            x, y = motion[world, me, 0], motion[world, me, 1]
            count = 0
            for body in range(start, stop):
                squared = (motion[world, body, 0] - x) ** 2 + (motion[world, body, 1] - y) ** 2
                if (count == most and squared >= kept[most - 1]) or squared > radius**2 or body == me:
                    continue
                count = min(count + 1, most)
                place = count - 1
                while place > 0 and kept[place - 1] > squared:
                    kept[place], seen[world, agent, place] = kept[place - 1], seen[world, agent, place - 1]
                    place -= 1
                kept[place], seen[world, agent, place] = squared, body


@compiled
def _fill_rows(
    motion: np.ndarray,
    first: int,
    seen: np.ndarray,
    start: int,
    stop: int,
    compact: bool,
    rows: np.ndarray,
    mask: np.ndarray,
) -> None:
    """A row is a body's offset and, if there is room, its velocity."""
    n_worlds, n_agents, _, width = rows.shape
    for world in range(n_worlds):
        for agent in range(n_agents):
            me = first + agent
            x, y = motion[world, me, 0], motion[world, me, 1]
            seen_world, seen_agent = min(world, seen.shape[0] - 1), min(agent, seen.shape[1] - 1)
            count = 0
            for rank in range(seen.shape[2]):
                body = seen[seen_world, seen_agent, rank]
                if body < start or body >= stop or body == me:
                    continue
                # An agent has no slot for itself.
                slot = count if compact else body - start - (start <= me < body)
                count += 1
                mask[world, agent, slot] = 1
                rows[world, agent, slot, 0] = motion[world, body, 0] - x
                rows[world, agent, slot, 1] = motion[world, body, 1] - y
                if width > 2:
                    rows[world, agent, slot, 2] = motion[world, body, 2]
                    rows[world, agent, slot, 3] = motion[world, body, 3]

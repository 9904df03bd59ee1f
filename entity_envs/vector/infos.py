"""A step's infos by world, made only when read: a dict for each agent costs more than a fast simulator's step."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from entity_envs.arrays import copied, on_host

Infos = Mapping[int, list[dict[str, Any]]]


class BatchInfos(Infos):
    """Of a batched game.

    :param by_agent: for each agent, a dict of arrays [worlds, ...]. They are copied, on their device.
    :param won: for each world that has ended, whether each agent has won
    """

    def __init__(self, by_agent: Sequence[Mapping[str, Any]], won: Mapping[int, list[bool]], n_worlds: int) -> None:
        self._by_agent = [_mapped(copied, info) for info in by_agent]
        self._won = won
        self._worlds = range(n_worlds) if any(by_agent) else won.keys()
        self._is_on_host = False

    def __getitem__(self, world: int) -> list[dict[str, Any]]:
        if world not in self._worlds:
            raise KeyError(world)
        infos = [_mapped(lambda array: array[world], info) for info in self._on_host()]
        for info, won in zip(infos, self._won.get(world, ()), strict=False):
            info["won"] = won
        return infos

    def __iter__(self) -> Iterator[int]:
        return iter(self._worlds)

    def __len__(self) -> int:
        return len(self._worlds)

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchInfos, (self._on_host(), self._won, len(self))

    def _on_host(self) -> list[dict[str, Any]]:
        if not self._is_on_host:
            self._by_agent = [_mapped(on_host, info) for info in self._by_agent]
            self._is_on_host = True
        return self._by_agent


class JoinedInfos(Infos):
    """Of several batches, each of which holds a share of the worlds. The shares follow one another."""

    def __init__(self, parts: Sequence[Infos], shares: Sequence[np.ndarray]) -> None:
        self._parts = [(int(share[0]), part) for share, part in zip(shares, parts, strict=True)]

    def __getitem__(self, world: int) -> list[dict[str, Any]]:
        for first, part in reversed(self._parts):
            if first <= world:
                return part[world - first]
        raise KeyError(world)

    def __iter__(self) -> Iterator[int]:
        for first, part in self._parts:
            yield from (first + world for world in part)

    def __len__(self) -> int:
        return sum(len(part) for _, part in self._parts)


def _mapped(function: Callable[[Any], Any], info: Mapping[str, Any]) -> dict[str, Any]:
    """Applied to each array. Anything else, such as a plain number, holds for all worlds."""
    mapped = dict(info)
    for key, value in info.items():
        if isinstance(value, Mapping):
            mapped[key] = _mapped(function, value)
        elif getattr(value, "ndim", 0):
            mapped[key] = function(value)
    return mapped

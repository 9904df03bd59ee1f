"""The variants of a mixture, their names, and the curriculum that goes through them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from entity_envs.errors import EntityError

_FALLOFF = 4.0


class Variant(NamedTuple):
    """:param teams: the first is the one that learns"""

    env: Any
    options: Mapping[str, Any]
    teams: Sequence[str] = ()


def variants_of(env: Any, options: Any, teams: Sequence[str] = (), *, all_sides: bool = False) -> dict[str, Variant]:
    """Lists of environments and of options go together, entry by entry. Each variant is named by what sets it apart."""
    envs, tables = (list(each) if isinstance(each, list | tuple) else [each] for each in (env, options))
    count = max(len(envs), len(tables))
    if not {len(envs), len(tables)} <= {1, count} or not count:
        raise EntityError(
            f"A mixture has {len(envs)} environments and {len(tables)} sets of options. Give one, or as many."
        )
    if wrong := [table for table in tables if table is not None and not isinstance(table, Mapping)]:
        raise EntityError(f"An environment's options are a dict, not {wrong[0]!r}.")
    envs, tables = envs * (count // len(envs)), [dict(table or {}) for table in tables * (count // len(tables))]
    keys = dict.fromkeys(key for table in tables for key in table)
    varied = [key for key in keys if len({repr(table.get(key, ...)) for table in tables}) > 1]
    variants: dict[str, Variant] = {}
    for each, table in zip(envs, tables, strict=True):
        words = [getattr(each, "__name__", str(each))] * any(other != each for other in envs)
        words += [f"{key}={table[key]}" for key in varied if key in table]
        for side in range(len(teams) if all_sides else 1):
            name = " ".join([*words, *[f"as {team}" for team in teams[side : side + 1] if all_sides]]) or "default"
            while name in variants:  # A variant that is repeated gets more of the worlds.
                name += "'"
            variants[name] = Variant(each, table, [*teams[side:], *teams[:side]])
    return variants


def first_to_last(count: int, progress: float) -> list[float]:
    """The weight moves from the first variant to the last. Each step away from it has a quarter, so none is dropped."""
    return [_FALLOFF ** -abs(index - progress * (count - 1)) for index in range(count)]

"""The checks that every part of a spec makes of its names and counts."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

from entity_envs.errors import EntityError


def mask_key(group: str) -> str:
    """The observation key that says which rows of a group, or which pairs of a link, are visible."""
    return f"{group}_mask"


def checked_names(what: str, names: Iterable[str]) -> tuple[str, ...]:
    """Refuse anything but distinct strings."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise EntityError(f"{what} must be a list of names, not {names!r}.")
    names = tuple(names)
    seen = set()
    for name in names:
        if not isinstance(name, str) or not name:
            raise EntityError(f"{what} must be names, but one is {name!r}.")
        if name in seen:
            raise EntityError(f"{what} repeat {name!r}.")
        seen.add(name)
    return names


def checked_count(what: str, value: Any, least: int, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise EntityError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and int(value) > most:
        raise EntityError(f"{what} must be at most {most:,}, not {value}.")
    return int(value)


def freeze(instance: Any, **values: Any) -> None:
    """Give a frozen dataclass its checked values, while it is being made."""
    vars(instance).update(values)

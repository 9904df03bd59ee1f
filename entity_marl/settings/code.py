"""A user's code in a config: "package.module:name", which may carry the object that it names."""

import inspect
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from entity_envs.errors import EntityError
from entity_envs.registry import import_object


class Given(str):
    """The name of an object that was handed to us. It needs no import, and may allow none."""

    target: Any

    def __new__(cls, name: str, target: Any = None) -> Self:
        given = super().__new__(cls, name)
        given.target = target
        return given


def named(code: Any) -> str:
    """A name stays as it is. What a script defines is named after the script, and a list's names get commas."""
    if isinstance(code, str):
        return code
    if isinstance(code, list | tuple):
        names = list(map(named, code))
        return names[0] if len(names) == 1 else Given(",".join(names), names)
    if not callable(code):
        raise EntityError(f"Give a name, or a function or class to call, not a {type(code).__name__}.")
    defined = getattr(code, "func", code)  # A partial.
    if not hasattr(defined, "__qualname__"):  # An object that can be called.
        defined = type(defined)
    module = defined.__module__
    if module == "__main__":
        module = Path(getattr(sys.modules[module], "__file__", module)).stem
    return Given(f"{module}:{defined.__qualname__}", code)


def named_player(player: Any) -> str:
    """A path or a name stays one. A function, a class or an object that plays is named as code is."""
    if isinstance(player, str | Path):
        return player if isinstance(player, str) else str(player)
    return Given(named(player if callable(player) else type(player)), player)


def is_code(name: str) -> bool:
    """Whether it names an object, and no file or folder."""
    return isinstance(name, Given) or (":" in name and not Path(name).exists())


def listed(names: str) -> list[str]:
    """Those that `named` has joined, or that a person has."""
    if isinstance(names, Given):
        return names.target if isinstance(names.target, list) else [names]
    return [name.strip() for name in names.split(",") if name.strip()] or [""]


def load(name: str) -> Any:
    if isinstance(name, Given):
        return name.target
    return import_object(name)


def takes(function: Any, /, *arguments: Any, **keywords: Any) -> bool:
    """Whether it can be called with these."""
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


def keywords_taken(function: Any, names: Iterable[str]) -> set[str]:
    """Those of the names that it takes, which is all of them if it has **kwargs."""
    parameters = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return set(names)
    return set(names) & parameters.keys()

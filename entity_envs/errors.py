"""Errors whose message is meant for the user, and helpers that word them."""

import difflib
import importlib
import inspect
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

# An episode that is longer, and has no stated limit, is taken to be endless.
MAX_EPISODE_STEPS = 30_000


class EntityError(ValueError):
    """A spec, an observation or a setting is wrong. The message names the cause."""


class MissingDependencyError(ImportError):
    """An optional package is absent. The message gives the install command."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> EntityError:
    """Word the error for a mistyped name: the nearest match if there is one, else every choice."""
    by_lower_case = {choice.lower(): choice for choice in known}
    if near := difflib.get_close_matches(str(name).lower(), by_lower_case, n=1):
        return EntityError(f"Unknown {kind} {name!r}. Did you mean {by_lower_case[near[0]]!r}?")
    choices = ", ".join(by_lower_case.values()) or "(there are none)"
    return EntityError(f"Unknown {kind} {name!r}. Choose from: {choices}.")


def no_state() -> EntityError:
    return EntityError("This environment has no entity state: give wrap a state_spec and to_state.")


def endless_episode(steps: int) -> EntityError:
    return EntityError(
        f"No episode ended in {steps:,} steps. Give the game a time limit: wrap it in "
        "gymnasium.wrappers.TimeLimit(env, max_episode_steps=...), or have its step report a truncation."
    )


def match_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Return the spelling in `known` of `name`, whatever its case."""
    by_lower_case = {choice.lower(): choice for choice in known}
    if name.lower() not in by_lower_case:
        raise unknown_name(kind, name, by_lower_case.values())
    return by_lower_case[name.lower()]


def keywords_of(function: Callable[..., Any]) -> list[str]:
    """The names that `function` takes as keyword arguments."""
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]


def refuse_unknown(kind: str, given: Iterable[str], known: Iterable[str]) -> None:
    """Raise for the first name in `given` that isn't in `known`."""
    known = list(known)
    for name in given:
        if name not in known:
            raise unknown_name(kind, name, known)


def require(module: str, install: str) -> ModuleType:
    """Import an optional package, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingDependencyError(f"{module} can't be imported ({error}). Install it: {install}") from error

"""Checking settings against the types of whatever takes them."""

import inspect
from collections.abc import Iterable, Mapping
from itertools import islice
from numbers import Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from entity_envs.errors import EntityError, keywords_of, refuse_unknown
from entity_envs.registry import is_factory_id
from entity_envs.vector import MAX_WORLDS
from entity_marl.settings.code import Given, listed, load
from entity_marl.settings.spelling import Spelled, from_text, is_spelled, parse_value, settled
from entity_marl.settings.toml import as_in_a_file

Settings = TypeVar("Settings")

Pairs = dict[str, Any]
"""A flag of KEY=VALUE pairs, and a table in a TOML file."""

MAX_STEPS = 10**11
MAX_EPISODES = 5_000_000

Count = Annotated[int, Field(ge=1)]
Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
Episodes = Annotated[int, Field(ge=1, le=MAX_EPISODES)]
Seed = Annotated[int | None, Field(ge=0)]

_FREE_TEXT = {"replay_dir", "replay_prefix", "game_version"}
"""The only options of built-in environments whose text may look like a number."""


def with_underscores(table: Mapping[Any, Any], depth: int = 2) -> dict[str, Any]:
    """Names of settings and options may be spelled as flags are. What lies deeper is an option's own value."""
    return {
        key.replace("-", "_") if isinstance(key, str) else key: (
            with_underscores(value, depth - 1) if depth > 1 and isinstance(value, dict) else value
        )
        for key, value in table.items()
    }


def checked(settings_class: type[Settings], data: Mapping[str, Any]) -> Settings:
    """Build a dataclass from values that are checked against its fields' types and ranges.

    The values in its tables stay as spelled, for `typed_options` or `environment_options`.
    """
    refuse_unknown("key", data, keywords_of(settings_class))
    types = get_type_hints(settings_class, include_extras=True)
    return settings_class(**{name: validated(name, value, types[name], finite=False) for name, value in data.items()})


def typed_options(kind: str, given: Mapping[str, Any], parameters: Mapping[str, inspect.Parameter]) -> dict[str, Any]:
    """Every option's value: the given ones, checked against the signature's types, and the other defaults."""
    refuse_unknown(kind, given, parameters)
    options = {name: parameter.default for name, parameter in parameters.items()}
    for name, value in given.items():
        value = settled(name, value, _kinds_taken(parameters[name]))
        if name.endswith("_kwargs") and isinstance(value, dict):
            value = with_underscores(value)
        options[name] = validated(name, value, parameters[name].annotation)
    return options


def validated(name: str, value: Any, annotation: Any, *, finite: bool = True) -> Any:
    """One value as its type."""
    if isinstance(value, Given):
        return value
    if isinstance(value, str) and _kinds(annotation) & {int, float}:
        value = from_text(value)  # A script may write "100k" too.
    if annotation != Pairs:
        value = settled(name, value, _kinds(annotation))
    config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=not finite)
    adapter = TypeAdapter(Any if annotation is inspect.Parameter.empty else annotation, config=config)
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ")
        raise EntityError(f"Wrong value {first['input']!r} for {name}: {reason}.") from error


def environment_options(env: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Options as the environment takes them. Checking them is left to it. It imports a user's factory."""
    env = listed(env)[0]
    if not is_factory_id(env):
        return {
            name: settled(name, value, {str} if name in _FREE_TEXT else {bool, Real})
            for name, value in with_underscores(given, depth=3).items()
        }
    parameters = parameters_of(load(env)) if given else {}
    return {
        name: settled(name, value, _kinds_taken(parameters[name]) if name in parameters else ())
        for name, value in given.items()
    }


def mixed_options(env: str, given: Mapping[str, Any]) -> dict[str, list[Any]]:
    """For each option of the environment, its value in each variant. They may come as text with commas between."""
    mix = {}
    for name, values in given.items():
        if isinstance(values, str | Spelled):
            values = map(parse_value, str(values).strip("[]").split(","))
        values = list(islice(values, MAX_WORLDS + 1)) if isinstance(values, Iterable) else [values]
        if len(values) > MAX_WORLDS:
            raise EntityError(f"A mixture has at most {MAX_WORLDS:,} variants, and {name} has more values.")
        values = map(as_in_a_file, values)
        mix[name] = [environment_options(env, {name: value})[name] if is_spelled(value) else value for value in values]
    if len(counts := {len(values) for values in mix.values()}) > 1 or 0 in counts:
        raise EntityError(f"The options of a mixture go together, so each needs as many values, and some. Got {mix}.")
    return mix


def parameters_of(factory: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(factory, eval_str=True).parameters
    except NameError:  # An annotation names what is imported only for a type checker.
        return inspect.signature(factory).parameters


def _kinds_taken(parameter: inspect.Parameter) -> set[type]:
    """By its annotation, or else by its default."""
    default = parameter.default
    if (kinds := _kinds(parameter.annotation)) or default is None or default is parameter.empty:
        return kinds
    return {int, bool} if type(default) is int and default in (0, 1) else {type(default)}


def _kinds(annotation: Any) -> set[type]:
    """The types that an annotation names, apart from None."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _kinds(arguments[0])
    if origin in (Union, UnionType, Literal):
        return {kind for each in arguments for kind in _kinds(type(each) if origin is Literal else each)}
    kind = origin or annotation
    return {kind} - {NoneType, Any, object, inspect.Parameter.empty} if isinstance(kind, type) else set()

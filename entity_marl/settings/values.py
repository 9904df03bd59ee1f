"""Validating values against the types of whatever takes them: a dataclass, a signature or a game."""

import inspect
from collections.abc import Iterable, Mapping
from itertools import islice
from numbers import Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic import Field

from entity_envs.errors import EntityError, keywords_of, refuse_unknown
from entity_envs.registry import is_factory_id
from entity_envs.validation import as_type
from entity_envs.vector import MAX_WORLDS
from entity_marl.settings.code import Given, listed, load
from entity_marl.settings.spelling import Spelled, from_text, is_spelled, parse_value, settled
from entity_marl.settings.toml import as_in_a_file

Settings = TypeVar("Settings")

Pairs = dict[str, Any]
"""A flag of KEY=VALUE pairs, and a table in a TOML file. Its values stay as spelled until their taker is known."""

MAX_STEPS = 10**11
MAX_EPISODES = 5_000_000

Count = Annotated[int, Field(ge=1)]
Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
Processes = Annotated[int, Field(ge=1, le=1024)]
Episodes = Annotated[int, Field(ge=1, le=MAX_EPISODES)]
Seed = Annotated[int | None, Field(ge=0)]

_FREE_TEXT = {"replay_dir", "replay_prefix", "game_version"}
"""The only options of built-in environments whose text may look like a number."""


def validated(name: str, value: Any, annotation: Any, *, finite: bool = True) -> Any:
    """One value as its type, however it is spelled."""
    if isinstance(value, Given):
        return value
    kinds = _kinds(annotation)
    if isinstance(value, str) and kinds & {int, float}:
        value = from_text(value)  # A script may write "100k" too.
    if annotation != Pairs:
        value = settled(name, value, kinds)
    return as_type(name, value, annotation, finite=finite)


def checked(settings_class: type[Settings], values: Mapping[str, Any]) -> Settings:
    """A dataclass, from values that are validated against its fields."""
    refuse_unknown("key", values, keywords_of(settings_class))
    types = get_type_hints(settings_class, include_extras=True)
    valid = {name: validated(name, value, types[name], finite=False) for name, value in values.items()}
    return settings_class(**valid)


def typed_options(kind: str, given: Mapping[str, Any], parameters: Mapping[str, inspect.Parameter]) -> dict[str, Any]:
    """A value for each parameter: the given one, validated, or else its default."""
    refuse_unknown(kind, given, parameters)
    options = {name: parameter.default for name, parameter in parameters.items()}
    for name, value in given.items():
        parameter = parameters[name]
        value = settled(name, value, _kinds_taken(parameter))
        if name.endswith("_kwargs") and isinstance(value, dict):
            value = with_underscores(value)
        if parameter.annotation is not parameter.empty:
            value = validated(name, value, parameter.annotation)
        options[name] = value
    return options


def environment_options(env: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Options as the environment takes them. Checking them is left to it. It imports a user's factory."""
    env = listed(env)[0]
    options = {}
    if is_factory_id(env):
        parameters = parameters_of(load(env)) if given else {}
        for name, value in given.items():
            kinds = _kinds_taken(parameters[name]) if name in parameters else set()
            options[name] = settled(name, value, kinds)
    else:
        for name, value in with_underscores(given, depth=3).items():
            kinds = {str} if name in _FREE_TEXT else {bool, Real}
            options[name] = settled(name, value, kinds)
    return options


def mixed_options(env: str, given: Mapping[str, Any]) -> dict[str, list[Any]]:
    """For each option of the environment, its value in each variant."""
    mix: dict[str, list[Any]] = {}
    for name, values in given.items():
        mix[name] = []
        for value in _values_in(name, values):
            if is_spelled(value):
                value = environment_options(env, {name: value})[name]
            mix[name].append(value)
    counts = {len(values) for values in mix.values()}
    if len(counts) > 1 or 0 in counts:
        raise EntityError(f"The options of a mixture go together, so each needs as many values, and some. Got {mix}.")
    return mix


def with_underscores(table: Mapping[Any, Any], depth: int = 2) -> dict[str, Any]:
    """Names of settings and options may be spelled as flags are. What lies deeper is an option's own value."""
    renamed = {}
    for key, value in table.items():
        if isinstance(key, str):
            key = key.replace("-", "_")
        if depth > 1 and isinstance(value, dict):
            value = with_underscores(value, depth - 1)
        renamed[key] = value
    return renamed


def parameters_of(factory: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(factory, eval_str=True).parameters
    except NameError:  # An annotation names what is imported only for a type checker.
        return inspect.signature(factory).parameters


def members_of(annotation: Any) -> tuple[Any, ...]:
    """The alternatives of a union. Any other type has one."""
    if get_origin(annotation) in (Union, UnionType):
        return get_args(annotation)
    return (annotation,)


def _values_in(name: str, values: Any) -> list[Any]:
    """A mixture's option may be given as text with commas between, as any iterable, or as a single value."""
    if isinstance(values, str | Spelled):
        values = map(parse_value, str(values).strip("[]").split(","))
    if not isinstance(values, Iterable):
        values = [values]
    values = list(islice(values, MAX_WORLDS + 1))
    if len(values) > MAX_WORLDS:
        raise EntityError(f"A mixture has at most {MAX_WORLDS:,} variants, and {name} has more values.")
    return [as_in_a_file(value) for value in values]


def _kinds_taken(parameter: inspect.Parameter) -> set[type]:
    """By its annotation, or else by its default."""
    kinds = _kinds(parameter.annotation)
    default = parameter.default
    if kinds or default is None or default is parameter.empty:
        return kinds
    if type(default) is int and default in (0, 1):  # It may be a switch.
        return {int, bool}
    return {type(default)}


def _kinds(annotation: Any) -> set[type]:
    """The types that an annotation names, apart from None."""
    kinds: set[type] = set()
    for member in members_of(annotation):
        origin = get_origin(member)
        if origin is Annotated:
            kinds |= _kinds(get_args(member)[0])
        elif origin is Literal:
            kinds |= {type(choice) for choice in get_args(member)}
        elif isinstance(origin or member, type):
            kinds.add(origin or member)
    return kinds - {NoneType, Any, object, inspect.Parameter.empty}

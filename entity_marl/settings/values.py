"""Settings in TOML files, and checking them against the types of whatever takes them."""

import inspect
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from numbers import Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
import tomli_w
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from entity_envs.errors import EntityError, keywords_of, refuse_unknown
from entity_envs.registry import is_factory_id
from entity_marl.settings.code import Given, listed, load
from entity_marl.settings.spelling import (
    Spelled,
    from_float,
    from_text,
    is_spelled,
    literal,
    parse_value,
    plain,
    settled,
)

Settings = TypeVar("Settings")

Pairs = dict[str, Any]
"""A flag of KEY=VALUE pairs, and a table in a TOML file."""

Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int | None, Field(ge=0)]

_NULL = "none"
_PYTHON = "$python"
_FREE_TEXT = {"replay_dir", "replay_prefix", "game_version"}
"""The only options of built-in environments whose text may look like a number."""


def read_toml(path: Path, *, nulls_in_lists: bool = True) -> dict[str, Any]:
    """The text "none" stands for None, and { "$python" = "(1, 2)" } for any other value that TOML lacks.

    :param nulls_in_lists: False for a run's own file, whose lists may hold "none" as text
    """
    try:
        return _loads(path.read_text(encoding="utf-8-sig"), nulls_in_lists)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, EntityError) as error:
        raise EntityError(f"{path} is not valid UTF-8 TOML: {error}") from error


def to_toml(settings: Mapping[str, Any]) -> str:
    """Text that reads back as these very values. A value that can't be kept is refused."""
    return tomli_w.dumps(
        {
            name: {key: _kept(key, item) for key, item in value.items()}
            if isinstance(value, dict)
            else _kept(name, value)
            for name, value in settings.items()
        }
    )


def _loads(text: str, nulls_in_lists: bool) -> dict[str, Any]:
    def decoded(value: Any, null: bool = True) -> Any:
        if isinstance(value, list):
            return [decoded(item, nulls_in_lists) for item in value]
        if isinstance(value, dict):
            if value.keys() == {_PYTHON}:
                return literal(str(value[_PYTHON]))
            return {key: decoded(item, null) for key, item in value.items()}
        if isinstance(value, str):
            return None if null and value == _NULL else from_text(value)
        return value

    return decoded(tomllib.loads(text, parse_float=from_float))


def _kept(name: str, value: Any) -> Any:
    """TOML's own form if the value comes back from it with its types and its order, else Python's."""
    form = _with_nulls(value)
    with suppress(TypeError, ValueError):
        text = tomli_w.dumps({"value": form}).encode().decode()
        if all(repr(plain(_loads(text, nulls)["value"])) == repr(value) for nulls in (False, True)):
            return form
    if is_plain(value):
        return {_PYTHON: repr(value)}
    raise EntityError(f"{name}={value!r} can't be recorded. Use numbers, text, None, or lists and dicts of them.")


def is_plain(value: Any) -> bool:
    """Whether a file can hold it, as a Python literal."""
    with suppress(EntityError):
        return (again := literal(repr(value))) == value or repr(again) == repr(value)
    return False


def as_in_a_file(value: Any) -> Any:
    """What a script gives, with paths as text and NumPy's numbers as Python's."""
    if isinstance(value, Mapping):
        return {key: as_in_a_file(item) for key, item in value.items()}
    return str(value) if isinstance(value, Path) else value.item() if isinstance(value, np.generic) else value


def _with_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_nulls(item) for key, item in value.items()}
    return _NULL if value is None else value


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
        values = as_in_a_file(dict(enumerate(values))).values() if isinstance(values, Iterable) else [values]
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

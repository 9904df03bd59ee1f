"""Reading values as people type them, on the command line and in TOML files."""

import ast
import inspect
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError
from tyro.constructors import PrimitiveConstructorSpec

from entity_envs.errors import EntityError, keywords_of, refuse_unknown

Settings = TypeVar("Settings")

_WORDS = {"true": True, "false": False, "none": None}


def parse_value(text: str) -> Any:
    """A number, true, false, none, or a Python list or dict; anything else stays text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def parse_pairs(pairs: Iterable[str]) -> dict[str, Any]:
    parsed = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise EntityError(f"Expected KEY=VALUE, but got {pair!r}.")
        parsed[key.strip().replace("-", "_")] = parse_value(text.strip())
    return parsed


Pairs = Annotated[
    dict[str, Any],
    PrimitiveConstructorSpec(
        nargs="*",
        metavar="KEY=VALUE ...",
        instance_from_str=parse_pairs,
        is_instance=lambda value: isinstance(value, dict),
        str_from_instance=lambda value: [f"{key}={item}" for key, item in value.items()],
    ),
]
"""A flag of KEY=VALUE pairs, and a table in a TOML file."""

COUNT_FLAG: PrimitiveConstructorSpec[Any] = PrimitiveConstructorSpec(
    nargs=1,
    metavar="N",
    instance_from_str=lambda texts: parse_value(texts[0]),
    is_instance=lambda value: True,
    str_from_instance=lambda value: [str(value)],
)
"""Lets a whole number be typed as 1e6 or 1_000_000; pydantic then checks it."""


def read_toml(path: Path) -> dict[str, Any]:
    """TOML has no null, so the text "none" stands for it."""
    try:
        return _replace(tomllib.loads(path.read_text(encoding="utf-8-sig")), "none", None)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise EntityError(f"{path} is not valid UTF-8 TOML: {error}") from error


def with_underscores(table: Mapping[str, Any]) -> dict[str, Any]:
    """Keys may be spelled as the flags are, with hyphens."""
    return {
        key.replace("-", "_"): with_underscores(value) if isinstance(value, dict) else value
        for key, value in table.items()
    }


def for_toml(data: Mapping[str, Any]) -> dict[str, Any]:
    return _replace(dict(data), None, "none")


def _replace(value: Any, old: Any, new: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace(item, old, new) for key, item in value.items()}
    return new if value == old else value


def describe(error: ValidationError, name: str = "") -> str:
    """One line for the first thing that pydantic refused."""
    first = error.errors()[0]
    return f"Wrong value {first['input']!r} for {name or first['loc'][0]}: {first['msg']}."


def checked(settings_class: type[Settings], data: Mapping[str, Any]) -> Settings:
    """Build a dataclass from values that are checked against its fields' types and ranges."""
    refuse_unknown("key", data, keywords_of(settings_class))
    try:
        return TypeAdapter(settings_class).validate_python(data)
    except ValidationError as error:
        raise EntityError(describe(error)) from error


def typed_options(kind: str, given: Mapping[str, Any], parameters: Mapping[str, inspect.Parameter]) -> dict[str, Any]:
    """Every option's value: the given ones, checked against the signature's types, and the other defaults."""
    refuse_unknown(kind, given, parameters)
    options = {name: parameter.default for name, parameter in parameters.items()}
    for name, value in given.items():
        annotation = parameters[name].annotation
        config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
        try:
            adapter = TypeAdapter(Any if annotation is inspect.Parameter.empty else annotation, config=config)
            options[name] = adapter.validate_python(value)
        except ValidationError as error:
            raise EntityError(describe(error, name)) from error
    return options

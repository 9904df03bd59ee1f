"""Settings in TOML files, which read back as the very values that were written."""

import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from entity_envs.errors import EntityError
from entity_marl.settings.spelling import from_float, from_text, literal, plain

_NULL = "none"
_PYTHON = "$python"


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
    document = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            document[name] = {key: _kept(key, item) for key, item in value.items()}
        else:
            document[name] = _kept(name, value)
    return tomli_w.dumps(document)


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
        text = tomli_w.dumps({"value": form}).encode().decode()  # It fails for text that UTF-8 lacks.
        if all(repr(plain(_loads(text, nulls)["value"])) == repr(value) for nulls in (False, True)):
            return form
    if is_plain(value):
        return {_PYTHON: repr(value)}
    raise EntityError(f"{name}={value!r} can't be recorded. Use numbers, text, None, or lists and dicts of them.")


def is_plain(value: Any) -> bool:
    """Whether a file can hold it, as a Python literal."""
    with suppress(EntityError):
        again = literal(repr(value))
        return again == value or repr(again) == repr(value)  # nan differs from itself.
    return False


def as_in_a_file(value: Any) -> Any:
    """What a script gives, with paths as text and NumPy's numbers as Python's."""
    if isinstance(value, Mapping):
        return {key: as_in_a_file(item) for key, item in value.items()}
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, np.generic):
        return value.item()
    return value


def _with_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_nulls(item) for key, item in value.items()}
    return _NULL if value is None else value

"""Checking a value against a type and its pydantic constraints."""

from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from entity_envs.errors import EntityError


def as_type(name: str, value: Any, annotation: Any, *, finite: bool = False) -> Any:
    """The value converted to that type, or an EntityError that names it.

    :param finite: refuse inf and nan
    """
    config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=not finite)
    try:
        return TypeAdapter(annotation, config=config).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ")
        raise EntityError(f"Wrong value {first['input']!r} for {name}: {reason}.") from None

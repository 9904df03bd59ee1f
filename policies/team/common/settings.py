"""A learner's settings are one dataclass, which gives its keywords, their checks and the command line's."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, get_type_hints

import numpy as np
from pydantic import AfterValidator, BeforeValidator, ConfigDict, FiniteFloat, TypeAdapter, ValidationError
from stable_baselines3.common.type_aliases import Schedule

from entity_envs.errors import EntityError, keywords_of, refuse_unknown


def _must(wording: str, holds: Callable[[Any], bool]) -> AfterValidator:
    def check(value: Any) -> Any:
        if not holds(value):
            raise ValueError(f"it must {wording}")
        return value

    return AfterValidator(check)


_NOT_NEGATIVE = _must("be at least 0", lambda value: callable(value) or value >= 0)

Count = Annotated[int, _must("be at least 1", lambda value: value >= 1)]
CountOrZero = Annotated[int, _NOT_NEGATIVE]
Fraction = Annotated[float, _must("lie between 0 and 1", lambda value: 0 <= value <= 1)]
Positive = Annotated[float, _must("be above 0", lambda value: value > 0)]
Weight = Annotated[FiniteFloat, _NOT_NEGATIVE]
Scheduled = Annotated[float | Schedule, _NOT_NEGATIVE]
"""A number, or a function of the share of training that remains."""
Span = Annotated[
    CountOrZero,
    BeforeValidator(lambda value: math.ceil(min(value, 2**62)) if isinstance(value, float | np.floating) else value),
]
"""So many steps or episodes. It may be given as a share of a budget, and so need not be whole."""


@dataclass(frozen=True)
class Settings:
    """Extend it with fields that have a type, a default and a docstring. Values are checked against their types."""

    learning_rate: Scheduled = 1e-3
    """Adam's. A function is given the share of training that remains."""
    anneal: bool = field(default=False, kw_only=True)
    """Lower a `learning_rate` that is a number linearly to zero, over each call of `learn`."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, _checked(type(self), name, value))


def checked_options(kind: str, options: Mapping[str, Any], function: Any) -> dict[str, Any]:
    """The options that are meant for `function`, checked against its parameters' names and types."""
    parameters = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return dict(options)
    refuse_unknown(
        kind, options, [name for name in keywords_of(function) if name not in ("self", "spec", "state_spec")]
    )
    return {name: _checked(function, name, value) for name, value in options.items()}


def _checked(owner: Any, name: str, value: Any) -> Any:
    try:
        return _adapter(owner, name).validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise EntityError(f"Wrong value {value!r} for {name}: {reason}.") from None


@cache
def _adapter(owner: Any, name: str) -> TypeAdapter[Any]:
    annotation = get_type_hints(owner, include_extras=True).get(name, Any)
    return TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True))

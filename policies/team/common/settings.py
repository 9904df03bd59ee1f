"""A learner's settings are one dataclass, which gives its keywords, their checks and the command line's."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, get_type_hints

import numpy as np
from pydantic import BeforeValidator, Field
from stable_baselines3.common.type_aliases import Schedule

from entity_envs.errors import keywords_of, refuse_unknown
from entity_envs.spec import EntitySpec
from entity_envs.validation import as_type


def _rounded_up(value: Any) -> Any:
    if isinstance(value, float | np.floating):
        return math.ceil(min(value, 2**62))  # inf means never.
    return value


Count = Annotated[int, Field(ge=1)]
CountOrZero = Annotated[int, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Scheduled = Annotated[float, Field(ge=0)] | Schedule
"""A number, or a function of the share of training that remains."""
Span = Annotated[CountOrZero, BeforeValidator(_rounded_up)]
"""So many steps or episodes. It may be given as a share of a budget, and so need not be whole."""


@dataclass(frozen=True)
class Settings:
    """Extend it with fields that have a type, a default and a docstring. Values are checked against their types."""

    learning_rate: Scheduled = 1e-3
    """Adam's. A function is given the share of training that remains."""
    anneal: bool = False
    """Lower a `learning_rate` that is a number linearly to zero, over each call of `learn`."""

    @classmethod
    def by_spec(cls, spec: EntitySpec) -> dict[str, Any]:
        """Values for the settings that are left at None, and follow from the spec."""
        return {}

    @property
    def base_rate(self) -> Scheduled:
        """The learning rate, before annealing and whatever the learner does to it."""
        return self.learning_rate

    def __post_init__(self) -> None:
        for name, value in _as_annotated(type(self), vars(self)).items():
            object.__setattr__(self, name, value)


def checked_options(kind: str, options: Mapping[str, Any], function: Any) -> dict[str, Any]:
    """The options that are meant for `function`, checked against its parameters' names and types."""
    parameters = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return dict(options)
    known = [name for name in keywords_of(function) if name not in ("self", "spec", "state_spec")]
    refuse_unknown(kind, options, known)
    return _as_annotated(function, options)


def _as_annotated(owner: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    if not values:  # A user's annotations may name what only a type checker imports.
        return {}
    types = get_type_hints(owner, include_extras=True)
    return {name: as_type(name, value, types.get(name, Any)) for name, value in values.items()}

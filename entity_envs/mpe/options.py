"""What each of mpe2's options may be. mpe2 itself asserts, or fails later in a step."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

from entity_envs.errors import EntityError
from entity_envs.mpe.features import MAX_TREASURE_TYPES

MAX_BODIES = 1000
"""Of one kind. The cost of a step grows with the square of their number."""


class Rule(NamedTuple):
    wording: str
    holds: Callable[[Any], bool]


def _is_number(value: Any, kind: type = Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _count(least: int, most: float = math.inf) -> Rule:
    limits = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
    return Rule(f"a whole number {limits}", lambda v: _is_number(v, Integral) and least <= v <= most)


def _one_of(*choices: str) -> Rule:
    return Rule(" or ".join(map(repr, choices)), lambda v: v in choices)


def _optional(rule: Rule) -> Rule:
    return Rule(f"{rule.wording}, or None", lambda v: v is None or rule.holds(v))


_SWITCH = Rule("True or False", lambda v: isinstance(v, bool))
_RULES = {
    "N": _count(1, MAX_BODIES),
    "num_good": _count(1, MAX_BODIES),
    "num_adversaries": _count(1, MAX_BODIES),
    "num_obstacles": _count(0, MAX_BODIES),
    "num_food": _count(1, MAX_BODIES),
    "num_forests": _count(0, MAX_BODIES),
    "num_collectors": _count(1, MAX_BODIES),
    "num_deposits": _count(1, MAX_TREASURE_TYPES),
    "num_treasures": _count(1, MAX_BODIES),
    "max_cycles": _count(1),
    "local_ratio": Rule("a number from 0 to 1", lambda v: _is_number(v) and 0 <= v <= 1),
    "num_agent_neighbors": _optional(_count(1)),
    "num_landmark_neighbors": _optional(_count(1)),
    "radius": _optional(Rule("a finite number above 0", lambda v: _is_number(v) and 0 < v < math.inf)),
    "knn_mode": _one_of("compact", "masked"),
    "render_mode": _optional(_one_of("human", "rgb_array")),
    "continuous_actions": _SWITCH,
    "dynamic_rescaling": _SWITCH,
    "benchmark_data": _SWITCH,
    "terminate_on_success": _SWITCH,
    "curriculum": Rule("False (mpe2 1.2 never leaves the first stage)", lambda v: v is False),
}


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """Raise for the first wrong value. NumPy's integers become Python's, which mpe2 insists on."""
    for name, value in options.items():
        if not _RULES[name].holds(value):
            raise EntityError(f"{name} must be {_RULES[name].wording}, not {value!r}.")
    return {name: int(value) if _is_number(value, Integral) else value for name, value in options.items()}

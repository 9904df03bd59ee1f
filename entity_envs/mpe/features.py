"""Named features, and how each is read from a body (an agent or a landmark) of an mpe2 world."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

MAX_TREASURE_TYPES = 6


class Field(NamedTuple):
    """A few features that are read together: `read(world, body)` gives a number for each name."""

    names: Sequence[str]
    read: Callable[[Any, Any], Iterable[float]]


def names_of(fields: Iterable[Field]) -> list[str]:
    return [name for field in fields for name in field.names]


def read(fields: Iterable[Field], world: Any, body: Any) -> list[float]:
    return [value for field in fields for value in field.read(world, body)]


def kind_of(name: str) -> str:
    """mpe2 names a body by its kind and a number: "adversary_0", "forest 1"."""
    return name.rstrip("0123456789_ ")


def forests_touched(world: Any, body: Any) -> list[bool]:
    return [_touch(body, forest) for forest in world.forests]


def _touch(a: Any, b: Any) -> bool:
    return bool(np.linalg.norm(a.state.p_pos - b.state.p_pos) < a.size + b.size)


def _numbered(name: str, count: int) -> list[str]:
    return [f"{name}_{index}" for index in range(count)]


def _treasure_type(name: str, get: Callable[[Any], int | None]) -> Field:
    # Always as wide as the largest game needs, so that the names don't depend on `num_deposits`.
    return Field(
        _numbered(name, MAX_TREASURE_TYPES),
        lambda world, body: [get(body) == index for index in range(MAX_TREASURE_TYPES)],
    )


def is_kind(kind: str) -> Field:
    return Field([f"is_{kind}"], lambda world, body: [kind_of(body.name) == kind])


def said(size: int) -> Field:
    return Field(_numbered("said", size), lambda world, body: body.state.c)


def heard(size: int, speaker: int | None = None) -> Field:
    """The message of agent number `speaker`; by default, of the other agent of two."""

    def read_message(world: Any, body: Any) -> np.ndarray:
        return world.agents[1 - world.agents.index(body) if speaker is None else speaker].state.c

    return Field(_numbered("heard", size), read_message)


POSITION = Field(["x", "y"], lambda world, body: body.state.p_pos)
VELOCITY = Field(["vx", "vy"], lambda world, body: body.state.p_vel)
COLOR = Field(["red", "green", "blue"], lambda world, body: body.color)
GOAL_OFFSET = Field(["goal_dx", "goal_dy"], lambda world, body: body.goal_a.state.p_pos - body.state.p_pos)
GOAL_COLOR = Field(["goal_red", "goal_green", "goal_blue"], lambda world, body: body.goal_b.color)
IS_GOAL = Field(["is_goal"], lambda world, body: [body is world.agents[0].goal_a])
IS_LISTENERS_GOAL = Field(["is_goal"], lambda world, body: [body is world.agents[0].goal_b])
SECRET = Field(_numbered("secret", 4), lambda world, body: world.agents[2].goal_a.color)
KEY = Field(_numbered("key", 4), lambda world, body: world.agents[2].key)
IN_FOREST = Field(["in_forest"], lambda world, body: [any(forests_touched(world, body))])
HOLDS = _treasure_type("holds", lambda body: body.holding)
ACCEPTS = _treasure_type("accepts", lambda body: None if body.collector else body.d_i)
TYPE = _treasure_type("type", lambda body: body.type)

"""Looking through the wrappers of an environment."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

LIMIT_NAMES = ("_max_episode_steps", "max_episode_steps", "max_cycles", "max_steps", "episode_limit")


def layers(env: Any) -> Iterator[Any]:
    """An environment and everything that it wraps, outermost first."""
    while hasattr(env, "__dict__"):
        yield env
        env = vars(env).get("env") or vars(env).get("aec_env")


def layer_with(env: Any, name: str) -> Any:
    """The outermost layer that has the attribute, or `env` if none does."""
    return next((layer for layer in layers(env) if hasattr(layer, name)), env)


def owner_of(env: Any, name: str) -> Any:
    """The layer in which an attribute lives, or the innermost if it is new. Wrappers forward reads, but not writes."""
    holders = list(layers(env))
    game = holders[-1]
    if hasattr(vars(game).get("scenario"), "__dict__"):  # VMAS and mpe2 keep a task's settings there.
        holders.append(game.scenario)
    for holder in holders:
        if name in vars(holder) or hasattr(type(holder), name):
            return holder
    return layer_with(env, name) if hasattr(env, name) else game


def stated_limit(env: Any) -> int | None:
    """The most steps in an episode, if the game or a wrapper says so under one of the usual names."""
    stated = [getattr(layer, name, None) for layer in layers(env) for name in LIMIT_NAMES]
    return min((int(limit) for limit in stated if isinstance(limit, Integral) and int(limit) > 0), default=None)

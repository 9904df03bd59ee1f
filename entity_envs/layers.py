"""Looking through the wrappers of an environment."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

_LIMIT_NAMES = ("_max_episode_steps", "max_episode_steps", "max_cycles", "max_steps", "episode_limit")


def layers(env: Any) -> Iterator[Any]:
    """An environment and everything that it wraps, outermost first."""
    while hasattr(env, "__dict__"):
        yield env
        env = vars(env).get("env") or vars(env).get("aec_env")


def layer_with(env: Any, name: str) -> Any:
    """The outermost layer that has the attribute, or `env` if none does."""
    return next((layer for layer in layers(env) if hasattr(layer, name)), env)


def stated_limit(env: Any) -> int | None:
    """The most steps in an episode, if the game or a wrapper says so under one of the usual names."""
    stated = [getattr(layer, name, None) for layer in layers(env) for name in _LIMIT_NAMES]
    return min((int(limit) for limit in stated if isinstance(limit, Integral) and int(limit) > 0), default=None)

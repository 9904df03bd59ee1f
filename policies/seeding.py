"""Loading a model without reseeding the worlds that it is given."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv


@contextmanager
def keeping_seed_of(env: Any, changes: Mapping[str, Any]) -> Iterator[None]:
    """SB3 puts a model's own seed on its worlds, which would then repeat the episodes that it was trained on.

    :param changes: the keywords of `load`. A seed among them does go on the worlds.
    """
    if not isinstance(env, VecEnv) or ({**changes} | (changes.get("custom_objects") or {})).get("seed") is not None:
        yield
        return
    seeds = list(env.unwrapped._seeds)
    yield
    env.unwrapped._seeds = seeds


class KeepsWorldsSeed(BaseAlgorithm):
    @classmethod
    def load(cls, path: Any, env: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As in SB3, but the worlds keep their own seed unless you give one."""
        env = None if env is None else cls._wrap_env(env)
        with keeping_seed_of(env, kwargs):
            return super().load(path, env, *args, **kwargs)

"""Giving a saved model other worlds, which keep their own seed and normaliser."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize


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


def warn_if_normalizer_is_missing(model: Any, env: VecEnv) -> None:
    wrapper = model.get_vec_normalize_env() if isinstance(model, BaseAlgorithm) else None
    expected = hasattr(getattr(model, "observation_space", None), "normalization") or (wrapper and wrapper.norm_obs)
    if expected and not unwrap_vec_normalize(env):
        warnings.warn(
            "This model trained under a normaliser, which these worlds are missing. "
            "If that was an EntityNormalize, policies.load(path, env=worlds) puts them under it.",
            stacklevel=3,
        )


class KeepsWorldsSeed(BaseAlgorithm):
    @classmethod
    def load(cls, path: Any, env: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As in SB3, but the worlds keep their own seed unless you give one."""
        env = None if env is None else cls._wrap_env(env)
        with keeping_seed_of(env, kwargs):
            return super().load(path, env, *args, **kwargs)

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        """The space leads to the normaliser that is saved with the model: from now on, that of these worlds."""
        if self.env is not None:
            warn_if_normalizer_is_missing(self, self.env)
            if any(hasattr(each.observation_space, "normalization") for each in (self, self.env)):
                self.observation_space = self.policy.observation_space = self.env.observation_space
        return super()._setup_learn(*args, **kwargs)

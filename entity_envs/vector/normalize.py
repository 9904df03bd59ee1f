"""Running normalisation that keeps the symmetry."""

from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize

from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays, spec_of, stack, take
from entity_envs.spec import EntitySpec
from entity_envs.vector.moments import as_rows, standardized, visible_moments, visible_rows

STATE_PREFIX = "state/"
_RETURNS = "returns/"
_SETTINGS = ("training", "norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon")


class EntityNormalize(VecNormalize):
    """`VecNormalize` with one mean and variance per named feature, shared by all slots of a group.

    Masks are left alone; hidden rows and agents out of play add nothing to the statistics and come out
    as zeros. The statistics fit any number of entities, so `EntityNormalize.load(path, larger_venv)` works.
    The arguments are those of `VecNormalize`.
    """

    obs_rms: dict[str, RunningMeanStd]

    def __init__(
        self,
        venv: VecEnv,
        training: bool = True,
        norm_obs: bool = True,
        norm_reward: bool = True,
        clip_obs: float = 10.0,
        clip_reward: float = 10.0,
        gamma: float = 0.99,
        epsilon: float = 1e-8,
    ) -> None:
        super().__init__(venv, training, False, norm_reward, clip_obs, clip_reward, gamma, epsilon)
        self.norm_obs = norm_obs
        self._spec = spec_of(venv)
        self.obs_rms = _statistics_for(venv)
        self._sign_space()

    def set_venv(self, venv: VecEnv) -> None:
        if differences := self._spec.differences(spec_of(venv)):
            raise EntityError(f"The statistics don't fit this environment: its {'; '.join(differences)}.")
        saved = self.statistics()
        VecEnvWrapper.__init__(self, venv)
        self.returns = np.zeros(self.num_envs)
        self.obs_rms = _statistics_for(venv)
        self.set_statistics(saved)
        self._sign_space()

    def _sign_space(self) -> None:
        """SB3 saves a model's observation space with it, so the model then brings these statistics along."""
        if self.norm_obs:
            self.observation_space = copy(self.observation_space)
            self.observation_space.normalization = Normalization(self)  # type: ignore[attr-defined]

    def reset(self) -> Arrays:
        self.returns = np.zeros(self.num_envs)
        return self._observe(self.venv.reset())

    def step_wait(self) -> tuple[Arrays, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        raw, self.old_reward, dones, infos = self.venv.step_wait()
        obs = self._observe(raw)
        if self.training:
            self._update_reward(self.old_reward)
        if ended := [infos[slot] for slot in np.flatnonzero(dones) if "terminal_observation" in infos[slot]]:
            final_obs = self.normalize_obs(stack([info["terminal_observation"] for info in ended]))
            for index, info in enumerate(ended):
                info["terminal_observation"] = take(final_obs, index)
        self.returns[dones] = 0
        return obs, self.normalize_reward(self.old_reward), dones, infos

    def normalize_obs(self, obs: Any) -> Arrays:
        return self._normalize(obs, "")

    def unnormalize_obs(self, obs: Any) -> Arrays:
        restored = dict(obs)
        for key, stats, visible in self._parts(obs, ""):
            values = obs[key] * np.sqrt(stats.var + self.epsilon) + stats.mean
            restored[key] = np.where(visible[..., None], values, 0).astype(np.float32)
        return restored

    def normalize_state(self, state: Arrays, *, update: bool = False) -> Arrays:
        """Normalise a global state. With `update`, it also counts toward the statistics while training."""
        if update:
            self._update(state, STATE_PREFIX)
        return self._normalize(state, STATE_PREFIX)

    def statistics(self) -> Arrays:
        """The running statistics as named arrays, for saving without pickle."""
        return {
            f"{key}.{moment}": np.array(getattr(stats, moment), np.float64)
            for key, stats in {**self.obs_rms, _RETURNS: self.ret_rms}.items()
            for moment in ("mean", "var", "count")
        }

    def set_statistics(self, arrays: Mapping[str, np.ndarray]) -> None:
        """The inverse of `statistics`. Those of a state that has other features start afresh."""
        for key, stats in {**self.obs_rms, _RETURNS: self.ret_rms}.items():
            saved = arrays.get(f"{key}.mean")
            if saved is None or saved.shape != stats.mean.shape:
                if key.startswith(STATE_PREFIX):
                    continue
                raise EntityError(f"The saved statistics don't fit the features of {key!r}.")
            stats.mean, stats.var = arrays[f"{key}.mean"].copy(), arrays[f"{key}.var"].copy()
            stats.count = arrays[f"{key}.count"].item()

    def episodes_snapshot(self) -> dict[str, Any]:
        """What it holds of the episodes under way."""
        return {"returns": self.returns.copy(), "obs": self.old_obs}

    def restore_episodes(self, snapshot: Mapping[str, Any]) -> None:
        self.returns[:], self.old_obs = snapshot["returns"], snapshot["obs"]

    def _observe(self, obs: Any) -> Arrays:
        self.old_obs = obs
        self._update(obs, "")
        return self.normalize_obs(obs)

    def _update(self, arrays: Arrays, prefix: str) -> None:
        for key, stats, visible in self._parts(arrays, prefix):
            if self.training and visible.any():
                stats.update_from_moments(*visible_moments(*as_rows(arrays[key], visible, len(stats.mean))))

    def _normalize(self, arrays: Arrays, prefix: str) -> Arrays:
        normalized = dict(arrays)
        for key, stats, visible in self._parts(arrays, prefix):
            rows, scale = as_rows(arrays[key], visible, len(stats.mean)), 1 / np.sqrt(stats.var + self.epsilon)
            normalized[key] = standardized(*rows, stats.mean, scale, float(self.clip_obs)).reshape(arrays[key].shape)
        return normalized

    def _parts(self, arrays: Arrays, prefix: str) -> Iterator[tuple[str, RunningMeanStd, np.ndarray]]:
        """Each key that holds features, with its statistics and which of its rows count."""
        if not self.norm_obs:
            return
        for key in arrays:
            if stats := self.obs_rms.get(prefix + key):
                yield key, stats, visible_rows(arrays, key)


class Normalization:
    """The settings and statistics of an `EntityNormalize`. It follows that wrapper until it is pickled."""

    def __init__(self, source: EntityNormalize) -> None:
        self._source: Any = source

    def __getstate__(self) -> dict[str, Any]:
        return {"_source": self.parts()}

    def parts(self) -> tuple[dict[str, Any], Arrays]:
        if isinstance(self._source, tuple):
            return self._source
        return {name: getattr(self._source, name) for name in _SETTINGS}, self._source.statistics()

    def onto(self, venv: VecEnv) -> EntityNormalize:
        """Other worlds under a normaliser that starts out the same."""
        settings, statistics = self.parts()
        normalizer = EntityNormalize(venv, **settings)
        normalizer.set_statistics(statistics)
        return normalizer


def _statistics_for(venv: VecEnv) -> dict[str, RunningMeanStd]:
    statistics = _fresh_statistics(spec_of(venv), "")
    if state_space := getattr(venv.unwrapped, "state_space", None):
        statistics |= _fresh_statistics(state_space.spec, STATE_PREFIX)
    return statistics


def _fresh_statistics(spec: EntitySpec, prefix: str) -> dict[str, RunningMeanStd]:
    widths = {"own": len(spec.own), **{name: group.width for name, group in spec.groups.items()}}
    # With SB3's small first count at 0, a feature far from 0 would seem to vary widely for a long time.
    return {prefix + key: RunningMeanStd(0, (width,)) for key, width in widths.items()}

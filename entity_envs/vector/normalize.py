"""Running normalisation that keeps the symmetry."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize

from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays, spec_of, stack, take
from entity_envs.spec import EntitySpec
from entity_envs.vector.moments import as_rows, standardized, visible_moments, visible_rows
from entity_envs.vector.scaling import KEEPS_GEOMETRY, Scaling, keeps_geometry, spans_of

STATE_PREFIX = "state/"
_RETURNS = "returns/"
_SETTINGS = ("training", "norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon")


class EntityNormalize(VecNormalize):
    """`VecNormalize` with one mean and variance per named feature, shared by all slots of a group.

    Masks are left alone; hidden rows and agents out of play add nothing to the statistics and come out
    as zeros. The statistics fit any number of entities, so `EntityNormalize.load(path, larger_venv)` works.
    If the spec has a geometry, each vector gets one scale and no centring, so that the geometry holds afterwards too.
    The arguments are those of `VecNormalize`.
    """

    obs_rms: dict[str, RunningMeanStd]
    keeps_geometry = False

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
        self.keeps_geometry = self._spec.geometry is not None
        self._fit_worlds()
        self._sign_space()

    def set_venv(self, venv: VecEnv) -> None:
        if differences := self._spec.differences(spec_of(venv)):
            raise EntityError(f"The statistics don't fit this environment: its {'; '.join(differences)}.")
        saved = self.statistics()
        VecEnvWrapper.__init__(self, venv)
        self.returns = np.zeros(self.num_envs)
        self._fit_worlds()
        self.set_statistics(saved)

    def _fit_worlds(self) -> None:
        state_space = getattr(self.venv.unwrapped, "state_space", None)
        specs = {"": spec_of(self.venv)} | ({STATE_PREFIX: state_space.spec} if state_space else {})
        self._scalings = {prefix: (Scaling.of(spec), spans_of(spec)) for prefix, spec in specs.items()}
        # With SB3's small first count at 0, a feature far from 0 would seem to vary widely for a long time.
        self.obs_rms = {
            prefix + key: RunningMeanStd(0, (len(names),))
            for prefix, spec in specs.items()
            for key, names in spec.features.items()
        }

    def _sign_space(self) -> None:
        """SB3 saves a model's observation space with it, so the model then brings these statistics along."""
        if self.norm_obs:
            space: Any = copy(self.venv.observation_space)
            space.normalization, space.spec = Normalization(self), self.normalized(space.spec)
            self.observation_space = space

    def normalized(self, spec: EntitySpec) -> EntitySpec:
        """The spec of the observations or the state as they come out of it."""
        if not self.norm_obs:
            return spec
        return spec.normalized() if self.keeps_geometry else replace(spec, geometry=None)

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
        for key, (shift, scale, _) in self._affine("").items():
            restored[key] = np.where(visible_rows(obs, key)[..., None], obs[key] / scale + shift, 0).astype(np.float32)
        return restored

    def normalize_state(self, state: Arrays, *, update: bool = False) -> Arrays:
        """Normalise a global state. With `update`, it also counts toward the statistics while training."""
        if update:
            self._update(state, STATE_PREFIX)
        return self._normalize(state, STATE_PREFIX)

    def statistics(self) -> Arrays:
        """The running statistics as named arrays, for saving without pickle."""
        return {KEEPS_GEOMETRY: np.array(float(self.keeps_geometry))} | {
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
        self.keeps_geometry = keeps_geometry(arrays, spec_of(self.venv))
        self._sign_space()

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
        for key in self._scalings[prefix][1] if self.training and self.norm_obs else ():
            stats, visible = self.obs_rms[prefix + key], visible_rows(arrays, key)
            if visible.any():
                stats.update_from_moments(*visible_moments(*as_rows(arrays[key], visible, len(stats.mean))))

    def _normalize(self, arrays: Arrays, prefix: str) -> Arrays:
        normalized = dict(arrays)
        for key, affine in self._affine(prefix).items():
            rows = as_rows(arrays[key], visible_rows(arrays, key), len(affine[0]))
            normalized[key] = standardized(*rows, *affine).reshape(arrays[key].shape)
        return normalized

    def _affine(self, prefix: str) -> dict[str, list[np.ndarray]]:
        """For each key that holds features: their shifts, scales and limits."""
        if not self.norm_obs:
            return {}
        scaling, spans = self._scalings[prefix]
        stats = [self.obs_rms[prefix + key] for key in spans]
        moments = np.concatenate([(np.full_like(each.mean, each.count), each.mean, each.var) for each in stats], 1)
        affine = np.array(scaling(moments, self.clip_obs, self.epsilon, self.keeps_geometry))
        return {key: [part[span] for part in affine] for key, span in spans.items()}


class Normalization:
    """The settings and statistics of an `EntityNormalize`. It follows that wrapper until it is pickled."""

    def __init__(self, source: EntityNormalize) -> None:
        self._source: Any = source
        self.spec = spec_of(source.venv)

    def __getstate__(self) -> dict[str, Any]:
        return {"_source": self.parts(), "spec": self.spec}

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

"""`EntityNormalize`: a `VecEnv` wrapper around the normalisers that a policy keeps among its weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecCheckNan, VecEnv, VecEnvWrapper, VecMonitor, VecNormalize

from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays, spec_of, stack, take
from entity_envs.spec import EntitySpec
from entity_envs.unpickling import read_values
from entity_envs.vector.normalizer import KEEPS_GEOMETRY, MOMENTS, STATE_PREFIX, Normalizer

_RETURNS = "returns/"
_SETTINGS = ("training", "norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon")


class EntityNormalize(VecNormalize):
    """`VecNormalize` with one mean and variance per named feature, shared by all slots of a group.

    Masks are left alone; hidden rows and agents out of play add nothing to the statistics and come out
    as zeros. The statistics fit any number of entities, so `EntityNormalize.load(path, larger_venv)` works.
    If the spec has a geometry, each vector gets one scale and no centring, so that the geometry holds afterwards too.
    An entity policy that trains under it keeps these statistics among its weights.
    The arguments are those of `VecNormalize`.
    """

    normalizers: dict[str, Normalizer]
    """Of the observations and of any state, by the prefix of their statistics' names."""
    _passes_raw = False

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
        self._loaded: Arrays = {}
        self._make_normalizers()
        self._sign_space()

    @staticmethod
    def load(load_path: str | Path, venv: VecEnv) -> "EntityNormalize":
        """Put `venv` under the normaliser that `save` wrote. No code is run from the file."""
        with Path(load_path).open("rb") as file:
            wrapper = read_values(file, load_path)
        if not isinstance(wrapper, EntityNormalize):
            raise EntityError(f"{load_path} holds no EntityNormalize.")
        wrapper.set_venv(venv)
        return wrapper

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        del state["normalizers"]
        return state | {"obs_rms": self.obs_rms, KEEPS_GEOMETRY: self.keeps_geometry}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The state's statistics wait here for `set_venv`, since only worlds know the state's spec.
        loaded = _as_statistics(state.pop("obs_rms")) | {KEEPS_GEOMETRY: np.array(state.pop(KEEPS_GEOMETRY, False))}
        super().__setstate__(state | {"_loaded": loaded})
        self.normalizers = {"": Normalizer(self._spec, self.clip_obs, self.epsilon)}
        self.normalizers[""].set_statistics(loaded)

    def set_venv(self, venv: VecEnv) -> None:
        if differences := self._spec.differences(spec_of(venv)):
            raise EntityError(f"The statistics don't fit this environment: its {'; '.join(differences)}.")
        saved = self._loaded | self.statistics()
        VecEnvWrapper.__init__(self, venv)
        self.returns = np.zeros(self.num_envs)
        self._spec = spec_of(venv)
        self._make_normalizers()
        self.set_statistics(saved)

    def reset(self) -> Arrays:
        self.returns = np.zeros(self.num_envs)
        return self._observe(self.venv.reset())

    def step_wait(self) -> tuple[Arrays, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        raw, self.old_reward, dones, infos = self.venv.step_wait()
        obs = self._observe(raw)
        if self.training:
            self._update_reward(self.old_reward)
        self.returns[dones] = 0
        if self._passes_raw:
            return obs, self.old_reward, dones, infos
        if ended := [infos[seat] for seat in np.flatnonzero(dones) if "terminal_observation" in infos[seat]]:
            final_obs = self.normalize_obs(stack([info["terminal_observation"] for info in ended]))
            for index, info in enumerate(ended):
                info["terminal_observation"] = take(final_obs, index)
        return obs, self.normalize_reward(self.old_reward), dones, infos

    @contextmanager
    def passing_raw(self) -> Iterator[None]:
        """For a caller that counts observations and normalises by itself, as a team learner does.

        :meta private:
        """
        self._passes_raw = True
        try:
            yield
        finally:
            self._passes_raw = False

    def normalize_obs(self, obs: Any) -> Arrays:
        if not self.norm_obs:
            return dict(obs)
        normalized = self.normalizers[""].normalize_arrays(obs)
        normalized["own"] = mark_as_normalized(normalized["own"], Normalization(self))
        return normalized

    def unnormalize_obs(self, obs: Any) -> Arrays:
        return self.normalizers[""].restore_arrays(obs) if self.norm_obs else dict(obs)

    def normalize_state(self, state: Arrays, *, update: bool = False) -> Arrays:
        """Normalise a global state. With `update`, it also counts toward the statistics while training."""
        if not self.norm_obs:
            return dict(state)
        if update:
            self._count(state, STATE_PREFIX)
        return self.normalizers[STATE_PREFIX].normalize_arrays(state)

    def statistics(self) -> Arrays:
        """The running statistics as named arrays, for saving without pickle."""
        arrays = _as_statistics({_RETURNS: self.ret_rms})
        for prefix, normalizer in self.normalizers.items():
            arrays = normalizer.statistics(prefix) | arrays
        return arrays

    def set_statistics(self, arrays: Mapping[str, np.ndarray]) -> None:
        """The inverse of `statistics`. Those of a state that has other features start afresh."""
        for prefix, normalizer in self.normalizers.items():
            normalizer.set_statistics(arrays, prefix)
        if f"{_RETURNS}.mean" in arrays:
            self.ret_rms = _as_running(arrays, _RETURNS)
        self._sign_space()

    @property
    def obs_rms(self) -> dict[str, RunningMeanStd]:
        """A copy of the statistics in SB3's form, which its `sync_envs_normalization` reads and sets."""
        statistics = self.statistics()
        keys = [prefix + key for prefix, normalizer in self.normalizers.items() for key in normalizer.spec.features]
        return {key: _as_running(statistics, key) for key in keys}

    @obs_rms.setter
    def obs_rms(self, by_key: Mapping[str, RunningMeanStd]) -> None:
        self.set_statistics(self.statistics() | _as_statistics(by_key))

    @property
    def keeps_geometry(self) -> bool:
        return bool(self.normalizers[""].keeps_geometry)

    def episodes_snapshot(self) -> dict[str, Any]:
        """What it holds of the episodes under way."""
        return {"returns": self.returns.copy(), "obs": self.old_obs}

    def restore_episodes(self, snapshot: Mapping[str, Any]) -> None:
        self.returns[:] = snapshot["returns"]
        self.old_obs = snapshot["obs"]

    def _make_normalizers(self) -> None:
        self.normalizers = {"": Normalizer(self._spec, self.clip_obs, self.epsilon)}
        if state_space := getattr(self.venv.unwrapped, "state_space", None):
            self.normalizers[STATE_PREFIX] = Normalizer(state_space.spec, self.clip_obs, self.epsilon)

    def _sign_space(self) -> None:
        """A policy finds this wrapper through the space that it is built on. SB3 saves that space with the model."""
        space: Any = copy(self.venv.observation_space)
        if self.norm_obs:
            space.normalization = Normalization(self)
            space.spec = self._spec.normalized() if self.keeps_geometry else replace(self._spec, geometry=None)
        space.under_entity_normalize = True
        self.observation_space = space

    def _observe(self, obs: Any) -> Arrays:
        self.old_obs = obs
        if self._passes_raw:
            return obs
        if self.norm_obs:
            self._count(obs, "")
        return self.normalize_obs(obs)

    def _count(self, arrays: Arrays, prefix: str) -> None:
        if self.training:
            normalizer = self.normalizers[prefix]
            normalizer.update({key: th.tensor(array, device=normalizer.limits.device) for key, array in arrays.items()})


class Normalization:
    """The settings and statistics of an `EntityNormalize`. It follows that wrapper until it is pickled.

    :ivar spec: of the raw observations
    """

    def __init__(self, source: EntityNormalize) -> None:
        self._source: Any = source
        self.spec = source._spec

    def __getstate__(self) -> dict[str, Any]:
        return {"_source": self.parts(), "spec": self.spec}

    def parts(self) -> tuple[dict[str, Any], Arrays]:
        if isinstance(self._source, tuple):
            return self._source
        return {name: getattr(self._source, name) for name in _SETTINGS}, self._source.statistics()

    def normalizer(self, spec: EntitySpec | None = None, prefix: str = "") -> Normalizer:
        """The wrapper's own for this spec, or else a new one with the same statistics."""
        spec = spec or self.spec
        own = getattr(self._source, "normalizers", {}).get(prefix)
        if own is not None and own.spec == spec:
            return own
        settings, statistics = self.parts()
        normalizer = Normalizer(spec, settings["clip_obs"], settings["epsilon"])
        normalizer.set_statistics(statistics, prefix)
        return normalizer

    def onto(self, venv: VecEnv) -> EntityNormalize:
        """Other worlds under a normaliser that starts out the same."""
        settings, statistics = self.parts()
        wrapper = EntityNormalize(venv, **settings)
        wrapper.set_statistics(statistics)
        return wrapper


class _Normalized(np.ndarray):
    """An observation's "own" that has been through `EntityNormalize`, which it still says after indexing or copying.

    So `predict` takes both raw observations and the wrapper's, and normalises each exactly once.
    """

    __array_priority__ = 1.0  # It survives `np.stack` too.
    normalization: Normalization | None

    def __array_finalize__(self, source: Any) -> None:
        self.normalization = getattr(source, "normalization", None)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return mark_as_normalized, (np.asarray(self), self.normalization)


def mark_as_normalized(own: np.ndarray, normalization: Normalization | None) -> np.ndarray:
    marked = own.view(_Normalized)
    marked.normalization = normalization
    return marked


def outermost_normalize(env: VecEnv) -> EntityNormalize | None:
    """The `EntityNormalize` around the worlds, unless a wrapper above it may depend on what it gives."""
    while isinstance(env, VecMonitor | VecCheckNan):
        env = env.venv
    return env if isinstance(env, EntityNormalize) else None


def normalization_in(source: Any) -> Normalization | None:
    """That which a space, or an observation's "own", has been through."""
    return getattr(source, "normalization", None)


def _as_statistics(by_key: Mapping[str, RunningMeanStd]) -> Arrays:
    arrays = {}
    for key, running in by_key.items():
        for moment in MOMENTS:
            arrays[f"{key}.{moment}"] = np.array(getattr(running, moment), np.float64)
    return arrays


def _as_running(arrays: Mapping[str, np.ndarray], key: str) -> RunningMeanStd:
    running = RunningMeanStd(arrays[f"{key}.count"].item())
    running.mean = arrays[f"{key}.mean"].copy()
    running.var = arrays[f"{key}.var"].copy()
    return running

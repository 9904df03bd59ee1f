"""SB3's own learners in the loop of training.

Alone, they keep to their own `learn`. It steps the worlds itself, so beside other teams they go a step at a time here.
"""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.utils import obs_as_tensor

from entity_envs.errors import EntityError
from entity_envs.vector.normalize import mark_as_normalized, normalization_in
from policies.training.trainer import State, Trainee

_EPISODE_ARRAYS = ("_last_obs", "_last_original_obs", "_last_episode_starts")
_STOCK_LOOPS: set[Callable[..., Any]] = {each.collect_rollouts for each in (PPO, A2C, MaskablePPO, DQN)}


class _StockTrainee(Trainee):
    def begin(self, total_timesteps: int, callback: Any = None, reset_num_timesteps: bool = True, **_: Any) -> None:
        model = self.model
        if type(model).collect_rollouts not in _STOCK_LOOPS:
            raise EntityError(f"{type(model).__name__} has its own collect_rollouts, so it can't share its worlds.")
        self._total, self.callback = model._setup_learn(total_timesteps, callback, reset_num_timesteps)
        self.callback.on_training_start({"self": model, "total_timesteps": self._total}, {})

    @property
    def progress(self) -> float:
        return self.model.num_timesteps / self._total

    def start_round(self) -> None:
        self.model.policy.set_training_mode(False)
        super().start_round()

    def _step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        """What came of the actions that were announced."""
        model = self.model
        new_obs, rewards, dones, infos = model.env.step_wait()
        model.num_timesteps += model.n_envs
        model._update_info_buffer(infos, dones)
        self.callback.update_locals(
            {"actions": actions, "new_obs": new_obs, "rewards": rewards, "dones": dones, "infos": infos}
        )
        self.stopped = not self.callback.on_step()
        return new_obs, rewards, dones, infos

    def _learner_state(self) -> State:
        model = self.model
        return {
            "optimizers": {name: state for name, state in model.get_parameters().items() if name != "policy"},
            "episodes": {name: getattr(model, name) for name in _EPISODE_ARRAYS},
            "generator": model.action_space.np_random.bit_generator.state,
            "replay": None,
        }

    def _load_learner_state(self, state: Mapping[str, Any], mid_episode: bool) -> None:
        model = self.model
        model.set_parameters(deepcopy(state["optimizers"]), exact_match=False)
        model.action_space.np_random.bit_generator.state = state["generator"]
        if mid_episode:
            vars(model).update({name: state["episodes"][name] for name in _EPISODE_ARRAYS})
            if normalization := normalization_in(model.observation_space):
                model._last_obs["own"] = mark_as_normalized(model._last_obs["own"], normalization)


class OnPolicyTrainee(_StockTrainee):
    """For PPO, A2C and MaskablePPO."""

    _ARRAYS = ("actions", "rewards", "episode_starts", "values", "log_probs", "action_masks")

    def start_round(self) -> None:
        if self.model.rollout_buffer.full:
            self.model.rollout_buffer.reset()
        super().start_round()

    def act(self) -> None:
        model = self.model
        with th.no_grad():
            actions, self._values, self._log_probs = model.policy(obs_as_tensor(model._last_obs, model.device))
        self._actions = actions = actions.cpu().numpy()
        if isinstance(space := model.action_space, spaces.Box):
            actions = actions.clip(space.low, space.high)
        model.env.step_async(actions)

    def observe(self) -> bool:
        model, obs = self.model, self.model._last_obs
        new_obs, rewards, dones, infos = self._step(self._actions)
        for seat in np.flatnonzero(dones):
            if infos[seat].get("TimeLimit.truncated"):
                rewards[seat] += model.gamma * self._value_of(infos[seat]["terminal_observation"]).item()
        masks = {"action_masks": obs["action_mask"]} if isinstance(model, MaskablePPO) else {}
        model.rollout_buffer.add(
            obs, self._actions, rewards, model._last_episode_starts, self._values, self._log_probs, **masks
        )
        model._last_obs = new_obs
        model._last_episode_starts = dones
        return not self.stopped

    def round_is_over(self) -> bool:
        return self.model.rollout_buffer.full

    def end_round(self) -> None:
        model = self.model
        model.rollout_buffer.compute_returns_and_advantage(self._value_of(model._last_obs), model._last_episode_starts)
        super().end_round()
        model._update_current_progress_remaining(model.num_timesteps, self._total)
        model.train()

    @th.no_grad()
    def _value_of(self, obs: Any) -> th.Tensor:
        return self.model.policy.predict_values(self.model.policy.obs_to_tensor(obs)[0])

    def _learner_state(self) -> State:
        rollout = self.model.rollout_buffer
        under_way = _buffer_state(rollout, self._ARRAYS) if rollout.pos and not rollout.full else None
        return super()._learner_state() | {"rollout": under_way}

    def _load_learner_state(self, state: Mapping[str, Any], mid_episode: bool) -> None:
        super()._load_learner_state(state, mid_episode)
        if mid_episode and state.get("rollout"):
            _load_buffer_state(self.model.rollout_buffer, self._ARRAYS, state["rollout"])


class OffPolicyTrainee(_StockTrainee):
    """For DQN."""

    counters = (*Trainee.counters, "_n_calls", "exploration_rate")
    _ARRAYS = ("actions", "rewards", "dones", "timeouts")

    def act(self) -> None:
        model = self.model
        actions, self._actions = model._sample_action(model.learning_starts, None, model.n_envs)
        model.env.step_async(actions)

    def observe(self) -> bool:
        model = self.model
        model._store_transition(model.replay_buffer, self._actions, *self._step(self._actions))
        model._update_current_progress_remaining(model.num_timesteps, self._total)
        model._on_step()
        return not self.stopped

    def round_is_over(self) -> bool:
        return self.model._n_calls % self.model.train_freq.frequency == 0

    def end_round(self) -> None:
        model = self.model
        super().end_round()
        if model.num_timesteps > model.learning_starts:
            one_for_each_step = model.train_freq.frequency * model.n_envs
            gradient_steps = one_for_each_step if model.gradient_steps < 0 else model.gradient_steps
            model.train(gradient_steps=gradient_steps, batch_size=model.batch_size)

    def _learner_state(self) -> State:
        return super()._learner_state() | {"replay": _buffer_state(self.model.replay_buffer, self._ARRAYS)}

    def _load_learner_state(self, state: Mapping[str, Any], mid_episode: bool) -> None:
        super()._load_learner_state(state, mid_episode)
        if state["replay"] is not None:
            _load_buffer_state(self.model.replay_buffer, self._ARRAYS, state["replay"])


def _filled_arrays(buffer: Any, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Views of the part of an SB3 buffer that has been written."""
    arrays = {name: getattr(buffer, name) for name in names if hasattr(buffer, name)}
    arrays |= {f"obs/{key}": array for key, array in buffer.observations.items()}
    arrays |= {f"next_obs/{key}": array for key, array in getattr(buffer, "next_observations", {}).items()}
    return {name: array[: buffer.size()] for name, array in arrays.items()}


def _buffer_state(buffer: Any, names: tuple[str, ...]) -> State:
    return {"pos": buffer.pos, "full": buffer.full, "arrays": _filled_arrays(buffer, names)}


def _load_buffer_state(buffer: Any, names: tuple[str, ...], state: Mapping[str, Any]) -> None:
    buffer.pos = state["pos"]
    buffer.full = state["full"]
    for name, array in _filled_arrays(buffer, names).items():
        array[:] = state["arrays"][name]

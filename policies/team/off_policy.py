"""Collecting episodes into replay."""

import warnings
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.save_util import load_from_pkl, save_to_pkl

from entity_envs.errors import EntityError, endless_episode
from entity_envs.spaces import Arrays, EntitySpace, take
from entity_envs.vector.vec_env import entity_vec_env
from policies.team.augmentation import Permutation
from policies.team.base import TeamAlgorithm, View, merge_axes
from policies.team.replay import OBS, STATE, EpisodeReplay
from policies.team.settings import Count, Settings
from policies.team.staging import EpisodeStaging

_STEPS_BETWEEN_PAUSES = 500


@dataclass(frozen=True)
class ReplaySettings(Settings):
    buffer_size: Count = 5000
    """Episodes that replay keeps."""
    steps_per_episode: Count = 100
    """Their mean length, which fixes the memory reserved. If they are longer, fewer are kept."""
    half_precision: bool = False
    """Store features as float16."""


class OffPolicyTeamAlgorithm(TeamAlgorithm):
    """A round is `train_freq` episodes, then `gradient_steps` updates once enough episodes are stored."""

    def _prepare(self) -> None:
        self.replay_buffer: EpisodeReplay | None = None

    def _setup_model(self) -> None:
        super()._setup_model()
        if self._least_episodes > self.settings.buffer_size:
            raise EntityError(
                f"buffer_size ({self.settings.buffer_size}) is below the {self._least_episodes} episodes "
                "that an update needs."
            )

    @property
    def _least_episodes(self) -> int:
        return self.settings.batch_size if self.settings.learning_starts is None else self.settings.learning_starts

    def reserve_memory(self) -> None:
        if self.replay_buffer is None:
            size, steps = self.settings.buffer_size, self.settings.steps_per_episode
            self.replay_buffer = EpisodeReplay(
                self._example_row(), size, size * (steps + 1), self.settings.half_precision, self.device
            )

    def save_replay_buffer(self, path: Any) -> None:
        """Write the stored episodes, which `save` leaves out. The file is a pickle."""
        self.reserve_memory()
        assert self.replay_buffer is not None
        save_to_pkl(path, self.replay_buffer.stored_episodes(), self.verbose)

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        """Put saved episodes in place of the stored ones. If they don't all fit, the latest stay."""
        episodes, held, self.replay_buffer = load_from_pkl(path, self.verbose), self.replay_buffer, None
        try:
            self.reserve_memory()
            assert self.replay_buffer is not None
            self.replay_buffer.add_stored(episodes)
        except EntityError:
            self.replay_buffer = held
            raise

    def _finish_learning(self) -> None:
        assert self.replay_buffer is not None
        if not self.replay_buffer.episodes and (steps := self._staging.lengths.max()) > self.settings.steps_per_episode:
            warnings.warn(
                f"Nothing was learned, because replay holds whole episodes. {endless_episode(steps)}", stacklevel=3
            )

    def episodes_snapshot(self) -> dict[str, Any]:
        staged = {"arrays": self._staging.arrays, "lengths": self._staging.lengths}
        return super().episodes_snapshot() | {"staged": staged, "waiting": self._episodes_waiting}

    def restore_episodes(self, snapshot: dict[str, Any]) -> None:
        super().restore_episodes(snapshot)
        self._staging.arrays = {key: array.copy() for key, array in snapshot["staged"]["arrays"].items()}
        self._staging.lengths[:], self._episodes_waiting = snapshot["staged"]["lengths"], snapshot["waiting"]

    @abstractmethod
    def _explore(self, obs: dict[str, th.Tensor], episode_start: th.Tensor) -> th.Tensor:
        """Actions [slots, ...] for collecting."""

    @abstractmethod
    def _update(self, replay: EpisodeReplay) -> dict[str, th.Tensor]:
        """Learn from one batch. Returns the figures to log."""

    def _start_episodes(self) -> None:
        assert self.replay_buffer is not None and self.env is not None
        self._hidden: th.Tensor | None = None
        self._staging = EpisodeStaging(
            self._example_row(),
            self.n_worlds,
            self.replay_buffer.n_rows,
            entity_vec_env(self.env).worlds.info.endless_after,
        )
        self._episodes_waiting = 0

    def _collect(self, callback: BaseCallback) -> bool:
        assert self.replay_buffer is not None
        while self._episodes_waiting < self.settings.train_freq and self.num_timesteps < self._total_timesteps:
            view, starts = self._view, th.as_tensor(self._last_episode_starts, device=self.device)
            actions = self._explore(merge_axes(self._tensors(view.obs), 0), starts)
            outcome = self._step_worlds(actions, callback)
            taken = actions.unflatten(0, (self.n_worlds, -1)).cpu().numpy()
            step = {"actions": taken, "reward": outcome.reward, "terminated": outcome.terminated}
            self._staging.append(np.arange(self.n_worlds), _row_of(view) | step)
            if outcome.final:
                ended = np.flatnonzero(outcome.ended)
                self._staging.append(ended, _row_of(outcome.final))
                for world in ended.tolist():
                    self.replay_buffer.add(self._staging.pop(world))
                self._episode_num += len(ended)
                self._episodes_waiting += len(ended)
            if outcome.stop:
                return False
            # However long an episode is, a run must get the chance to checkpoint and stop.
            if self._staging.lengths.max() % _STEPS_BETWEEN_PAUSES == _STEPS_BETWEEN_PAUSES - 1:
                break
        return True

    def train(self) -> None:
        assert self.replay_buffer is not None
        # Many worlds can end at once; the ratio of updates to episodes must not depend on how many.
        rounds, self._episodes_waiting = divmod(self._episodes_waiting, self.settings.train_freq)
        if rounds and self.replay_buffer.episodes and self._episodes_stored() >= self._least_episodes:
            self._record([self._update(self.replay_buffer) for _ in range(rounds * self.settings.gradient_steps)])

    def _permutations(self) -> list[Permutation]:
        return [
            Permutation(self.policy.spec, self.state_spec, self._rng, self.device)
            for _ in range(self.settings.permuted_copies)
        ]

    def _episodes_stored(self) -> int:
        """A ring that is full counts as `buffer_size` episodes, however long they are."""
        assert self.replay_buffer is not None
        full = self.replay_buffer.rows_written >= self.replay_buffer.n_rows
        return self.settings.buffer_size if full else len(self.replay_buffer.episodes)

    def _example_row(self) -> Arrays:
        n_agents = self.policy.n_agents
        obs = {
            key: np.zeros((n_agents, *(box.shape or ())), box.dtype)
            for key, box in self.policy.observation_space.items()
        }
        view = View(take(self._by_world(obs), 0), EntitySpace(self.state_spec).zeros() if self.state_spec else {})
        if isinstance(self.action_space, spaces.Discrete):
            actions: np.ndarray = np.zeros(n_agents, np.int32)
        else:
            actions = np.zeros((n_agents, self.policy.spec.n_actions), np.float32)
        return _row_of(view) | {
            "actions": actions,
            "reward": np.zeros((), np.float32),
            "terminated": np.zeros((), bool),
        }


def _row_of(view: View) -> Arrays:
    return {OBS + key: array for key, array in view.obs.items()} | {
        STATE + key: array for key, array in view.state.items()
    }

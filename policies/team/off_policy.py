"""Collecting episodes into replay."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback

from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays, EntitySpace, take
from entity_envs.spec import checked_count
from policies.team.augmentation import Permutation
from policies.team.base import TeamAlgorithm, View, merge_axes
from policies.team.replay import OBS, STATE, EpisodeReplay
from policies.team.staging import EpisodeStaging


class OffPolicyTeamAlgorithm(TeamAlgorithm):
    """A round is `train_freq` episodes, then `gradient_steps` updates once `learning_starts` are stored.

    :param buffer_size: episodes that replay keeps
    :param steps_per_episode: their mean length, which fixes the memory reserved. If they are longer, fewer are kept.
    :param half_precision: store features as float16
    :param permuted_copies: extra updates on copies of each batch, with its entities and agents reordered
    """

    def __init__(
        self,
        policy: Any,
        env: Any,
        learning_rate: Any,
        buffer_size: int,
        steps_per_episode: int,
        half_precision: bool,
        learning_starts: int,
        train_freq: int,
        gradient_steps: int,
        permuted_copies: int,
        **common: Any,
    ) -> None:
        super().__init__(policy, env, learning_rate, **common)
        if learning_starts > buffer_size:
            raise EntityError(
                f"buffer_size ({buffer_size}) is below the {learning_starts} episodes that an update needs."
            )
        if gradient_steps < 1 or train_freq < 1:
            raise EntityError(
                f"gradient_steps and train_freq must be at least 1, not {gradient_steps} and {train_freq}."
            )
        self.buffer_size = buffer_size
        self.steps_per_episode = steps_per_episode
        self.half_precision = half_precision
        self.learning_starts = learning_starts
        self.train_freq = train_freq
        self.gradient_steps = gradient_steps
        self.permuted_copies = checked_count("permuted_copies", permuted_copies, 0)
        self.replay_buffer: EpisodeReplay | None = None

    def reserve_memory(self) -> None:
        if self.replay_buffer is None:
            n_rows = self.buffer_size * (self.steps_per_episode + 1)
            self.replay_buffer = EpisodeReplay(
                self._example_row(), self.buffer_size, n_rows, self.half_precision, self.device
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
        assert self.replay_buffer is not None
        self._hidden: th.Tensor | None = None
        self._staging = EpisodeStaging(self._example_row(), self.n_worlds, self.replay_buffer.n_rows)
        self._episodes_waiting = 0

    def _collect(self, callback: BaseCallback) -> bool:
        assert self.replay_buffer is not None
        while self._episodes_waiting < self.train_freq and self.num_timesteps < self._total_timesteps:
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
        return True

    def train(self) -> None:
        assert self.replay_buffer is not None
        # Many worlds can end at once; the ratio of updates to episodes must not depend on how many.
        rounds, self._episodes_waiting = divmod(self._episodes_waiting, self.train_freq)
        if rounds and self.replay_buffer.episodes and self._episodes_stored() >= self.learning_starts:
            self._record([self._update(self.replay_buffer) for _ in range(rounds * self.gradient_steps)])

    def _permutations(self) -> list[Permutation]:
        return [
            Permutation(self.policy.spec, self.state_spec, self._rng, self.device) for _ in range(self.permuted_copies)
        ]

    def _episodes_stored(self) -> int:
        """A ring that is full counts as `buffer_size` episodes, however long they are."""
        assert self.replay_buffer is not None
        full = self.replay_buffer.rows_written >= self.replay_buffer.n_rows
        return self.buffer_size if full else len(self.replay_buffer.episodes)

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

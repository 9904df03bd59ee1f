"""Learning from a replay of whole episodes."""

from abc import abstractmethod
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from stable_baselines3.common.save_util import open_path, save_to_pkl

from entity_envs.errors import EntityError, endless_episode
from entity_envs.spaces import Arrays, EntitySpace, take
from entity_envs.unpickling import read_values
from policies.team.common.algorithm import TeamAlgorithm
from policies.team.common.augmentation import Permutation
from policies.team.common.experience import Step, as_arrays
from policies.team.common.learner import Figures, Learner
from policies.team.common.replay import OBS, STATE, EpisodeReplay
from policies.team.common.settings import Count, Settings
from policies.team.common.staging import EpisodeStaging

_RESET_TOO_OFTEN = (
    "The worlds were always reset before one ended. Evaluate on other worlds, and give further calls of learn "
    "reset_num_timesteps=False."
)


@dataclass(frozen=True)
class ReplaySettings(Settings):
    buffer_size: Count = 5000
    """Episodes that replay keeps."""
    steps_per_episode: Count = 100
    """Their mean length, which fixes the memory reserved. If they are longer, fewer are kept."""
    half_precision: bool = False
    """Store features as float16."""


class OffPolicyLearner(Learner):
    """A round is `train_freq` episodes, then `gradient_steps` updates once enough episodes are stored.

    Replay holds raw values, which are normalised as a batch is read.
    """

    can_pause = True

    def __init__(self, policy: Any, settings: Any, rng: np.random.Generator) -> None:
        super().__init__(policy, settings, rng)
        self.replay: EpisodeReplay | None = None
        self._staging, self._episodes_waiting, self._steps_cut_off = EpisodeStaging(), 0, 0
        if self._least_episodes > settings.buffer_size:
            raise EntityError(
                f"buffer_size ({settings.buffer_size}) is below the {self._least_episodes} episodes "
                "that an update needs."
            )

    @abstractmethod
    def learn_from(self, replay: EpisodeReplay) -> dict[str, Any]:
        """Learn from one batch. Returns the figures to log."""

    def prepare(self) -> None:
        if self.replay is not None:
            return
        policy, size = self.policy, max(round(self.settings.buffer_size * self.share), self._least_episodes)
        obs = {key: np.zeros((policy.n_agents, *box.shape), box.dtype) for key, box in policy.observation_space.items()}
        state = EntitySpace(policy.state_spec).zeros() if self.read.reads_state else {}
        row = _row_of({"alive": np.zeros((policy.n_agents, 1), np.int8)} | obs, state)
        row |= {"actions": policy.actions.blank(policy.n_agents), "terminated": np.zeros((), bool)}
        row["reward"] = np.zeros((policy.n_agents,) if self.own_rewards else (), np.float32)
        n_rows = size * (self.settings.steps_per_episode + 1)
        self.replay = EpisodeReplay(row, size, n_rows, self.settings.half_precision, policy.device)

    def start_episodes(self) -> None:
        super().start_episodes()
        self._steps_cut_off += self._staging.lengths.max(initial=0)
        self._staging = EpisodeStaging()

    def observe(self, step: Step) -> None:
        assert self.replay is not None
        reward = step.own_rewards if self.own_rewards else step.team_reward
        outcome = as_arrays({"actions": step.actions, "reward": reward}) | {"terminated": step.terminated}
        self._staging.append(_row_of(*map(as_arrays, step.view)) | outcome)
        if (longest := self._staging.lengths.max()) >= self.replay.n_rows:
            raise EntityError(
                f"An episode has filled all {self.replay.n_rows} rows of the replay. "
                "Raise steps_per_episode, or give the game a time limit."
            )
        if longest > self.endless_after:
            raise endless_episode(longest - 1)
        if ended := np.flatnonzero(step.ended).tolist():
            final = _row_of(*map(as_arrays, step.final))
            for world in ended:
                self.replay.add(self._staging.pop(world, take(final, world)))
            self._episodes_waiting += len(ended)

    def update_due(self) -> bool:
        return self._episodes_waiting >= self.settings.train_freq

    def update(self) -> list[Figures]:
        replay = self.replay
        assert replay is not None
        # Many worlds can end at once; the ratio of updates to episodes must not depend on how many.
        rounds, self._episodes_waiting = divmod(self._episodes_waiting, self.settings.train_freq)
        # A ring that is full has enough episodes, however long they are.
        if not replay.episodes or (len(replay.episodes) < self._least_episodes and replay.rows_written < replay.n_rows):
            return []
        return [self.learn_from(replay) for _ in range(rounds * self.settings.gradient_steps)]

    def finish(self) -> None:
        steps = self._staging.lengths.max(initial=0)
        if self.replay and not self.replay.episodes and steps + self._steps_cut_off > self.settings.steps_per_episode:
            reason = _RESET_TOO_OFTEN if self._steps_cut_off > steps else endless_episode(steps)
            raise EntityError(f"Nothing was learned, because replay holds whole episodes. {reason}")

    def state_dict(self) -> dict[str, Any]:
        """Without the replay, which has a snapshot of its own and may be left out."""
        state = super().state_dict()
        state["episodes"] |= {"staged": vars(self._staging), "waiting": self._episodes_waiting}
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._staging = EpisodeStaging(**deepcopy(state["episodes"]["staged"]))
        self._episodes_waiting = state["episodes"]["waiting"]

    def permutations(self) -> list[Permutation]:
        state_spec = self.policy.state_spec if self.read.reads_state else None
        return [
            Permutation(self.policy.actions, state_spec, self.rng, self.read.device)
            for _ in range(self.settings.permuted_copies)
        ]

    @property
    def _least_episodes(self) -> int:
        return self.settings.batch_size if self.settings.learning_starts is None else self.settings.learning_starts


class OffPolicyAlgorithm(TeamAlgorithm):
    """SB3's interface to the learner's replay."""

    @property
    def replay_buffer(self) -> EpisodeReplay | None:
        return self.learner.replay

    @replay_buffer.setter
    def replay_buffer(self, replay: EpisodeReplay | None) -> None:
        self.learner.replay = replay

    def save_replay_buffer(self, path: Any) -> None:
        """Write the stored episodes, which `save` leaves out."""
        stored: list[Any] = [learner.replay.stored_episodes() if learner.replay else [] for learner in self.learners]
        save_to_pkl(path, stored[0] if len(stored) == 1 else dict(enumerate(stored)), self.verbose)

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        """Put saved episodes in place of the stored ones. If they don't all fit, the latest stay."""
        self.reserve_memory()
        with open_path(path, "r", suffix="pkl") as file:
            stored = read_values(file, path)
        if len(stored := list(stored.values()) if isinstance(stored, dict) else [stored]) != len(self.learners):
            raise EntityError("The saved episodes are of another mixture than this model's.")
        for learner, episodes in zip(self.learners, stored, strict=True):
            learner.replay.replace_episodes(episodes)


def _row_of(obs: Arrays, state: Arrays) -> Arrays:
    return {OBS + key: array for key, array in obs.items()} | {STATE + key: array for key, array in state.items()}

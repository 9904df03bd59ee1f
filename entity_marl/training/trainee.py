"""One team's training: what goes into its checkpoints, and how it goes on from one."""

import logging
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from entity_envs.vector.vec_env import entity_vec_env
from entity_marl.settings.config import TrainConfig
from entity_marl.store.checkpoints import Checkpoint, Checkpoints, weights_of
from entity_marl.store.folder import RunFolder
from entity_marl.training.recorder import Recorder
from entity_marl.training.sparring import Sparring
from policies.snapshots import restore_snapshot, take_snapshot

_LEAST_STEPS_IN_A_TURN = 25

_log = logging.getLogger(__name__)


class Trainee(BaseCallback):
    """It trains in turns, each of which ends between an update and the next rollout.

    :ivar goes_on: set to False, it ends the training at the next step
    """

    def __init__(
        self, run: RunFolder, config: TrainConfig, recorder: Recorder, sparring: Sparring, hooks: Sequence[BaseCallback]
    ) -> None:
        super().__init__()
        self.model: Any = recorder.model
        self.run, self.config, self.recorder, self.sparring, self._hooks = run, config, recorder, sparring, hooks
        self._batch, self._normalizer = entity_vec_env(self.training_env), self.model.get_vec_normalize_env()
        self.goes_on, self._in_rollout, self._turn_ends = True, False, 0

    def learn(self, end_turn: Callable[[], None]) -> None:
        """The first turn ends before the first step."""
        self._end_turn, steps = end_turn, self.recorder.total_steps - self.recorder.steps
        slots, options = -(-steps * self._batch.num_envs // self._batch.n_worlds), {"reset_num_timesteps": False}
        if self.config.curriculum:  # The mean size of a team shifts.
            slots, options = steps, options | {"in_world_steps": True}
        if steps > 0:
            self.model.learn(slots, [self.recorder, self, *self._hooks], log_interval=None, **options)

    def _on_step(self) -> bool:
        return self.goes_on

    def _on_rollout_start(self) -> None:
        if self.n_calls >= self._turn_ends:
            self._end_turn()
            self.sparring.refresh()
            # A Q-learner's rollout may be a single step, which takes less time than a refresh.
            self._turn_ends = self.n_calls + _LEAST_STEPS_IN_A_TURN * bool(self._batch.info.others)
        self._in_rollout = True

    def _on_rollout_end(self) -> None:
        self._in_rollout = False

    def save(self, steps_of_teams: list[int], *, final: bool = False) -> None:
        """Saving changes nothing, so its timing doesn't matter."""
        snapshot, steps = take_snapshot(self.model), self.recorder.steps
        drop_replay = final and self.config.keep_replay is False
        training = {
            "learner": snapshot | {"replay": None} if drop_replay else snapshot,
            "without_replay": drop_replay and snapshot["replay"] is not None,
            # If a callback ended the run, the learner hasn't seen the worlds' last step.
            "worlds": None if self._in_rollout else self._batch.snapshot(),
            "normalizer": self._normalizer and self._normalizer.episodes_snapshot(),
            "pool": self.sparring.pool,
        }
        parts = {
            "play": self.recorder.play,
            "metrics": self.recorder.snapshot(),
            "training": training,
            "steps_of_teams": steps_of_teams,
        }
        Checkpoints(self.run.checkpoint_folder).save(steps, weights_of(self.model, steps) | parts)

    def restore(self, checkpoint: Checkpoint) -> None:
        """All but the weights and their statistics."""
        self.recorder.restore(checkpoint["metrics"])
        steps, training = self.recorder.steps, checkpoint["training"]
        if mid_episode := training is not None and training["worlds"] is not None:
            self._batch.restore(training["worlds"])
            if self._normalizer:
                self._normalizer.restore_episodes(training["normalizer"])
        else:
            # Neither the episodes that the run began with, nor those that any run is scored on.
            self._batch.seed((steps + 2) << 32 | self.config.seed)
        if training is None:
            _log.warning("This checkpoint holds only weights. The optimiser, any replay and the episodes start afresh.")
            self.model.num_timesteps = steps * self._batch.n_agents
            return
        if training["without_replay"]:
            _log.warning("The replay was not kept (--keep-replay), and starts empty.")
        self.sparring.pool = deepcopy(training["pool"])
        restore_snapshot(self.model, training["learner"], mid_episode=mid_episode)

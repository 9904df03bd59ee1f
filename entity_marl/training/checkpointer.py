"""When a run is checkpointed, what goes into a checkpoint, and how training goes on from one."""

import logging
import time
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from entity_envs.vector.vec_env import entity_vec_env
from entity_marl.settings.config import TrainConfig
from entity_marl.store.checkpoints import Checkpoint, Checkpoints, bytes_in, weights_of
from entity_marl.training.attendant import Attendant, Stopped
from entity_marl.training.recorder import Recorder
from policies.snapshots import restore_snapshot, take_snapshot

_CHECKPOINTS_PER_RUN = 10
_SMALL_REPLAY = 200 * 10**6  # bytes

_log = logging.getLogger(__name__)


class Checkpointer(BaseCallback):
    """Saves between an update and the next rollout. Saving changes nothing, so its timing doesn't matter."""

    def __init__(self, checkpoints: Checkpoints, config: TrainConfig, recorder: Recorder, attendant: Attendant) -> None:
        super().__init__()
        self.model: Any = recorder.model
        self._checkpoints, self._config, self._recorder, self._attendant = checkpoints, config, recorder, attendant
        self._batch, self._normalizer = entity_vec_env(self.training_env), self.model.get_vec_normalize_env()
        self._saved_steps, self._saved_at = 0, time.monotonic()
        self._in_rollout = False

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        steps, signal_number = self._recorder.steps, self._attendant.signal_number
        overdue = time.monotonic() - self._saved_at >= self._config.checkpoint_seconds
        if signal_number or overdue or steps - self._saved_steps >= self._recorder.total_steps / _CHECKPOINTS_PER_RUN:
            self._save(take_snapshot(self.model))
        if signal_number:
            raise Stopped(signal_number, f"Stopped after {steps:,} steps.")
        self._in_rollout = True

    def _on_rollout_end(self) -> None:
        self._in_rollout = False

    def save_final(self) -> None:
        snapshot, keep = take_snapshot(self.model), self._config.keep_replay
        if keep is False or (keep is None and bytes_in(snapshot["replay"]) > _SMALL_REPLAY):
            self._save(snapshot | {"replay": None}, without_replay=snapshot["replay"] is not None)
        else:
            self._save(snapshot)

    def _save(self, snapshot: dict[str, Any], *, without_replay: bool = False) -> None:
        steps = self._recorder.steps
        training = {
            "learner": snapshot,
            "without_replay": without_replay,
            # If a callback ended the run, the learner hasn't seen the worlds' last step.
            "worlds": None if self._in_rollout else self._batch.snapshot(),
            "normalizer": self._normalizer and self._normalizer.episodes_snapshot(),
        }
        parts = {"metrics": self._recorder.snapshot(), "training": training}
        self._checkpoints.save(steps, weights_of(self.model, steps) | parts)
        self._saved_steps, self._saved_at = steps, time.monotonic()

    def restore(self, checkpoint: Checkpoint) -> None:
        """All but the weights and their statistics."""
        self._recorder.restore(checkpoint["metrics"])
        self._saved_steps, training = self._recorder.steps, checkpoint["training"]
        if mid_episode := training is not None and training["worlds"] is not None:
            self._batch.restore(training["worlds"])
            if self._normalizer:
                self._normalizer.restore_episodes(training["normalizer"])
        else:
            # Neither the episodes that the run began with, nor those that any run is scored on.
            self._batch.seed((self._saved_steps + 2) << 32 | self._config.seed)
        if training is None:
            _log.warning("This checkpoint holds only weights. The optimiser, any replay and the episodes start afresh.")
            self.model.num_timesteps = self._saved_steps * self._batch.n_agents
            return
        if training["without_replay"]:
            _log.warning("The replay was not kept (--keep-replay), and starts empty.")
        restore_snapshot(self.model, training["learner"], mid_episode=mid_episode)

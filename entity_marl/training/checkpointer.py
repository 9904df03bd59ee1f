"""When a run is checkpointed, what goes into a checkpoint, and how training goes on from one."""

import time
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from entity_envs import EntityNormalize
from entity_envs.vector.vec_env import entity_vec_env
from entity_marl.settings.config import TrainConfig
from entity_marl.store.checkpoints import Checkpoint, Checkpoints
from entity_marl.training.recorder import Recorder
from entity_marl.training.stopping import Stopped, StopRequest
from policies.snapshots import restore_snapshot, take_snapshot

_CHECKPOINTS_PER_RUN = 10


class Checkpointer(BaseCallback):
    """Saves between an update and the next rollout. Saving changes nothing, so its timing doesn't matter."""

    def __init__(
        self,
        checkpoints: Checkpoints,
        model: Any,
        envs: EntityNormalize,
        recorder: Recorder,
        config: TrainConfig,
        stop: StopRequest,
    ) -> None:
        super().__init__()
        self.model = model
        self._checkpoints, self._envs, self._recorder = checkpoints, envs, recorder
        self._config, self._stop = config, stop
        self._saved_steps, self._saved_at = 0, time.monotonic()

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        steps, signal_number = self._recorder.steps, self._stop.signal_number
        overdue = time.monotonic() - self._saved_at >= self._config.checkpoint_seconds
        if signal_number or overdue or steps - self._saved_steps >= self._recorder.total_steps / _CHECKPOINTS_PER_RUN:
            training = {
                "learner": take_snapshot(self.model),
                "worlds": entity_vec_env(self._envs).snapshot(),
                "normalizer": self._envs.episodes_snapshot(),
            }
            self._save(training)
        if signal_number:
            raise Stopped(signal_number, f"Stopped after {steps:,} steps.")

    def save_final(self) -> None:
        """Without what only further training needs, above all the replay."""
        self._save(None)

    def _save(self, training: dict[str, Any] | None) -> None:
        steps, weights = self._recorder.steps, self.model.policy.state_dict()
        for name, tensor in weights.items():
            if not tensor.isfinite().all():
                raise FloatingPointError(f"Training has diverged: {name} is not finite after {steps:,} steps.")
        parts = {"policy": weights, "normalizer": self._envs.statistics(), "metrics": self._recorder.snapshot()}
        self._checkpoints.save(steps, parts | {"training": training})
        self._saved_steps, self._saved_at = steps, time.monotonic()

    def restore(self, checkpoint: Checkpoint) -> None:
        self.model.policy.load_state_dict(checkpoint["policy"])
        self._envs.set_statistics(checkpoint["normalizer"])
        self._recorder.restore(checkpoint["metrics"])
        self._saved_steps = self._recorder.steps
        if (training := checkpoint["training"]) is None:
            return
        if mid_episode := training["worlds"] is not None:
            entity_vec_env(self._envs).restore(training["worlds"])
            self._envs.restore_episodes(training["normalizer"])
        else:
            # Neither the episodes that the run began with, nor those that any run is scored on.
            self._envs.seed((self._saved_steps + 2) << 32 | self._config.seed)
        restore_snapshot(self.model, training["learner"], mid_episode=mid_episode)

"""One team of a run: what goes into its checkpoints, and how it goes on from one."""

import logging
import math
from collections.abc import Sequence
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from entity_marl.settings.config import TrainConfig
from entity_marl.store.checkpoints import Checkpoint, Checkpoints, weights_of
from entity_marl.store.folder import RunFolder
from entity_marl.training.recorder import Recorder
from entity_marl.training.self_play import OpponentPool
from policies.training import trainee_of
from policies.training.trainer import State

_log = logging.getLogger(__name__)


class TeamRun:
    """:param callbacks: the user's"""

    def __init__(
        self,
        folder: RunFolder,
        config: TrainConfig,
        recorder: Recorder,
        callbacks: Sequence[BaseCallback],
        pool: OpponentPool | None,
    ) -> None:
        self.folder = folder
        self.config = config
        self.recorder = recorder
        self.callbacks = [recorder, *callbacks]
        self.pool = pool
        self.trainee = trainee_of(recorder.model)

    def arguments_of_learn(self) -> dict[str, Any]:
        """For the steps that are left."""
        steps = max(self.recorder.total_steps - self.recorder.steps, 1)
        arguments = {"reset_num_timesteps": False, "log_interval": None}
        if self.config.curriculum:  # The mean size of a team shifts.
            return arguments | {"total_timesteps": steps, "in_world_steps": True}
        batch = self.trainee.batch
        return arguments | {"total_timesteps": math.ceil(steps * batch.num_envs / batch.n_worlds)}

    def save(self, state: State, steps_of_teams: list[int], *, final: bool) -> None:
        """:param state: the trainee's"""
        drop_replay = final and self.config.keep_replay is False and state["learner"]["replay"] is not None
        if drop_replay:
            state["learner"]["replay"] = None
        steps = self.recorder.steps
        checkpoint = weights_of(self.trainee.model, steps) | {
            "play": self.recorder.play,
            "metrics": self.recorder.snapshot(),
            "training": state | {"without_replay": drop_replay} | (self.pool.state_dict() if self.pool else {}),
            "steps_of_teams": steps_of_teams,
        }
        Checkpoints(self.folder.checkpoint_folder).save(steps, checkpoint)

    def restore(self, checkpoint: Checkpoint) -> None:
        """All but the weights and their statistics."""
        self.recorder.restore(checkpoint["metrics"])
        steps, state, batch = self.recorder.steps, checkpoint["training"], self.trainee.batch
        if state is None or state["worlds"] is None:
            # Neither the episodes that the run began with, nor those that any run is scored on.
            batch.seed((steps + 2) << 32 | self.config.seed)
        if state is None:
            _log.warning("This checkpoint holds only weights. The optimiser, any replay and the episodes start afresh.")
            self.trainee.model.num_timesteps = steps * batch.n_agents
            return
        if state["without_replay"]:
            _log.warning("The replay was not kept (--keep-replay), and starts empty.")
        if self.pool:
            self.pool.load_state_dict(state)
        self.trainee.load_state_dict(state)

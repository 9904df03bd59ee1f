"""One team of a run: what goes into its checkpoints, and how it goes on from one."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from entity_envs.vector.vec_env import entity_vec_env
from entity_marl.isolation import seed_globals
from entity_marl.settings.config import TrainConfig
from entity_marl.store.checkpoints import Checkpoint, Checkpoints, weights_of
from entity_marl.store.folder import RunFolder
from entity_marl.training.recorder import Counter, Recorder
from entity_marl.training.self_play import OpponentPool
from policies.ranks import Ranks
from policies.training import trainee_of
from policies.training.trainer import State

_log = logging.getLogger(__name__)


class TeamRun:
    """:param callbacks: the user's"""

    def __init__(
        self,
        folder: RunFolder,
        config: TrainConfig,
        recorder: Counter,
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
        steps = max(math.ceil((self.recorder.total_steps - self.recorder.steps) / self.recorder.ranks.size), 1)
        arguments = {"reset_num_timesteps": False, "log_interval": None}
        if self.config.curriculum:  # The mean size of a team shifts.
            return arguments | {"total_timesteps": steps, "in_world_steps": True}
        batch = self.trainee.batch
        return arguments | {"total_timesteps": math.ceil(steps * batch.num_envs / batch.n_worlds)}

    def save(self, state: State, steps_of_teams: list[int], *, final: bool) -> None:
        """:param state: the trainee's"""
        self.recorder.collect_episodes()
        own = state | (self.pool.state_dict() if self.pool else {})
        states = self.recorder.ranks.gathered(own)
        if not isinstance(self.recorder, Recorder):
            return
        drop_replay = final and self.config.keep_replay is False and state["learner"]["replay"] is not None
        if drop_replay:
            state["learner"]["replay"] = None
        steps = self.recorder.steps
        checkpoint = weights_of(self.trainee.model, steps) | {
            "play": self.recorder.play,
            "metrics": self.recorder.snapshot(),
            "training": own | {"without_replay": drop_replay, "other_ranks": states[1:]},
            "steps_of_teams": steps_of_teams,
        }
        Checkpoints(self.folder.checkpoint_folder).save(steps, checkpoint)

    def restore(self, checkpoint: Checkpoint) -> None:
        """All but the weights and their statistics."""
        self.recorder.restore(checkpoint["metrics"])
        steps, state, batch = self.recorder.steps, checkpoint["training"], self.trainee.batch
        ranks, model = self.recorder.ranks, self.trainee.model
        is_regrouped = state is not None and len(state["other_ranks"]) != ranks.size - 1
        if is_regrouped:
            state = state | {"worlds": None}
        elif state and not ranks.leads:
            state = state | state["other_ranks"][ranks.rank - 1]
        # Neither the episodes that the run began with, nor those that any run is scored on.
        seed = (steps + 2) << 32 | self.config.seed
        if state is None or state["worlds"] is None:
            batch.seed(seed_of_rank(seed, ranks))
        if state is None:
            _log.warning("This checkpoint holds only weights. The optimiser, any replay and the episodes start afresh.")
            model.num_timesteps = steps * batch.n_agents // ranks.size
            return
        if state["without_replay"]:
            _log.warning("The replay was not kept (--keep-replay), and starts empty.")
        if self.pool:
            self.pool.load_state_dict(state)
        self.trainee.load_state_dict(state)
        if is_regrouped:
            for counter in ("num_timesteps", "_absent_slots"):  # They count one rank's steps.
                setattr(model, counter, getattr(model, counter) * (1 + len(state["other_ranks"])) // ranks.size)
            seed_apart(model, seed, ranks)


def seed_of_rank(seed: int, ranks: Ranks) -> int:
    """The leader's is the seed itself. The others' are no run's, test's or score's."""
    return seed + (ranks.rank << 100)


def seed_apart(model: Any, seed: int, ranks: Ranks) -> None:
    """Give a follower worlds and random numbers of its own."""
    if not ranks.leads:
        own = seed_of_rank(seed, ranks)
        entity_vec_env(model.get_env()).seed(own)
        model.learner.rng.bit_generator.state = np.random.default_rng(own).bit_generator.state
        seed_globals(own)

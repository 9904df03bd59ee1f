"""A team learner's part in the loop of training."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch as th

from policies.migrations import upgraded_snapshot
from policies.schedules import share_of_rate
from policies.training.trainer import State, Trainee
from policies.transfer import statistics_of

_STEPS_BETWEEN_PAUSES = 500
"""However long an episode is, a run must get the chance to checkpoint and stop."""


class TeamTrainee(Trainee):
    """For a `TeamAlgorithm`, whose collector has its learners act and observe."""

    counters = (*Trainee.counters, "_absent_slots")

    def begin(
        self,
        total_timesteps: int,
        callback: Any = None,
        log_interval: int | None = 10,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        in_world_steps: bool = False,
        **options: Any,
    ) -> None:
        model = self.model
        model.reserve_memory()
        restarting = reset_num_timesteps or model._last_obs is None
        if reset_num_timesteps:
            model._absent_slots = 0
        if in_world_steps:
            total_timesteps *= model.policy.n_agents
        with model.collector.passing_raw():
            total_timesteps, self.callback = model._setup_learn(
                total_timesteps, callback, reset_num_timesteps, tb_log_name or type(model).__name__, progress_bar
            )
        self._in_world_steps = in_world_steps
        self._total = total_timesteps + (model._absent_slots if in_world_steps else 0)
        self._share_of_this_call = 1 - self.progress
        self._log_interval = log_interval
        self._rounds = 0
        for learner in model.learners:
            learner.world_steps = model.world_steps
            learner.progress_remaining = max(1 - self.progress, 0)
            learner.begin()
        if restarting:
            model.collector.begin(model._last_obs)
        self.callback.on_training_start({"self": model, "total_timesteps": total_timesteps}, {})

    @property
    def progress(self) -> float:
        done = self.model.num_timesteps + (self.model._absent_slots if self._in_world_steps else 0)
        return done / self._total if self._total else 1

    @property
    def can_be_saved(self) -> bool:
        learner = self.model.learner
        return not self.in_round or learner.can_pause or learner.saves_rollout

    def start_round(self) -> None:
        self.model.set_training_mode(False)
        super().start_round()
        self.model.read_settings()
        self.model.collector.start_round(self.progress)
        self._steps_in_round = 0

    @th.no_grad()
    def act(self) -> None:
        self.model.collector.act()

    def observe(self) -> bool:
        model, batch = self.model, self.batch
        with th.no_grad():
            shown = model.collector.observe()
        self._steps_in_round += 1
        model.num_timesteps += batch.seats_stepped
        model._absent_slots += batch.worlds_stepped * batch.n_agents - batch.seats_stepped
        model._episode_num += len(batch.finished)
        model._last_obs = shown["new_obs"]
        model._last_episode_starts = shown["dones"]
        model._update_info_buffer(shown["reports"], np.ones(len(shown["reports"]), bool))
        for learner in model.learners:
            learner.world_steps = model.world_steps
        self.callback.update_locals(shown)
        self.stopped = not self.callback.on_step()
        return not self.stopped

    def round_is_over(self) -> bool:
        wants_a_pause = self._steps_in_round == _STEPS_BETWEEN_PAUSES or self.progress >= 1
        return bool(self.model.learners_due()) or (wants_a_pause and self.model.learner.can_pause)

    def end_round(self) -> None:
        model = self.model
        super().end_round()
        model.read_settings()
        model._current_progress_remaining = max(1 - self.progress, 0)
        model.share_of_rate = share_of_rate(
            remaining=model._current_progress_remaining / self._share_of_this_call,
            round_share=self._steps_in_round * self.batch.num_envs / self._total / self._share_of_this_call,
            anneal=model.settings.anneal and not callable(model.learning_rate),
        )
        if model.shares_of_a_run:
            model.share_of_rate = model.shares_of_a_run(model._current_progress_remaining)
        if model.learners_due():
            model.train()
        self._rounds += 1
        if self._log_interval and self._rounds % self._log_interval == 0:
            model.dump_logs()

    def finish(self) -> None:
        super().finish()
        for learner in self.model.learners:
            learner.finish()
        self.model.collector.finish()

    def _learner_state(self) -> State:
        learners = self.model.learners
        replays = [learner.replay.snapshot() for learner in learners if getattr(learner, "replay", None)]
        return {"learners": [learner.state_dict() for learner in learners], "replay": replays or None}

    def _load_learner_state(self, state: Mapping[str, Any], mid_episode: bool) -> None:
        model = self.model
        state = upgraded_snapshot(dict(state), model, statistics_of(model))
        model.reserve_memory()
        for learner, saved in zip(model.learners, state["learners"], strict=True):
            learner.load_state_dict(saved)
            if not mid_episode and learner.saves_rollout:
                learner.restored_rollout = []
        for learner, replay in zip(model.learners, state["replay"] or (), strict=False):
            learner.replay.restore(replay)
        if mid_episode:
            model.collector.resume()
            model._last_obs = self.batch.present_obs()

"""Driving a run's trainer, and what happens at its pauses: checkpoints, signals and new opponents."""

import time
from collections.abc import Callable, Sequence

from stable_baselines3.common.callbacks import BaseCallback

from entity_marl.training.attendant import Attendant, Stopped
from entity_marl.training.team import TeamRun
from policies.training import Trainer, has_its_own_loop

_CHECKPOINTS_PER_RUN = 10


class Driver:
    def __init__(self, teams: Sequence[TeamRun], attendant: Attendant) -> None:
        self._teams = teams
        self._attendant = attendant
        self._trainer = Trainer([team.trainee for team in teams])
        self._ranks = teams[0].recorder.ranks
        self._saved_steps = teams[0].recorder.steps
        self._saved_at = time.monotonic()

    def train(self) -> None:
        """To the run's end, where all teams are saved."""
        first = self._teams[0]
        if len(self._teams) == 1 and has_its_own_loop(first.trainee.model):
            pauses = _Pauses(self._pause)
            first.trainee.model.learn(callback=[pauses, *first.callbacks], **first.arguments_of_learn())
            first.trainee.stopped = pauses.in_rollout
        else:
            for team in self._teams:
                team.trainee.begin(callback=team.callbacks, **team.arguments_of_learn())
            for _ in self._trainer.iterate():
                self._pause()
        self._save(final=True)

    def _pause(self) -> None:
        first = self._teams[0]
        steps, total = first.recorder.steps, first.recorder.total_steps
        overdue = time.monotonic() - self._saved_at >= first.config.checkpoint_seconds
        signal_number, is_overdue = self._ranks.largest(self._attendant.signal_number or 0, overdue)
        if signal_number or is_overdue or steps - self._saved_steps >= total / _CHECKPOINTS_PER_RUN:
            self._save(final=False)
        if signal_number:
            raise Stopped(signal_number, f"Stopped after {steps:,} steps.")
        if first.pool:
            first.pool.refresh(steps)

    def _save(self, *, final: bool) -> None:
        """Saving changes nothing, so its timing doesn't matter."""
        steps = [team.recorder.steps for team in self._teams]
        for team, state in zip(self._teams, self._trainer.state_dict(), strict=True):
            team.save(state, steps, final=final)
        self._saved_steps = steps[0]
        self._saved_at = time.monotonic()


class _Pauses(BaseCallback):
    """Inside a model's own `learn`, the start of a rollout is the place to pause."""

    def __init__(self, pause: Callable[[], None]) -> None:
        super().__init__()
        self._pause = pause
        self.in_rollout = False

    def _on_rollout_start(self) -> None:
        self._pause()
        self.in_rollout = True

    def _on_rollout_end(self) -> None:
        self.in_rollout = False

    def _on_step(self) -> bool:
        return True

"""Teams take turns to train, and are checkpointed together between turns."""

import time
from collections.abc import Sequence
from functools import partial

from greenlet import getcurrent, greenlet

from entity_marl.training.attendant import Attendant, Stopped
from entity_marl.training.trainee import Trainee

_CHECKPOINTS_PER_RUN = 10


class Turns:
    def __init__(self, trainees: Sequence[Trainee], attendant: Attendant) -> None:
        self._trainees, self._attendant = trainees, attendant
        self._saved_steps, self._saved_at = trainees[0].recorder.steps, time.monotonic()

    def take_all(self) -> None:
        if len(self._trainees) == 1:
            self._trainees[0].learn(self._save_if_due)
        else:
            self._alternate()
        self._save(final=True)

    def _alternate(self) -> None:
        """SB3's `learn` is one loop from start to end, so each runs in a greenlet. Whoever is behind goes next."""
        end_turn = getcurrent().switch
        loops = {trainee: greenlet(partial(trainee.learn, end_turn)) for trainee in self._trainees}
        try:
            for loop in loops.values():
                loop.switch()
            while waiting := [trainee for trainee, loop in loops.items() if not loop.dead]:
                self._save_if_due()
                trainee = min(waiting, key=lambda each: each.recorder.steps)
                loops[trainee].switch()
                if loops[trainee].dead and trainee.recorder.steps < trainee.recorder.total_steps:
                    for other in waiting:  # A callback has ended the run.
                        other.goes_on = False
        finally:
            for loop in loops.values():
                loop.throw()

    def _save_if_due(self) -> None:
        first, signal_number = self._trainees[0], self._attendant.signal_number
        steps, total = first.recorder.steps, first.recorder.total_steps
        overdue = time.monotonic() - self._saved_at >= first.config.checkpoint_seconds
        if signal_number or overdue or steps - self._saved_steps >= total / _CHECKPOINTS_PER_RUN:
            self._save()
        if signal_number:
            raise Stopped(signal_number, f"Stopped after {steps:,} steps.")

    def _save(self, *, final: bool = False) -> None:
        steps = [trainee.recorder.steps for trainee in self._trainees]
        for trainee in self._trainees:
            trainee.save(steps, final=final)
        self._saved_steps, self._saved_at = steps[0], time.monotonic()

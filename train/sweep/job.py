"""What a sweep's process does with one run."""

import os
import shlex
import signal
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from submitit.helpers import Checkpointable

from train.config import MACHINE_SETTINGS, TrainConfig

# Without -P, a user's train.py in the working directory would hide this package.
PYTHON = f"{shlex.quote(sys.executable)} -P"

_TIME_IS_UP = signal.SIGUSR2


@dataclass(frozen=True)
class Job(Checkpointable):
    """Starts a run, or resumes it. So a job that is requeued needs to remember nothing.

    :param environment: variables to set, or with None to remove, before torch is imported
    """

    config: TrainConfig
    path: Path
    environment: dict[str, str | None]

    def __call__(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit would ignore it.
        for name, value in self.environment.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        from train.run.stopping import Stopped

        print(f"Job for {self.path}", flush=True)
        try:
            self._train()
        except Stopped as stop:
            print(stop, flush=True)
            signal.raise_signal(stop.signal_number)  # On its own signal, submitit now requeues the job.

    def _train(self) -> None:
        from train.run.folder import RunFolder
        from train.run.restoring import config_on
        from train.run.training import resume, train

        config, stop_on = self.config, (signal.SIGTERM, _TIME_IS_UP)
        if not RunFolder(self.path).record_file.exists():
            train(config, self.path, stop_on)
            return
        run = RunFolder.open(self.path)
        recorded = config_on(run, config.env, config.env_arg, [config.net, *config.policy_arg.values()])
        # A checkpoint holds its worlds worker by worker, so their number stays.
        machine = {name: getattr(config, name) for name in MACHINE_SETTINGS - {"workers"}}
        resume(run, replace(recorded, **machine), stop_on)

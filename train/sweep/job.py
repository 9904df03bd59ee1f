"""What a sweep's process does with one run."""

import os
import select
import shlex
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
from submitit.helpers import Checkpointable

from entity_envs import EntityError
from entity_marl.allocation import explaining_allocators
from entity_marl.settings.config import MACHINE_SETTINGS, TrainConfig, merged
from entity_marl.store.folder import RunFolder
from entity_marl.training.attendant import Stopped
from train.console import Terminal, showing_the_log

# Without -P, a user's train.py in the working directory would hide this package.
PYTHON = f"{shlex.quote(sys.executable)} -P"

POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Job(Checkpointable):
    """Starts a run, or resumes it. So a job that is requeued needs to remember nothing.

    :param environment: variables to set, or with None to remove, before torch is imported
    :param sweep_pid: the local sweep that the job must not outlive
    """

    config: TrainConfig
    path: Path
    environment: dict[str, str | None]
    sweep_pid: int | None = None

    def __call__(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit would ignore it.
        if self.sweep_pid:
            threading.Thread(target=_stop_after, args=[self.sweep_pid], daemon=True).start()
        for name, value in self.environment.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        print(f"Job for {self.path}", flush=True)
        try:
            with showing_the_log(), _requeued_when_told(), explaining_allocators():
                self._train()
        except Stopped as stop:
            print(stop, flush=True)
            signal.raise_signal(stop.signal_number)
        except EntityError as error:
            sys.exit(f"entity-marl: {error}")

    def _train(self) -> None:
        from entity_marl import Run
        from entity_marl.training.loop import resume, train

        config, terminal = self.config, Terminal((signal.SIGTERM, signal.SIGUSR2))
        if not RunFolder(self.path).record_file.exists():
            train(config, self.path, terminal)
            return
        # A checkpoint holds its worlds worker by worker, so their number stays. So do the points of a curve.
        machine = {
            name: getattr(config, name) for name in MACHINE_SETTINGS - {"workers", "eval_every", "curve_episodes"}
        }
        run, teams = Run.made_with(config, self.path).to_resume()
        resume(run, [replace(team, **merged(machine)) for team in teams], terminal, config.callback)


@contextmanager
def _requeued_when_told() -> Iterator[None]:
    """SIGUSR2 means that time is up. It may reach every process of the job, and end a game before its checkpoint."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)  # Each signal is written there, whoever handles it.
    try:
        yield
    except Exception as error:
        if select.select([reader], [], [], 0)[0] and signal.SIGUSR2 in os.read(reader, 2**16):
            print(error, flush=True)
            signal.raise_signal(signal.SIGUSR2)  # submitit requeues the job, and exits.
        raise


def _stop_after(sweep_pid: int) -> None:
    """A sweep that is killed can't stop its jobs. Between it and each job stands a process of submitit's."""
    with suppress(psutil.NoSuchProcess):
        while psutil.Process(os.getppid()).ppid() == sweep_pid:
            time.sleep(POLL_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)

"""What becomes of one run of a sweep, in a process of its own. Only such a process handles signals."""

import logging
import os
import pickle
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from entity_envs import EntityError
from entity_marl.allocation import explaining_allocators
from entity_marl.run import Run
from entity_marl.settings.config import MACHINE_SETTINGS, TrainConfig, merged
from entity_marl.settings.teams import split
from entity_marl.store.folder import RunFolder
from entity_marl.training import loop
from entity_marl.training.attendant import Attendant, Stopped

# Without -P, files in the working directory would be imported in place of installed packages.
PYTHON = [sys.executable, "-P"]

# A checkpoint holds its worlds worker by worker, so their number stays. So do the points of a curve.
_MAY_CHANGE_ON_RESUMING = MACHINE_SETTINGS - {"workers", "eval_every", "curve_episodes"}
_SECONDS_BETWEEN_LINES = 30


@dataclass(frozen=True)
class Job:
    """Starts a run, or resumes it. So a job that is requeued needs to remember nothing.

    :param import_path: where the sweep's own process found the code that `config` names
    """

    config: TrainConfig
    path: Path
    import_path: list[str] = field(default_factory=lambda: list(sys.path))

    def __call__(self) -> None:
        sys.path += [folder for folder in self.import_path if folder not in sys.path]
        log = logging.getLogger("entity_marl")
        log.addHandler(logging.StreamHandler(sys.stdout))
        log.setLevel(logging.INFO)
        log.propagate = False  # Some games give the root logger a handler.
        log.info(f"Job for {self.path}")
        try:
            with explaining_allocators():
                self.train()
        except Stopped as stop:
            log.info(stop)
            signal.raise_signal(stop.signal_number)  # With the checkpoint written, the signal has its usual effect.
        except EntityError as error:
            sys.exit(f"entity-marl: {error}")

    def train(self) -> None:
        if not RunFolder(self.path).record_file.exists():
            loop.train(self.config, self.path, _InALog())
            return
        # Only the code that the sweep file names is imported, whatever the folder's own config says.
        teachers = [team.imitate for team in split(self.config) if team.imitate]
        run, teams = Run.made_with(self.config, self.path).to_resume(imitate=teachers)
        machine = merged({name: getattr(self.config, name) for name in _MAY_CHANGE_ON_RESUMING})
        loop.resume(run, [replace(team, **machine) for team in teams], _InALog(), self.config.callback)


class _InALog(Attendant):
    """Shows the progress now and then. Either signal that Slurm or a local sweep sends asks for a checkpoint."""

    @contextmanager
    def attending(self, steps: int, total_steps: int) -> Iterator[None]:
        self._bar = tqdm(
            total=total_steps, initial=steps, unit="step", unit_scale=True, mininterval=_SECONDS_BETWEEN_LINES
        )
        handlers = {number: signal.signal(number, self._note) for number in (signal.SIGTERM, signal.SIGUSR2)}
        try:
            yield
        finally:
            self._bar.close()
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def show_steps(self, steps: int) -> None:
        self._bar.update(min(steps, self._bar.total) - self._bar.n)

    def show_scores(self, scores: Mapping[str, float]) -> None:
        self._bar.set_postfix(scores, refresh=False)

    def _note(self, signal_number: int, frame: Any) -> None:
        self.signal_number = signal_number


def serve_local_sweep() -> None:
    """Carry out the job that comes through standard input, a pipe from the sweep's process."""
    job = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_stop_when_the_sweep_is_gone, daemon=True).start()
    job()


def _stop_when_the_sweep_is_gone() -> None:
    """A sweep that is killed can't stop its jobs. But its end of the pipe closes, and then the read returns."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)

"""A sweep's runs as processes of this machine."""

import os
import pickle
import subprocess
import time
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from entity_envs import EntityError
from entity_marl.sweeps.gpus import Gpus, most_at_once
from entity_marl.sweeps.job import PYTHON, Job
from entity_marl.sweeps.plan import PlannedRun

MAX_RUNS_PER_CORE = 8

Ending = Generator[tuple[PlannedRun, Path | None], None, None]
"""Each run as its job ends, with the job's log."""

_POLL_SECONDS = 0.1
_PATIENCE_SECONDS = 30  # with another process, which may be writing its last checkpoint
_SERVE = "from entity_marl.sweeps.job import serve_local_sweep; serve_local_sweep()"


class JobProcess:
    """A process that trains one run. The job reaches it through a pipe, so that it never unpickles a file."""

    def __init__(self, run: PlannedRun, logs: Path, variables: dict[str, str]) -> None:
        self.run = run
        logs.mkdir(parents=True, exist_ok=True)
        self.log = logs / f"{run.path.parent.name}-{run.path.name}-{datetime.now():%Y%m%d-%H%M%S-%f}.out"
        with self.log.open("xb") as log:
            self._process = subprocess.Popen(
                [*PYTHON, "-u", "-c", _SERVE],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | variables,
                start_new_session=True,  # Ctrl-C would otherwise reach its game too, before the checkpoint.
            )
        assert self._process.stdin
        self._pipe = self._process.stdin
        with suppress(BrokenPipeError):  # If it has failed already, its log says why.
            pickle.dump(Job(run.config, run.path), self._pipe)

    def ended(self) -> bool:
        if self._process.poll() is None:
            return False
        self._pipe.close()
        return True

    def ask_to_stop(self) -> None:
        self._process.terminate()


def cores_for(runs: Sequence[PlannedRun], cores: int | None) -> int:
    """The cores to keep busy, which by default are all that this process may use."""
    available = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        available = len(os.sched_getaffinity(0))
    if cores is None:
        return available
    at_once = most_at_once(runs, cores)
    if at_once > MAX_RUNS_PER_CORE * available:
        raise EntityError(
            f"With cores={cores:,}, {at_once:,} runs would start at once. This machine has {available} cores, "
            f"and the limit is {MAX_RUNS_PER_CORE} runs for each."
        )
    return cores


def run_locally(runs: Sequence[PlannedRun], logs: Path, cores: int) -> Ending:
    """Keep `cores` busy, and yield each run with its log as it ends. If it is left early, all checkpoint and stop.

    A run that another process is writing goes last. If that process stays, the run is yielded with no log.
    """
    gpus = Gpus(runs, cores)
    waiting = deque(runs)
    running: list[JobProcess] = []
    seconds_waited = 0.0
    try:
        while waiting or running:
            free_cores = cores - sum(job.run.cores for job in running)
            has_room = waiting and (waiting[0].cores <= free_cores or not running)
            if has_room and not waiting[0].busy:
                run = waiting.popleft()
                running.append(JobProcess(run, logs, gpus.variables(run, [job.run for job in running])))
                continue
            if has_room and not running and seconds_waited >= _PATIENCE_SECONDS:
                yield waiting.popleft(), None
                continue
            if has_room:
                waiting.rotate(-1)
            if not running:
                seconds_waited += _POLL_SECONDS
            time.sleep(_POLL_SECONDS)
            for job in list(running):
                if job.ended():
                    running.remove(job)
                    yield job.run, job.log
    finally:
        for job in running:
            job.ask_to_stop()
        while not all(job.ended() for job in running):
            time.sleep(_POLL_SECONDS)

"""A sweep's runs as processes of this machine."""

import os
import signal
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import submitit

from entity_marl.training.attendant import Attendant, Stopped
from train.signals import STOP_SIGNALS, stop_requests
from train.sweep.gpus import Gpus
from train.sweep.job import POLL_SECONDS, PYTHON, Job
from train.sweep.plan import PlannedRun

_NO_TIME_LIMIT = 10**7  # minutes
_PATIENCE_SECONDS = 30  # with another process, which may be writing its last checkpoint


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_locally(runs: Sequence[PlannedRun], logs: Path, cores: int) -> Iterator[tuple[PlannedRun, Any]]:
    """Keep `cores` busy, and yield each run with its job as it ends. On a signal, all checkpoint and stop.

    A run that another process is writing goes last. If that process stays, the run is yielded with no job.
    """
    executor = submitit.LocalExecutor(logs, python=PYTHON)
    executor.update_parameters(timeout_min=_NO_TIME_LIMIT, stderr_to_stdout=True)
    waiting, gpus = deque(runs), Gpus(runs, cores)
    patience = _PATIENCE_SECONDS / POLL_SECONDS
    running: dict[Any, PlannedRun] = {}
    with stop_requests(STOP_SIGNALS, Attendant()) as stop:
        try:
            while (waiting or running) and not stop.signal_number:
                free = cores - sum(run.cores for run in running.values())
                if waiting and (waiting[0].cores <= free or not running):
                    if not waiting[0].busy:
                        run = waiting.popleft()
                        running[_submit(executor, run, gpus.environment(run, [*running.values()]))] = run
                        continue
                    waiting.rotate(-1)
                    if not running and (patience := patience - 1) < 0:
                        yield waiting.pop(), None
                time.sleep(POLL_SECONDS)
                for job in [job for job in running if job.done() and not stop.signal_number]:
                    yield running.pop(job), job
        finally:
            _stop(list(running))
    if stop.signal_number:
        raise Stopped(stop.signal_number, "The sweep has stopped. The same command goes on with it.")


def _submit(executor: submitit.LocalExecutor, run: PlannedRun, environment: dict[str, str | None]) -> Any:
    # The job inherits the mask. Otherwise, on Ctrl-C, submitit would kill it in the middle of its checkpoint.
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        return executor.submit(Job(run.config, run.path, environment, os.getpid()))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def _stop(jobs: list[Any]) -> None:
    """A job's id is that of a process which passes signals on. One that is just starting misses the first."""
    while jobs := [job for job in jobs if not job.done()]:
        for job in jobs:
            with suppress(ProcessLookupError):
                os.kill(int(job.job_id), signal.SIGTERM)
        time.sleep(POLL_SECONDS)

"""A sweep's runs as Slurm job arrays."""

import hashlib
import io
import os
import select
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError
from submitit.helpers import Checkpointable

from entity_envs import EntityError
from entity_marl.sweeps.file import SlurmSettings
from entity_marl.sweeps.job import PYTHON, Job
from entity_marl.sweeps.local import Ending
from entity_marl.sweeps.plan import PlannedRun

_LONGEST_ARRAY = 1000  # Slurm's default limit
_MAX_TIMEOUTS = 1000
_LONGEST_POLL_SECONDS = 60


class SlurmJob(Job, Checkpointable):
    """SIGUSR2 means that time is up. On that signal submitit requeues the job, and exits."""

    def train(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit would ignore it.
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)  # Each signal is written there, whoever handles it.
        try:
            super().train()
        except Exception as error:
            # The signal may reach every process of the job, and end a game before its checkpoint.
            readable, _, _ = select.select([reader], [], [], 0)
            if readable and signal.SIGUSR2 in os.read(reader, 2**16):
                print(error, flush=True)
                signal.raise_signal(signal.SIGUSR2)
            raise


def submit(runs: Sequence[PlannedRun], logs: Path, settings: SlurmSettings) -> dict[Any, PlannedRun]:
    """Returns the runs by their jobs. Slurm requeues a job that it pre-empts."""
    if not shutil.which("sbatch"):
        raise EntityError("There is no sbatch on this machine. Leave out --slurm to run the sweep here.")
    for character in str(logs.resolve()):
        if character in "%\\" or character < " ":
            raise EntityError(f"Slurm can't write to a folder with {character!r} in its path. Choose another --out.")
    if _queued(logs):
        raise EntityError(f"This sweep has jobs in the queue. Wait for them, or: scancel --name {_job_name(logs)}")
    # A job unpickles the file that has its number. In a new folder, nobody else can have left one.
    folder = logs / f"slurm-{datetime.now():%Y%m%d-%H%M%S-%f}"
    folder.mkdir(parents=True)
    executor = submitit.SlurmExecutor(folder, max_num_timeout=_MAX_TIMEOUTS, python=shlex.join(PYTHON))
    parameters = asdict(settings) | {
        "job_name": _job_name(logs),
        "cpus_per_task": settings.cpus_per_task or max(run.cores for run in runs),
        "setup": list(settings.setup),
        "stderr_to_stdout": True,
        "additional_parameters": {"requeue": True},
    }
    executor.update_parameters(**parameters)
    jobs: list[Any] = []
    try:
        with redirect_stderr(io.StringIO()):  # submitit prints the complaint that it also raises.
            for start in range(0, len(runs), _LONGEST_ARRAY):
                array = runs[start : start + _LONGEST_ARRAY]
                jobs += executor.submit_array([SlurmJob(run.config, run.path) for run in array])
    except FailedJobError as error:
        raise EntityError(f"Slurm refused the sweep, with {len(jobs)} jobs queued: {_one_line(error)}") from error
    return dict(zip(jobs, runs, strict=True))


def as_they_end(jobs: dict[Any, PlannedRun], logs: Path) -> Ending:
    """It asks squeue, because submitit asks sacct, which not every cluster has."""
    started = time.monotonic()
    waiting = dict(jobs)
    while waiting:
        # The longer the jobs have taken, the less often the scheduler is asked.
        time.sleep(min(1 + (time.monotonic() - started) / 100, _LONGEST_POLL_SECONDS))
        queued = _queued(logs)
        for job in list(waiting):
            if job.job_id not in queued:
                yield waiting.pop(job), job.paths.stdout


def _queued(logs: Path) -> set[str]:
    command = ["squeue", "--me", "--noheader", "--array", "--format=%i", f"--name={_job_name(logs)}"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise EntityError(f"squeue failed, and any jobs go on: {_one_line(result.stderr)}")
    return set(result.stdout.split())


def _job_name(logs: Path) -> str:
    return f"entity-marl-{hashlib.sha256(bytes(logs.resolve())).hexdigest()[:8]}"


def _one_line(text: object) -> str:
    return " ".join(str(text).split())

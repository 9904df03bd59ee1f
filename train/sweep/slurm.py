"""A sweep's runs as Slurm job arrays."""

import hashlib
import io
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr
from dataclasses import asdict
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from entity_envs import EntityError
from train.sweep.job import PYTHON, Job
from train.sweep.plan import PlannedRun, SlurmSettings

_LONGEST_ARRAY = 1000  # Slurm's default limit
_MAX_TIMEOUTS = 1000
_POLL_SECONDS = (1, 60)


def submit(runs: Sequence[PlannedRun], logs: Path, settings: SlurmSettings) -> dict[Any, PlannedRun]:
    """Slurm requeues a job that it pre-empts, and a job requeues itself when its time is up."""
    if not shutil.which("sbatch"):
        raise EntityError("There is no sbatch on this machine. Leave out --slurm to run the sweep here.")
    if unfit := [mark for mark in str(logs.resolve()) if mark in "%\\" or mark < " "]:
        raise EntityError(f"Slurm can't write to a folder with {unfit[0]!r} in its path. Choose another --out.")
    refuse_if_queued(logs)
    parameters = asdict(settings) | {
        "job_name": _job_name(logs),
        "cpus_per_task": settings.cpus_per_task or max(run.cores for run in runs),
        "setup": list(settings.setup),
        "stderr_to_stdout": True,
        "additional_parameters": {"requeue": True},
    }
    executor = submitit.SlurmExecutor(logs, max_num_timeout=_MAX_TIMEOUTS, python=PYTHON)
    executor.update_parameters(**parameters)
    jobs: list[Any] = []
    try:
        with redirect_stderr(io.StringIO()):  # submitit prints the complaint that it also raises.
            for start in range(0, len(runs), _LONGEST_ARRAY):
                array = runs[start : start + _LONGEST_ARRAY]
                jobs += executor.submit_array([Job(run.config, run.path, {}) for run in array])
    except FailedJobError as error:
        raise EntityError(f"Slurm refused the sweep, with {len(jobs)} jobs queued: {_one_line(error)}") from error
    return dict(zip(jobs, runs, strict=True))


def refuse_if_queued(logs: Path) -> None:
    if _queued(logs):
        raise EntityError(f"This sweep has jobs in the queue. Wait for them, or: scancel --name {_job_name(logs)}")


def as_they_end(jobs: dict[Any, PlannedRun], logs: Path) -> Iterator[tuple[PlannedRun, Any]]:
    """It asks squeue, because submitit asks sacct, which not every cluster has."""
    started, waiting = time.monotonic(), dict(jobs)
    while waiting:
        soonest, latest = _POLL_SECONDS
        time.sleep(min(soonest + (time.monotonic() - started) / 100, latest))
        queued = _queued(logs)
        for job in [job for job in waiting if job.job_id not in queued]:
            yield waiting.pop(job), job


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

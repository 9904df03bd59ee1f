import shlex
import signal
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field
from tyro.conf import Positional

from entity_envs import EntityError

if TYPE_CHECKING:
    from train.sweep.plan import PlannedRun


@dataclass(frozen=True)
class Sweep:
    """Train a grid of runs. Run again, it skips those that have finished and resumes the rest."""

    file: Positional[Path]
    """A TOML file of settings, with a [grid], [[task]] and [[method]] tables."""
    out: Path | None = None
    """The sweep's folder (default: runs/ and the file's name)."""
    cores: Annotated[int | None, Field(ge=1)] = None
    """Cores to keep busy on this machine (default: all)."""
    slurm: bool = False
    """Submit Slurm job arrays, with the settings under [slurm]."""
    wait: bool = True
    """With --slurm, wait for the jobs. They go on if this command ends."""
    dry_run: bool = False
    """Check the file and list its runs, but start none."""

    def run(self) -> None:
        if not (self.dry_run or (hasattr(signal, "SIGUSR2") and hasattr(signal, "pthread_sigmask"))):
            raise EntityError("A sweep needs the signals of Linux or macOS. On Windows use WSL, or train each run.")
        from train.sweep import local, slurm
        from train.sweep.plan import read_sweep, try_out

        out = self.out or Path("runs", self.file.stem)
        runs, slurm_settings = read_sweep(self.file, out)
        to_do = [run for run in runs if not run.finished]
        try_out(to_do, train_here=not (self.slurm or self.dry_run))
        print(f"{len(runs)} runs in {out}: {len(runs) - len(to_do)} finished, {len(to_do)} to do", flush=True)
        if self.dry_run:
            for run in to_do:
                print(f"{'resume' if run.started else 'start':<8}{run.path}  {run.config.label or ''}".rstrip())
            return
        logs = out / "logs"
        if to_do and self.slurm:
            jobs = slurm.submit(to_do, logs, slurm_settings)
            print(f"Submitted {len(jobs)} jobs, from {next(iter(jobs)).job_id}. Their logs are in {logs}", flush=True)
            if not self.wait:
                return
            _follow(slurm.as_they_end(jobs, logs), len(to_do))
        elif to_do:
            _follow(local.run_locally(to_do, logs, self.cores or local.available_cores()), len(to_do))
        print(f"All have finished. Next: entity-marl report {shlex.quote(str(out))}")


def _follow(ended: Iterable[tuple["PlannedRun", Any]], total: int) -> None:
    failed = elsewhere = 0
    for number, (run, job) in enumerate(ended, 1):
        busy = job is None or run.busy  # Asked first, because that process may finish the run at any moment.
        if run.finished:
            outcome = "finished"
        elif busy:
            elsewhere, outcome = elsewhere + 1, "is being written by another process"
        else:
            failed, outcome = failed + 1, f"FAILED. See {job.paths.stdout}"
        print(f"[{number}/{total}] {run.path} {outcome}", flush=True)
    if failed:
        raise EntityError(f"{failed} of {total} runs failed. The same command tries them again.")
    if elsewhere:
        raise EntityError(f"Another process is writing {elsewhere} of {total} runs. Run this again when it has ended.")

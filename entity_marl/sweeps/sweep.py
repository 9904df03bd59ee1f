"""A whole sweep, from its file to its finished runs."""

import logging
import shlex
import signal
from contextlib import closing
from pathlib import Path

from entity_envs import EntityError
from entity_marl.settings.values import Count, validated
from entity_marl.sweeps.file import SweepFile
from entity_marl.sweeps.local import Ending, cores_for, run_locally
from entity_marl.sweeps.plan import plan, try_out
from entity_marl.sweeps.slurm import as_they_end, submit

_log = logging.getLogger(__name__)


def sweep(
    file: str | Path,
    *,
    out: str | Path | None = None,
    cores: int | None = None,
    slurm: bool = False,
    wait: bool = True,
    dry_run: bool = False,
) -> list[Path]:
    """Train a grid of runs, and return their folders. Called again, it skips what has finished and resumes the rest.

    A run that fails stops no other, and raises an `EntityError` at the end. On a `KeyboardInterrupt`, local runs write
    a checkpoint and stop.

    :param file: a TOML file of settings, with a [grid], [[task]] and [[method]] tables
    :param out: the sweep's folder (default: runs/ and the file's name)
    :param cores: cores to keep busy on this machine (default: all)
    :param slurm: submit Slurm job arrays, with the settings under [slurm]
    :param wait: with `slurm`, wait for the jobs. They go on if this process ends.
    :param dry_run: check the file, but start no run
    """
    if not dry_run and not hasattr(signal, "SIGUSR2"):
        raise EntityError("A sweep needs the signals of Linux or macOS. On Windows use WSL, or train each run.")
    if cores is not None:
        cores = validated("cores", cores, Count)
    out = Path(out or Path("runs", Path(file).stem))
    logs = out / "logs"
    sweep_file = SweepFile(Path(file))
    runs = plan(sweep_file, out)
    folders = [run.path for run in runs]
    to_do = [run for run in runs if not run.finished]
    cores = cores_for(to_do, cores)
    try_out(to_do, train_here=not slurm and not dry_run)
    _log.info(f"{len(runs)} runs in {out}: {len(runs) - len(to_do)} finished, {len(to_do)} to do")

    if dry_run:
        for run in to_do:
            action = "resume" if run.started else "start"
            _log.info(f"{action:<8}{run.path}  {run.config.label or ''}".rstrip())
        return folders
    if to_do and slurm:
        jobs = submit(to_do, logs, sweep_file.slurm)
        first = next(iter(jobs))
        _log.info(f"Submitted {len(jobs)} jobs, from {first.job_id}. Their logs are in {first.paths.folder}")
        if not wait:
            return folders
        _follow(as_they_end(jobs, logs), len(to_do))
    elif to_do:
        _follow(run_locally(to_do, logs, cores), len(to_do))
    _log.info(f"All have finished. Next: entity-marl report {shlex.quote(str(out))}")
    return folders


def _follow(ending: Ending, total: int) -> None:
    failed_logs = []
    elsewhere = 0
    with closing(ending):
        for number, (run, log) in enumerate(ending, 1):
            busy = log is None or run.busy  # Asked first, because that process may finish the run at any moment.
            if run.finished:
                outcome = "finished"
            elif busy:
                elsewhere += 1
                outcome = "is being written by another process"
            else:
                failed_logs.append(log)
                outcome = f"FAILED. See {log}"
            _log.info(f"[{number}/{total}] {run.path} {outcome}")
    if failed_logs:
        raise EntityError(
            f"{len(failed_logs)} of {total} runs failed. The first one's log is {failed_logs[0]}. "
            "The same command tries them again."
        )
    if elsewhere:
        raise EntityError(f"Another process is writing {elsewhere} of {total} runs. Run this again when it has ended.")

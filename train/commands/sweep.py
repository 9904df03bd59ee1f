import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from tyro.conf import Positional

from entity_marl.training.attendant import Stopped
from train.signals import STOP_SIGNALS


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
        from entity_marl.sweeps.sweep import sweep

        handlers = {}
        if not self.slurm:
            handlers = {number: signal.signal(number, _stop) for number in STOP_SIGNALS}
        try:
            sweep(self.file, out=self.out, cores=self.cores, slurm=self.slurm, wait=self.wait, dry_run=self.dry_run)
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)


def _stop(signal_number: int, frame: Any) -> None:
    """As this passes through `sweep`, its local runs write a checkpoint and stop."""
    raise Stopped(signal_number, "The sweep has stopped. The same command goes on with it.")

from pathlib import Path

from entity_marl.sweeps.file import SweepFile
from entity_marl.sweeps.plan import PlannedRun, plan


def read_sweep(file: Path, out: Path) -> tuple[list[PlannedRun], None]:
    return plan(SweepFile(file), out), None

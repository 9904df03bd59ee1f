from pathlib import Path

from entity_marl.reports.report import report


def write_report(folders: list[Path], out: Path) -> None:
    report(folders, out=out)

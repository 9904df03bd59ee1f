"""A run's metrics, as its CSV file holds them."""

import csv
import logging
from pathlib import Path

Row = dict[str, float]

_log = logging.getLogger(__name__)


def variant_prefix(name: str) -> str:
    """What the columns of a mixture's variant start with."""
    return f"variant/{name}/"


def read_metrics(path: Path) -> list[Row]:
    """The sound rows. Damage is named, and skipped."""
    header, *lines = path.read_text("utf-8-sig", errors="replace").splitlines(keepends=True) or [""]
    rows = {number: _row(header, line) for number, line in enumerate(lines, 2) if line.strip()}
    if damaged := [number for number, row in rows.items() if row is None]:
        _log.warning(f"{path} is damaged at line {damaged[0]}. Its sound rows are used.")
    return [row for row in rows.values() if row]


def _row(header: str, line: str) -> Row | None:
    try:
        row = {name: float(text) for name, text in zip(*csv.reader([header, line]), strict=True) if text}
    except (ValueError, csv.Error):
        return None
    # A line without its end may stop in the middle of a number.
    return row if line.endswith("\n") and {"steps", "seconds"} <= row.keys() else None

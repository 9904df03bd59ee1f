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
    rows = []
    damaged = []
    for number, line in enumerate(lines, 2):
        if row := _sound_row(header, line):
            rows.append(row)
        elif line.strip():
            damaged.append(number)
    if damaged:
        _log.warning(f"{path} is damaged at line {damaged[0]}. Its sound rows are used.")
    return rows


def _sound_row(header: str, line: str) -> Row | None:
    """Each line is read alone, so that a stray quote can't swallow those after it."""
    if not line.endswith("\n"):  # It may stop in the middle of a number.
        return None
    try:
        [cells] = csv.DictReader([header, line])
        # A cell too few is None, and those too many are a list. Neither is a float.
        row = {name: float(text) for name, text in cells.items() if text != ""}
    except (TypeError, ValueError, csv.Error):
        return None
    return row if {"steps", "seconds"} <= row.keys() else None

"""A run's metrics, as its CSV file holds them."""

import csv
from pathlib import Path

from entity_envs import EntityError

Row = dict[str, float]


def read_metrics(path: Path) -> list[Row]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file)
        try:
            return [{name: float(text) for name, text in row.items() if text} for row in reader]
        except (ValueError, TypeError) as error:
            raise EntityError(f"{path} is damaged at line {reader.line_num}: {error}") from error

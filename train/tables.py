"""Tables for the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

Rows = Sequence[Mapping[str, Any]]


def markdown_table(rows: Rows, decimals: int = 1) -> str:
    return tabulate(rows, headers="keys", tablefmt="github", floatfmt=f",.{decimals}f", intfmt=",")

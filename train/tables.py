"""Tables for the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate


def markdown_table(rows: Sequence[Mapping[str, Any]], decimals: int = 1) -> str:
    return tabulate(rows, headers="keys", tablefmt="github", floatfmt=f",.{decimals}f", intfmt=",")

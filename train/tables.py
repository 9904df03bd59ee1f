"""Tables for the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

Rows = Sequence[Mapping[str, Any]]


def markdown_table(rows: Rows, decimals: int = 1) -> str:
    """Text stays text, even a name such as 1e3."""
    titles = list(dict.fromkeys(title for row in rows for title in row))
    text_columns = []
    for index, title in enumerate(titles):
        if any(isinstance(row.get(title), str) and row[title] for row in rows):
            text_columns.append(index)
    return tabulate(
        [[_cell(row.get(title)) for title in titles] for row in rows],
        headers=[_cell(title) for title in titles],
        tablefmt="github",
        floatfmt=f",.{decimals}f",
        intfmt=",",
        disable_numparse=text_columns,
    )


def printable(text: str) -> str:
    """With escapes for line breaks, and for the codes that a terminal would obey."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _cell(value: Any) -> Any:
    return printable(value).replace("|", "\\|") if isinstance(value, str) else value

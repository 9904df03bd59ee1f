"""Replacing a folder's files as one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def replacing_files_in(folder: Path) -> Iterator[Path]:
    """Yields an empty folder to write in. Only once all its files are whole do they replace their namesakes."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=folder) as new:
        yield Path(new)
        for file in sorted(Path(new).iterdir()):
            file.replace(folder / file.name)

"""Where a command that makes several runs puts them."""

from pathlib import Path
from tempfile import mkdtemp


def new_folder(name: str) -> Path:
    """An empty one under runs/, whose name starts with `name`."""
    Path("runs").mkdir(exist_ok=True)
    return Path("runs", Path(mkdtemp(prefix=f"{name}-", dir="runs")).name)

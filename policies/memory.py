"""How much memory this process may still take, and refusing what needs more."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from entity_envs.errors import EntityError

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# By controller, for versions 2 and 1: the file of the limit, and the figure in memory.stat that leaves out the cache.
_CGROUP_NAMES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def available_memory() -> int:
    """Bytes: the machine's free memory, or what a container or Slurm leaves. Past either, the process is killed."""
    free = psutil.virtual_memory().available + psutil.swap_memory().free
    return max(min([free, *_left_by_cgroups()]), 0)


def refuse_if_too_large(what: str, n_bytes: int, advice: str) -> None:
    """Such as ("The replay buffer", 10**12, "Lower buffer_size.")."""
    if n_bytes > (available := available_memory()):
        raise EntityError(f"{what} needs {_size(n_bytes)}, but {_size(available)} of memory is free. {advice}")


def _size(n_bytes: int) -> str:
    return f"{n_bytes / 1e9:.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:.0f} MB"


def _left_by_cgroups() -> Iterator[int]:
    """The process's own group may have a limit, and so may each above it."""
    if not _OWN_CGROUPS.exists():
        return
    for line in _OWN_CGROUPS.read_text().splitlines():
        _, controller, name = line.split(":", 2)
        if controller not in _CGROUP_NAMES:
            continue
        limit_file, used = _CGROUP_NAMES[controller]
        own = Path(name.lstrip("/"))
        for path in (own, *own.parents):
            group = _CGROUP_ROOT / controller / path
            with suppress(OSError, ValueError):  # It is hidden from a container, or its limit is "max".
                figures = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                yield int((group / limit_file).read_text()) - int(figures.get(used, 0))

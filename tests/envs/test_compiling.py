"""Compiled loops work whatever state their cache is in."""

import errno
import runpy
from pathlib import Path

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

SOURCE = """
from entity_envs.compiling import compiled

@compiled
def double(x):
    return 2 * x
"""


@pytest.fixture
def cache_hits(tmp_path, monkeypatch):
    """Calls the loop as a new process would, and counts what it took from the cache."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "loop.py").write_text(SOURCE)

    def run():
        double = runpy.run_path(str(tmp_path / "loop.py"), run_name=__name__)["double"]
        assert double(21) == 42
        return double.stats.cache_hits.total()

    return run


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_cut_file_is_replaced(cache_hits, tmp_path, suffix, kept):
    assert cache_hits() == 0
    [file] = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    assert [cache_hits(), cache_hits()] == [0, 1]


def test_no_folder_is_needed(cache_hits, tmp_path, monkeypatch):
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # Unlike permissions, a file in the way stops root too.
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(blocked))
    assert [cache_hits(), cache_hits()] == [0, 0]


def test_a_full_disk_does_no_harm(cache_hits, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", refuse)
    assert [cache_hits(), cache_hits()] == [0, 0]


def test_no_loop_uses_numbas_own_cache():
    root = Path(__file__).parents[2]
    sources = [path for package in ("entity_envs", "policies", "train") for path in (root / package).rglob("*.py")]
    assert [path.name for path in sources if "cache=True" in path.read_text()] == ["compiling.py"]

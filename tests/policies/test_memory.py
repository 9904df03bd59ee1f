"""The limits on a process's memory."""

import pytest

from entity_envs import EntityError
from policies import memory


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {
                "job/memory.max": "5000000",
                "job/memory.stat": "anon 2000000\nfile 2500000\n",
                "job/step/memory.max": "max",
                "job/step/memory.stat": "anon 1000000\n",
            },
        ),
        (
            "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a",
            {"memory/memory.limit_in_bytes": "5000000", "memory/memory.stat": "cache 2500000\ntotal_rss 2000000\n"},
        ),
    ],
)
def test_a_cgroups_limit_counts_but_its_cache_does_not(membership, files, tmp_path, monkeypatch):
    for name, text in (files | {"own": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    memory.refuse_if_too_large("It", 3_000_000, "")
    with pytest.raises(EntityError, match=r"It needs 2\.0 GB, but 3 MB of memory is free\. Lower it\."):
        memory.refuse_if_too_large("It", 2 * 10**9, "Lower it.")

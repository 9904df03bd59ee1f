"""A local sweep on GPUs that are only counted."""

from types import SimpleNamespace

import pytest
import torch as th

from entity_marl.settings.config import TrainConfig
from policies.devices import RUNS_PER_GPU
from train.sweep import local
from train.sweep.plan import PlannedRun


@pytest.mark.parametrize(
    ("count", "visible", "devices", "given", "sharing"),
    [
        (2, None, ["auto"] * 5, ["0", "1", "0", "1", "1"], "2"),
        (2, "5,GPU-a", ["cuda", "cpu", "auto"], ["5", "5,GPU-a", "GPU-a"], "1"),
        (2, None, ["cuda:1", "cuda:1", "auto"], [None, None, "0"], "3"),
        (0, "", ["auto"], [""], "1"),
    ],
)
def test_each_run_gets_the_gpu_with_the_fewest(count, visible, devices, given, sharing, tmp_path, monkeypatch):
    """Four run at once, and the second ends first."""
    jobs = []

    class Submitted(SimpleNamespace):
        __hash__ = object.__hash__

        def done(self):
            return len(jobs) == len(devices) or self is jobs[1]

    def submit(executor, job):
        jobs.append(Submitted(**job.environment))
        return jobs[-1]

    monkeypatch.setattr(local.submitit.LocalExecutor, "submit", submit)
    monkeypatch.setattr(th.cuda, "device_count", lambda: count)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    runs = [PlannedRun(TrainConfig(device=device), tmp_path / str(n), 1) for n, device in enumerate(devices)]
    assert len(list(local.run_locally(runs, tmp_path, cores=4))) == len(runs)
    assert [job.CUDA_VISIBLE_DEVICES for job in jobs] == given
    assert {getattr(job, RUNS_PER_GPU) for job in jobs} == {sharing}

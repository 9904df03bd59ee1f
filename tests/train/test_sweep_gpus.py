"""A local sweep on GPUs that are only counted."""

import os

import pytest
import torch as th

from entity_marl.settings.config import TrainConfig
from entity_marl.sweeps import local
from entity_marl.sweeps.plan import PlannedRun
from policies.devices import RUNS_PER_GPU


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

    class Started:
        log = None

        def __init__(self, run, logs, variables):
            self.run = run
            self.environment = os.environ | variables
            jobs.append(self)

        def ended(self):
            return len(jobs) == len(devices) or self is jobs[1]

    monkeypatch.setattr(local, "JobProcess", Started)
    monkeypatch.setattr(th.cuda, "device_count", lambda: count)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    runs = [PlannedRun(TrainConfig(device=device), tmp_path / str(n), 1) for n, device in enumerate(devices)]
    assert len(list(local.run_locally(runs, tmp_path, cores=4))) == len(runs)
    assert [job.environment.get("CUDA_VISIBLE_DEVICES") for job in jobs] == given
    assert {job.environment[RUNS_PER_GPU] for job in jobs} == {sharing}

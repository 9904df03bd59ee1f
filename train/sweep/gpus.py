"""Spreading a local sweep's runs over the GPUs."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import torch as th

from policies.devices import RUNS_PER_GPU
from train.sweep.plan import PlannedRun

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_ANY_GPU = ("auto", "cuda")


class Gpus:
    """Gives each run the GPU that has the fewest. A run that names its device, such as cuda:1, keeps it."""

    def __init__(self, runs: Sequence[PlannedRun], cores: int) -> None:
        count, self._visible = th.cuda.device_count(), os.environ.get(_VISIBLE)
        self._names = self._visible.split(",")[:count] if self._visible else [str(index) for index in range(count)]
        self._given: dict[Path, str] = {}
        spread = _most_at_once([run for run in runs if run.config.device in _ANY_GPU], cores)
        named = _most_at_once([run for run in runs if run.config.device.startswith("cuda:")], cores)
        self._most_on_one = math.ceil(spread / max(count, 1)) + named

    def environment(self, run: PlannedRun, running: Sequence[PlannedRun]) -> dict[str, str | None]:
        """The variables of a run that starts beside those that are `running`."""
        visible = self._visible  # Always set, because submitit hides the GPUs from a job that doesn't count them.
        if self._names and run.config.device in _ANY_GPU:
            loads = Counter(self._given.get(other.path) for other in running)
            visible = self._given[run.path] = min(self._names, key=lambda name: loads[name])
        return {_VISIBLE: visible, RUNS_PER_GPU: str(max(self._most_on_one, 1))}


def _most_at_once(runs: Sequence[PlannedRun], cores: int) -> int:
    return min(len(runs), max(cores // min((run.cores for run in runs), default=1), 1))

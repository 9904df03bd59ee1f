"""Spreading a local sweep's runs over the GPUs."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch as th

from entity_marl.sweeps.plan import PlannedRun
from policies.devices import RUNS_PER_GPU

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_ANY_GPU = ("auto", "cuda")


class Gpus:
    """Gives each run the GPU that has the fewest. A run that names its device, such as cuda:1, keeps it."""

    def __init__(self, runs: Sequence[PlannedRun], cores: int) -> None:
        count = th.cuda.device_count()
        if os.environ.get(_VISIBLE):
            self._names = os.environ[_VISIBLE].split(",")[:count]
        else:
            self._names = [str(index) for index in range(count)]
        self._given: dict[Path, str] = {}
        spread = most_at_once([run for run in runs if run.config.device in _ANY_GPU], cores)
        named = most_at_once([run for run in runs if run.config.device.startswith("cuda:")], cores)
        self._most_on_one = max(math.ceil(spread / max(count, 1)) + named, 1)

    def variables(self, run: PlannedRun, running: Iterable[PlannedRun]) -> dict[str, str]:
        """The environment variables to set for a run that starts beside those that are `running`."""
        variables = {RUNS_PER_GPU: str(self._most_on_one)}
        if self._names and run.config.device in _ANY_GPU:
            loads = Counter(self._given.get(other.path) for other in running)
            self._given[run.path] = min(self._names, key=lambda name: loads[name])
            variables[_VISIBLE] = self._given[run.path]
        return variables


def most_at_once(runs: Sequence[PlannedRun], cores: int) -> int:
    """A run that needs more than `cores` runs alone."""
    smallest = min((run.cores for run in runs), default=1)
    return min(len(runs), max(cores // smallest, 1))

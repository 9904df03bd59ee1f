"""Time and memory of a piece of torch code."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate
from statistics import median
from typing import Any

import torch as th
from torch.profiler import ProfilerActivity, profile

Row = dict[str, Any]
"""A line of a table, by the columns' titles."""

MEGABYTE = 1e6

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Torch's profiler would announce every start and stop.


def clock(device: th.device) -> float:
    """Seconds, read once the device has finished its work."""
    if device.type != "cpu":
        th.accelerator.synchronize(device)
    return time.perf_counter()


def median_seconds(contenders: Mapping[str, Callable[[], Any]], device: th.device, repeats: int) -> dict[str, float]:
    """The contenders take turns, so that a change in the machine's load hits them alike."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, run in contenders.items():
            run()  # Compiles, and leaves the allocator as a training loop would find it.
            started = clock(device)
            run()
            seconds[name].append(clock(device) - started)
    return {name: median(times) for name, times in seconds.items()}


def peak_bytes(run: Callable[[], Any], device: th.device) -> int:
    """The most that torch holds at once during `run`, beyond what it held before."""
    if device.type != "cpu":
        th.accelerator.reset_peak_memory_stats(device)
        before = th.accelerator.memory_allocated(device)
        run()
        return th.accelerator.max_memory_allocated(device) - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        run()
    results: Any = profiler.profiler
    changes = [event for event in results.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(changes, key=lambda event: event.start_ns())))


def kept_bytes(forward: Callable[[], Any], given: Iterable[th.Tensor]) -> int:
    """What `forward` keeps for the backward pass, apart from the `given` inputs and weights."""
    kept: dict[int, th.UntypedStorage] = {}

    def keep(tensor: th.Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    with th.autograd.graph.saved_tensors_hooks(keep, lambda nothing: nothing):
        forward()
    for tensor in given:
        kept.pop(tensor.untyped_storage().data_ptr(), None)
    return sum(storage.nbytes() for storage in kept.values())

"""Moving data to the learner's device, and how much fits there."""

import os

import numpy as np
import torch as th

RUNS_PER_GPU = "ENTITY_MARL_RUNS_PER_GPU"
"""The environment variable through which a sweep says how many runs may share a GPU."""


def to_device(array: np.ndarray | th.Tensor, device: th.device) -> th.Tensor:
    """Unlike `th.as_tensor(array, device=...)`, it doesn't wait for the work that a GPU has queued."""
    tensor = array if isinstance(array, th.Tensor) else th.as_tensor(array)
    return tensor if tensor.device == device else tensor.to(device, non_blocking=device.type == "cuda")


def available_gpu_memory(device: th.device) -> int:
    """Bytes: what is free there, but no more than this run's share of the whole."""
    free, total = th.cuda.mem_get_info(device)
    return min(free, total // int(os.environ.get(RUNS_PER_GPU, 1)))

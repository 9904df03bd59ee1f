"""Moving data to the learner's device."""

import numpy as np
import torch as th


def to_device(array: np.ndarray | th.Tensor, device: th.device) -> th.Tensor:
    """Unlike `th.as_tensor(array, device=...)`, it doesn't wait for the work that a GPU has queued."""
    return th.as_tensor(array).to(device, non_blocking=device.type == "cuda")

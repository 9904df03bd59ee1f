"""The little that differs between NumPy's arrays and torch's tensors, for code that takes either."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

_CPU = 1  # In DLPack's list of devices.


def module_of(array: Any) -> Any:
    """`numpy` or `torch`. Both have `asarray`, `ones`, `where`, `stack`, `concatenate` and the types."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def like(values: Any, array: Any) -> Any:
    """As an array of the same kind as `array`, on its device."""
    return on_host(values) if isinstance(array, np.ndarray) else module_of(array).asarray(values, device=array.device)


class Constant:
    """An array that is copied to a device only once, since each copy would wait for it."""

    def __init__(self, values: Any) -> None:
        self.values = np.asarray(values)
        self._copies: dict[Any, Any] = {}

    def beside(self, array: Any) -> Any:
        """As an array of the same kind as this one, on its device."""
        if isinstance(array, np.ndarray):
            return self.values
        torch = module_of(array)
        if torch.compiler.is_compiling():  # A tensor that is made while tracing is of no use afterwards.
            return torch.tensor(self.values.tolist(), device=array.device)
        if array.device not in self._copies:
            self._copies[array.device] = torch.tensor(self.values, device=array.device)
        return self._copies[array.device]


def native(array: Any) -> Any:
    """Any array as NumPy's or torch's, on its own device and without a copy."""
    if isinstance(array, np.ndarray) or type(array).__module__.startswith("torch"):
        return array
    if not hasattr(array, "__dlpack_device__") or array.__dlpack_device__()[0] == _CPU:
        return np.asarray(array)
    import torch

    return torch.from_dlpack(array)


def on_host(array: Any) -> np.ndarray:
    """Any array that speaks DLPack as NumPy's. One that is on the host already isn't copied."""
    if isinstance(array, np.ndarray):
        return array
    if hasattr(array, "detach"):  # A differentiable simulator's tensors have gradients.
        array = array.detach()
    return np.from_dlpack(array.cpu() if hasattr(array, "cpu") else array)


def all_on_host(arrays: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {key: on_host(array) for key, array in arrays.items()}


def of_agents(array: Any, agents: list[int]) -> Any:
    """A contiguous copy of some agents' part of an array [worlds, agents, ...]."""
    return array.take(agents, 1) if isinstance(array, np.ndarray) else array[:, agents]


def copied(array: Any) -> Any:
    """Of any array, as NumPy's or torch's on its own device."""
    array = native(array)
    return module_of(array).asarray(array, copy=True)

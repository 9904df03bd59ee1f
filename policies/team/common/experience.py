"""What the collector hands a learner. Tensors are raw, and lie wherever the worlds keep them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch as th

TensorDict = dict[str, th.Tensor]


class View(NamedTuple):
    """Observations [worlds, agents, ...], and the state [worlds, ...] (empty if the learner doesn't read it)."""

    obs: TensorDict
    state: TensorDict


class Step(NamedTuple):
    """One step of every world."""

    view: View  # what the team acted on
    actions: th.Tensor  # [worlds, agents, ...], as `act` gave them
    rewards: th.Tensor  # [worlds, agents]
    final: View  # what they led to
    following: View  # the same, but the start of the next episode where one ended
    terminated: Any  # [worlds]: nothing more can be earned
    ended: Any  # [worlds]: terminated, or cut off by a time limit
    own_rewards: th.Tensor  # as `rewards`, but 0 where those only stand in for one that the game didn't pay
    waiting: np.ndarray | None = None  # [worlds, agents]: in play, but with no decision to make next. None if none is

    @property
    def team_reward(self) -> th.Tensor:
        """[worlds]"""
        return self.rewards.mean(1)


def merge_axes(tensors: Mapping[str, th.Tensor], first: int) -> TensorDict:
    """Join axes `first` and `first + 1`, such as worlds and agents into slots."""
    return {key: tensor.flatten(first, first + 1) for key, tensor in tensors.items()}


def take(tensors: Mapping[str, th.Tensor], index: th.Tensor | slice) -> TensorDict:
    return {key: tensor[index] for key, tensor in tensors.items()}


def as_tensor(array: Any) -> th.Tensor:
    """Without a copy."""
    if isinstance(array, th.Tensor):  # DLPack refuses one that isn't on the current CUDA device.
        return array
    return th.from_numpy(array) if isinstance(array, np.ndarray) else th.from_dlpack(array)


def as_tensors(arrays: Mapping[str, Any]) -> TensorDict:
    return {key: as_tensor(array) for key, array in arrays.items()}


def as_arrays(tensors: Mapping[str, th.Tensor]) -> dict[str, np.ndarray]:
    return {key: tensor.cpu().numpy() for key, tensor in tensors.items()}

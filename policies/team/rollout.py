"""An on-policy rollout, kept on the learner's device and cut into chunks for training."""

from collections.abc import Iterator
from typing import NamedTuple

import torch as th

TensorDict = dict[str, th.Tensor]


class RolloutStep(NamedTuple):
    obs: TensorDict  # [worlds, agents, ...]
    state: TensorDict  # [worlds, ...]
    per_agent: TensorDict  # [worlds, agents, ...]
    values: th.Tensor  # [worlds, agents]
    final_values: th.Tensor  # [worlds, agents], of the last observation where a time limit struck
    reward: th.Tensor  # [worlds]
    terminated: th.Tensor  # [worlds]
    ended: th.Tensor  # [worlds]


class Chunks(NamedTuple):
    """Stretches of one world's steps: [time, chunks, ...]. A team stays together, so its state is read once."""

    obs: TensorDict
    state: TensorDict
    per_agent: TensorDict

    def shuffled(self, n_minibatches: int) -> Iterator["Chunks"]:
        order = th.randperm(self.obs["own"].shape[1], device=self.obs["own"].device)
        for index in order.tensor_split(min(n_minibatches, len(order))):
            yield Chunks(*({key: value.index_select(1, index) for key, value in part.items()} for part in self))


def into_chunks(steps: list[RolloutStep], length: int, **per_agent: th.Tensor) -> Chunks:
    """Cut a rollout, and further tensors [time, worlds, agents], into chunks of `length` steps."""

    def over_time(parts: list[TensorDict]) -> TensorDict:
        return {key: th.stack([part[key] for part in parts]) for key in parts[0]}

    def cut(tensors: TensorDict) -> TensorDict:
        shape = (len(steps) // length, length)
        return {key: value.unflatten(0, shape).transpose(0, 1).flatten(1, 2) for key, value in tensors.items()}

    return Chunks(
        cut(over_time([step.obs for step in steps])),
        cut(over_time([step.state for step in steps])),
        cut(over_time([step.per_agent for step in steps]) | per_agent),
    )

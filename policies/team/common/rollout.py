"""An on-policy rollout, kept on the learner's device and cut into chunks for training."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch as th
from torch.utils._pytree import tree_map_only

from entity_envs.errors import EntityError
from policies.devices import to_device
from policies.team.common.experience import TensorDict
from policies.team.common.learner import Learner


class RolloutStep(NamedTuple):
    obs: TensorDict  # [worlds, agents, ...]
    state: TensorDict  # [worlds, ...]
    per_agent: TensorDict  # [worlds, agents, ...]
    in_play: th.Tensor  # [worlds, agents], wherever the worlds keep it: whom an update needs
    values: th.Tensor | None  # [worlds, agents], if the critic is recurrent
    final_values: th.Tensor  # [worlds, agents], of the last observation where a time limit struck
    reward: th.Tensor  # [worlds, 1], or [worlds, agents] if they are the agents' own
    terminated: th.Tensor  # [worlds]
    ended: th.Tensor  # [worlds]
    waiting: th.Tensor | None = None  # [worlds, agents], after the step. None if nobody is
    pending: th.Tensor | None = (
        None  # [worlds, agents]: in a step kept from the last rollout, what is yet to be learned
    )

    @property
    def alive(self) -> th.Tensor:
        return self.obs["alive"].squeeze(-1) != 0


class RolloutLearner(Learner):
    """A learner that updates once its `rollout` has `settings.n_steps`.

    The rollout under way is part of its state, since a run is saved when the first of its teams has updated.
    """

    saves_rollout = True

    def __init__(self, policy: Any, settings: Any, rng: np.random.Generator) -> None:
        super().__init__(policy, settings, rng)
        self.rollout: list[RolloutStep] = []
        self.restored_rollout: list[RolloutStep] = []

    def prepare(self) -> None:
        self.rollout = self.restored_rollout
        self.restored_rollout = []

    def update_due(self) -> bool:
        return sum(step.pending is None for step in self.rollout) >= self.settings.n_steps

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        state["episodes"]["rollout"] = [tuple(step) for step in self.rollout]
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        steps = tree_map_only(th.Tensor, self.on_device, state["episodes"].get("rollout", []))
        self.restored_rollout = [RolloutStep(*step) for step in steps]


def chunk_length_for(n_steps: int, given: int | None) -> int:
    """The steps that a recurrent network is unrolled for: by default the divisor of `n_steps` that is nearest to 10."""
    if given is None:
        divisors = [length for length in range(1, min(n_steps, 100) + 1) if n_steps % length == 0] + [n_steps]
        return min((length for length in divisors if length > 1), key=lambda n: abs(math.log(n / 10)), default=1)
    if n_steps % given:
        raise EntityError(f"chunk_length ({given}) must divide n_steps ({n_steps}).")
    return given


class Minibatch(NamedTuple):
    """Some chunks, with only those agents that are in play at some step of theirs."""

    obs: TensorDict  # [time, slots, ...]
    per_agent: TensorDict  # [time, slots, ...]
    state: TensorDict  # [time, chunks, ...]
    chunk_of_seat: th.Tensor  # [slots]


class Chunks:
    """A rollout cut into stretches of `length` steps of one world. A team stays together, so its state is read once.

    :param per_agent: further tensors [time, worlds, agents]
    """

    def __init__(self, steps: list[RolloutStep], length: int, **per_agent: th.Tensor) -> None:
        def over_time(parts: list[TensorDict]) -> TensorDict:
            return {key: th.stack([part[key] for part in parts]) for key in parts[0]}

        def cut(tensors: TensorDict, last_merged: int) -> TensorDict:
            shape = (len(steps) // length, length)
            return {key: t.unflatten(0, shape).transpose(0, 1).flatten(1, last_merged) for key, t in tensors.items()}

        self.obs = cut(over_time([step.obs for step in steps]), 3)
        self.per_agent = cut(over_time([step.per_agent for step in steps]) | per_agent, 3)
        self.state = cut(over_time([step.state for step in steps]), 2)
        in_play = th.stack([step.in_play for step in steps]).cpu().numpy()
        self._in_play = in_play.reshape(-1, length, *in_play.shape[1:]).any(1).reshape(-1, in_play.shape[-1])

    def shuffled(self, n_minibatches: int, rng: np.random.Generator) -> Iterator[Minibatch]:
        """The host does the choosing, so that nothing waits for the device."""
        device, n_agents = self.obs["own"].device, self._in_play.shape[1]

        def select(tensors: TensorDict, index: np.ndarray) -> TensorDict:
            on_device = to_device(index, device)
            return {key: _select(tensor, on_device) for key, tensor in tensors.items()}

        order = rng.permutation(np.flatnonzero(self._in_play.any(1)))
        for chunks in filter(len, np.array_split(order, n_minibatches)):
            chunk, agent = np.nonzero(self._in_play[chunks])
            slots = chunks[chunk] * n_agents + agent
            parts = select(self.obs, slots), select(self.per_agent, slots), select(self.state, chunks)
            yield Minibatch(*parts, to_device(chunk, device))


def _select(tensor: th.Tensor, index: th.Tensor) -> th.Tensor:
    """tensor[:, index]. On the CPU, NumPy gathers short rows several times faster than torch."""
    return th.from_numpy(tensor.numpy().take(index.numpy(), 1)) if tensor.is_cpu else tensor.index_select(1, index)

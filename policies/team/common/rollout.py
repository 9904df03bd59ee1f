"""An on-policy rollout, kept on the learner's device and cut into chunks for training."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch as th
from torch.utils._pytree import tree_map_only

from entity_envs.errors import EntityError
from policies.team.common.experience import TensorDict, View, merge_axes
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
    pending: th.Tensor | None = None  # [worlds, agents]: what is yet to be learned, if an update kept this step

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
    """Some chunks, with at least those agents that are in play at some step of theirs."""

    obs: TensorDict  # [time, slots, ...]
    per_agent: TensorDict  # [time, slots, ...]
    state: TensorDict  # [time, chunks, ...]
    chunk_of_seat: th.Tensor  # [slots]


def stacked(steps: list[TensorDict]) -> TensorDict:
    """With a first axis of time."""
    return {key: th.stack([step[key] for step in steps]) for key in steps[0]}


def stacked_view(steps: list[RolloutStep]) -> View:
    """[time, worlds, ...]"""
    return View(stacked([step.obs for step in steps]), stacked([step.state for step in steps]))


class Chunks:
    """A rollout cut into stretches of `length` steps of one world. A team stays together, so its state is read once.

    On a CPU a minibatch has only the agents in play. On a GPU it has all, so that its shape is always the same.

    :param view: the steps' `stacked_view`, if it has been made already
    :param per_agent: further tensors [time, worlds, agents]
    """

    def __init__(self, steps: list[RolloutStep], length: int, view: View | None = None, **per_agent: th.Tensor) -> None:
        def cut(tensors: TensorDict) -> TensorDict:
            """[time, worlds, ...] -> [length, chunks, ...]"""
            shape = (len(steps) // length, length)
            return {key: t.unflatten(0, shape).transpose(0, 1).flatten(1, 2) for key, t in tensors.items()}

        obs, state = view or stacked_view(steps)
        self.obs = cut(obs)
        self.per_agent = cut(stacked([step.per_agent for step in steps]) | per_agent)
        self.state = cut(state)
        self._in_play: Any = None
        if obs["own"].is_cpu:
            in_play = cut({"": th.stack([step.in_play for step in steps]).cpu()})[""].numpy().any(0)
            self._in_play = None if in_play.all() else in_play

    def shuffled(self, n_minibatches: int, rng: np.random.Generator, exactly: bool = False) -> Iterator[Minibatch]:
        """:param exactly: give that many even if chunks must be repeated, since other ranks take as many steps"""
        own = self.obs["own"]
        n_chunks, n_agents = own.shape[1:3]
        in_play = self._in_play
        if exactly and in_play is not None and in_play.any(1).sum() < n_minibatches:
            in_play = None
        if not own.is_cpu:
            order = th.randperm(n_chunks, device=own.device)
        else:
            order = th.from_numpy(rng.permutation(n_chunks if in_play is None else np.flatnonzero(in_play.any(1))))
        if exactly and n_chunks < n_minibatches:
            order = order.repeat(n_minibatches)[:n_minibatches]

        for chunks in filter(len, order.tensor_split(n_minibatches)):
            if in_play is None:  # Whole teams are quicker to gather than their seats.
                obs, per_agent = (merge_axes(_select(part, chunks), 1) for part in (self.obs, self.per_agent))
                chunk_of_seat = th.arange(len(chunks) * n_agents, device=own.device) // n_agents
            else:
                chunk_of_seat, agent = map(th.from_numpy, np.nonzero(in_play[chunks.numpy()]))
                seats = chunks[chunk_of_seat] * n_agents + agent
                obs, per_agent = (_select(merge_axes(part, 1), seats) for part in (self.obs, self.per_agent))
            yield Minibatch(obs, per_agent, _select(self.state, chunks), chunk_of_seat)


def _select(tensors: TensorDict, index: th.Tensor) -> TensorDict:
    """[:, index] of each. On the CPU, NumPy gathers short rows several times faster than torch."""
    if not index.is_cpu:
        return {key: tensor.index_select(1, index) for key, tensor in tensors.items()}
    at = index.numpy()
    return {key: th.from_numpy(tensor.numpy().take(at, 1)) for key, tensor in tensors.items()}

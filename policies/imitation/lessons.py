"""Observations with the actions to imitate, and how unlike those a policy's own are."""

from typing import Any, NamedTuple

import numpy as np
import torch as th

from policies.choosing import after_teammates, hears_teammates
from policies.devices import to_device
from policies.layers.hearing import CHOSEN
from policies.team.common.experience import TensorDict, merge_axes

_SAMPLES = 512
_ENTROPY = 0.5
"""A script is sure of every action. A policy that became as sure would never try another, or find a better way."""


class Stretches(NamedTuple):
    """Tensors [steps, agents, ...] of raw observations, on the host. A stretch is steps of one world in a row."""

    obs: TensorDict
    actions: th.Tensor
    starts: th.Tensor  # [steps], true at an episode's first
    lengths: th.Tensor  # [stretches]
    memories: th.Tensor | None  # [stretches, agents, n], the actor's before each. None for zeros


def joined(parts: list[Stretches]) -> Stretches:
    obs = {key: th.cat([part.obs[key] for part in parts]) for key in parts[0].obs}
    actions, starts, lengths = (th.cat([getattr(part, name) for part in parts]) for name in Stretches._fields[1:4])
    memories = [part.memories for part in parts if part.memories is not None]
    return Stretches(obs, actions, starts, lengths, th.cat(memories) if memories else None)


class Lessons:
    """:param policy: the learner's, or its twin at the size of the `stretches`"""

    def __init__(self, policy: Any, stretches: Stretches) -> None:
        self.policy = policy
        self.stretches = stretches
        self._acting = stretches.obs["alive"].flatten(1).any(1).nonzero().squeeze(1).numpy()
        self.n_samples = int(stretches.obs["alive"].sum())

    @property
    def minibatches_in_a_pass(self) -> float:
        return self.n_samples / _SAMPLES

    def loss(self, rng: np.random.Generator) -> th.Tensor:
        """Minus the mean log-probability of the actions of a random minibatch."""
        policy, stretches = self.policy, self.stretches
        steps, is_real, memory = self._stretches(rng) if policy.actor.recurrent else self._single_steps(rng)

        def select(tensor: th.Tensor) -> th.Tensor:
            """[time * teams, agents, ...]"""
            return to_device(tensor[steps.flatten()], policy.device)

        actions = select(stretches.actions).flatten(0, 1)
        obs = dict(policy.normalized(merge_axes({key: select(each) for key, each in stretches.obs.items()}, 0)))
        obs = self._with_what_was_heard(obs, actions)
        in_time = {key: tensor.unflatten(0, (len(steps), -1)) for key, tensor in obs.items()}
        starts = select(stretches.starts).repeat_interleave(policy.n_agents).view(len(steps), -1)
        scores, _ = policy.actor(in_time, memory, starts)

        # Fitted to a script, the deviation of numbers would vanish.
        log_std = policy.distribution.log_std
        distribution = policy.actions.distribution(
            scores.flatten(0, 1), obs, log_std if log_std is None else log_std.detach()
        )
        is_real = to_device(is_real, policy.device).flatten().repeat_interleave(policy.n_agents)
        counted = is_real & (obs["alive"].squeeze(-1) != 0)
        fit = distribution.log_prob(actions) + _ENTROPY * distribution.entropy()
        return -th.where(counted, fit, 0).sum() / counted.sum().clamp(min=1)

    def _single_steps(self, rng: np.random.Generator) -> tuple[th.Tensor, th.Tensor, None]:
        """The indices [time, teams] of the steps to learn from, which of them are no padding, and the first memory."""
        steps = np.zeros(1, int)
        if len(self._acting):
            steps = rng.choice(self._acting, -(-_SAMPLES * len(self._acting) // self.n_samples))
        return th.from_numpy(steps)[None], th.ones(1, len(steps), dtype=th.bool), None

    def _stretches(self, rng: np.random.Generator) -> tuple[th.Tensor, th.Tensor, th.Tensor | None]:
        lengths, memories = self.stretches.lengths, self.stretches.memories
        chosen = rng.integers(len(lengths), size=-(-_SAMPLES * len(lengths) // max(self.n_samples, 1)))[: len(lengths)]
        times = th.arange(int(lengths[chosen].max())).unsqueeze(1)
        steps = (lengths.cumsum(0) - lengths)[chosen] + times.minimum(lengths[chosen] - 1)
        memory = None if memories is None else to_device(memories[chosen].flatten(0, 1), self.policy.device)
        return steps, times < lengths[chosen], memory

    def _with_what_was_heard(self, obs: TensorDict, actions: th.Tensor) -> Any:
        """As if each had chosen its parts in order, and the team in turn. Tensors are [seats, ...]."""
        actor, space = self.policy.actor, self.policy.actions
        if actor.in_order:
            obs[CHOSEN] = space.encoded(actions, obs)
        if not hears_teammates(actor):
            return obs
        amounts = (space.encoded(actions, obs) * obs["alive"]).unflatten(0, (-1, self.policy.n_agents))
        turns = th.rand(amounts.shape[:2], device=amounts.device)
        is_earlier = turns.unsqueeze(1) < turns.unsqueeze(2)
        return after_teammates(obs, (is_earlier.to(amounts.dtype) @ amounts).flatten(0, 1), space)

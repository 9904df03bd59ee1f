"""Any scenario of VMAS (Bettini et al., 2022)."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from entity_envs.foreign.batched import BatchedGame
from entity_envs.foreign.spaces import as_gymnasium


class VMASGame(BatchedGame):
    """:param env: from `vmas.make_env`, without a wrapper"""

    def __init__(self, env: Any) -> None:
        env.terminated_truncated = True
        env.dict_spaces = False
        self.env = env
        self.n_worlds = env.num_envs
        self.agents = [agent.name for agent in env.agents]
        self._random = RandomStreams(env.vmas_random_state, env.device)

    def action_space(self, agent: str) -> spaces.Space:
        return as_gymnasium(self.env.get_agent_action_space(self.env.agents[self.agents.index(agent)]))

    def reset(self, seed: int | None) -> Sequence[Any]:
        if seed is not None:
            self._random.seed(seed)
        with self._random.in_use():
            self._obs = self.env.reset()
        return self._obs

    def step(self, actions: Sequence[Any]) -> tuple[Sequence[Any], Any, Any, Any]:
        actions = [action.reshape(self.n_worlds, -1) for action in actions]
        with self._random.in_use():
            self._obs, rewards, terminated, truncated, self._infos = self.env.step(actions)
        rewards = th.stack([reward.reshape(-1) for reward in rewards], 1)
        return self._obs, rewards, terminated.reshape(-1), truncated.reshape(-1)

    def restart(self, ended: np.ndarray) -> Sequence[Any]:
        if ended.all():
            return self.reset(None)
        with self._random.in_use():
            for world in np.flatnonzero(ended).tolist():
                self.env.reset_at(world, return_observations=False)
            [fresh] = self.env.get_from_scenario(True, False, False, False)
        # The other worlds keep what their step showed. Looking again would draw new noise for them.
        restarted = th.as_tensor(ended, device=self.env.device)
        self._obs = [_where(restarted, new, old) for new, old in zip(fresh, self._obs, strict=True)]
        return self._obs

    def infos(self) -> Sequence[Mapping[str, Any]]:
        return self._infos


class RandomStreams:
    """Random numbers for one environment alone.

    All of VMAS's environments share one state on the host, so scoring would change the episodes of training.
    On a GPU they share the learner's generator too, and VMAS's own seeding reseeds that on every GPU.

    :param shared: VMAS's list of the states of torch, NumPy and `random`
    """

    def __init__(self, shared: list[Any], device: th.device) -> None:
        self._shared = shared
        self._device = device
        self._on_host = list(shared)
        self._on_device = self._device_state()

    def seed(self, seed: int) -> None:
        """Gives the streams that VMAS's own seeding would."""
        self._on_host = [
            th.Generator().manual_seed(seed).get_state(),
            np.random.RandomState(seed).get_state(),
            random.Random(seed).getstate(),
        ]
        if self._on_device is not None:
            self._on_device = th.Generator(self._device).manual_seed(seed).get_state()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        """Exchange the states kept here for those in use."""
        on_host = list(self._shared)
        self._shared[:] = self._on_host
        self._on_host = on_host
        if self._on_device is not None:
            on_device = self._device_state()
            th.get_device_module(self._device).set_rng_state(self._on_device, self._device)
            self._on_device = on_device

    def _device_state(self) -> th.Tensor | None:
        if self._device.type == "cpu":
            return None
        return th.get_device_module(self._device).get_rng_state(self._device)


def _where(worlds: th.Tensor, chosen: Any, others: Any) -> Any:
    """Of observations [worlds, ...], or of dicts of them."""
    if isinstance(chosen, Mapping):
        return {key: _where(worlds, chosen[key], others[key]) for key in chosen}
    return th.where(worlds.reshape(-1, *[1] * (chosen.ndim - 1)), chosen, others)

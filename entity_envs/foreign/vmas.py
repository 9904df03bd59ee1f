"""Any scenario of VMAS (Bettini et al., 2022)."""

from collections.abc import Iterator, Sequence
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
        env.terminated_truncated, env.dict_spaces = True, False
        self.env, self.n_worlds, self.agents = env, env.num_envs, [agent.name for agent in env.agents]
        self._random_state = list(env.vmas_random_state)

    def action_space(self, agent: str) -> spaces.Space:
        return as_gymnasium(self.env.get_agent_action_space(self.env.agents[self.agents.index(agent)]))

    def reset(self, seed: int | None) -> Sequence[Any]:
        with self._own_random_state():
            return self.env.reset(seed)

    def step(self, actions: Sequence[Any]) -> tuple[Sequence[Any], Any, Any, Any]:
        with self._own_random_state():
            obs, rewards, terminated, truncated, _ = self.env.step([a.reshape(self.n_worlds, -1) for a in actions])
        return obs, th.stack([reward.reshape(-1) for reward in rewards], 1), terminated, truncated

    def restart(self, ended: np.ndarray) -> Sequence[Any]:
        if ended.all():
            return self.reset(None)
        with self._own_random_state():
            for world in np.flatnonzero(ended).tolist():
                self.env.reset_at(world, return_observations=False)
            return self.env.get_from_scenario(True, False, False, False)[0]

    @contextmanager
    def _own_random_state(self) -> Iterator[None]:
        """All of VMAS's environments share one, so scoring would change the episodes of training."""
        self.env.vmas_random_state[:] = self._random_state
        yield
        self._random_state = list(self.env.vmas_random_state)

"""Gymnasium games whose Tuple spaces have an entry for each agent, as EPyMARL takes them."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from entity_envs.errors import EntityError
from entity_envs.foreign.spaces import as_gymnasium
from entity_envs.layers import layer_with, stated_limit
from entity_envs.results import WIN_KEYS

_MASK_NAMES = ("action_mask", "action_masks", "get_avail_actions")


def has_tuples(env: gym.Env) -> bool:
    """Whether observations and actions are Tuples of one length."""
    both: list[Any] = [getattr(env, name, None) for name in ("observation_space", "action_space")]
    return all(hasattr(space, "spaces") and isinstance(space.spaces, tuple | list) for space in both) and (
        len({len(space.spaces) for space in both}) == 1
    )


class TupleGame(ParallelEnv):
    """Rewards and endings may be one for all, or one for each agent. One that has ended gets action 0, and no pay.

    :param time_limit: as for `wrap`
    """

    def __init__(self, env: Any, time_limit: int | None = None) -> None:
        self.env, self.metadata, self.render_mode = env, env.metadata, env.render_mode
        self._spaces = [list(map(as_gymnasium, each.spaces)) for each in (env.observation_space, env.action_space)]
        self.possible_agents = [f"agent_{index}" for index in range(len(self._spaces[0]))]
        self.agents: list[str] = []
        self._limit = (stated_limit(env.unwrapped) if time_limit is None else time_limit) or np.inf

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def observation_space(self, agent: str) -> spaces.Space:
        return self._spaces[0][self.possible_agents.index(agent)]

    def action_space(self, agent: str) -> spaces.Space:
        return self._spaces[1][self.possible_agents.index(agent)]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        obs, info = self.env.reset(seed=seed, options=options)
        self.agents, self._steps = list(self.possible_agents), 0
        return self._by_agent(obs, "observations"), self._infos(info)

    def step(self, actions: Mapping[str, Any]) -> tuple[Any, Any, Any, Any, Any]:
        chosen = (actions[a] if a in actions else _idle(self.action_space(a)) for a in self.possible_agents)
        obs, *results, info = self.env.step(tuple(chosen))
        self._steps += 1
        rewards, ends, cuts = map(self._for_each, results, ("rewards", "terminations", "truncations"))
        out_of_time = self._steps >= self._limit and all(ends[agent] or cuts[agent] for agent in self.agents)
        ends = {agent: bool(ends[agent]) and not out_of_time for agent in self.agents}
        cuts = {agent: bool(cuts[agent]) or out_of_time for agent in self.agents}
        obs = self._by_agent(obs, "observations")
        obs, rewards = ({agent: each[agent] for agent in self.agents} for each in (obs, rewards))
        self.agents = [agent for agent in self.agents if not (ends[agent] or cuts[agent])]
        return obs, rewards, ends, cuts, self._infos(info)

    def state(self) -> Any:
        return layer_with(self.env, "state").state()

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _for_each(self, values: Any, kind: str) -> dict[str, Any]:
        values = np.ravel(values).tolist()
        return self._by_agent(values * len(self.possible_agents) if len(values) == 1 else values, kind)

    def _by_agent(self, values: Any, kind: str) -> dict[str, Any]:
        if len(values) != len(self.possible_agents):
            raise EntityError(f"The game gave {len(values)} {kind} for its {len(self.possible_agents)} agents.")
        return dict(zip(self.possible_agents, values, strict=True))

    def _infos(self, info: Any) -> dict[str, dict[str, Any]]:
        """With each agent's own mask, whether the game puts those in its info or has a method for them."""
        shared = {} if isinstance(info, list | tuple) else info
        common = {key: value for key, value in shared.items() if key not in _MASK_NAMES}
        each = [common] * len(self.possible_agents) if shared is info else info
        infos = {agent: dict(own) for agent, own in self._by_agent(each, "infos").items()}
        for key in shared.keys() & set(WIN_KEYS):
            for agent, verdict in self._for_each(shared[key], f"values of {key}").items():
                infos[agent][key] = verdict
        for name in _MASK_NAMES:
            masks = shared.get(name, getattr(layer_with(self.env, name), name, None))
            if (masks := masks() if callable(masks) else masks) is not None and not np.isscalar(masks):
                for agent, mask in self._by_agent(masks, "action masks").items():
                    infos[agent]["action_mask"] = mask
        return infos


def _idle(space: spaces.Space) -> Any:
    if isinstance(space, spaces.Box):
        return np.zeros(space.shape, space.dtype).clip(space.low, space.high)
    return spaces.unflatten(space, np.ones(spaces.flatdim(space)))

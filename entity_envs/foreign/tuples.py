"""Gymnasium games whose Tuple spaces have an entry for each agent, as EPyMARL takes them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from entity_envs.errors import EntityError
from entity_envs.foreign.mask_forms import MASK_NAMES, allows, first_legal, flags_of
from entity_envs.foreign.spaces import as_gymnasium
from entity_envs.foreign.time_limits import Ending, TimeLimit
from entity_envs.layers import layer_with
from entity_envs.results import WIN_KEYS, verdicts

_MASK_NAMES = (*MASK_NAMES, "get_avail_actions")
_OLD_GYMS_TIMEOUT = "TimeLimit.truncated"


def has_tuples(env: gym.Env) -> bool:
    """Whether observations and actions are Tuples of one length."""
    lengths = set()
    for name in ("observation_space", "action_space"):
        parts = getattr(getattr(env, name, None), "spaces", None)
        if not isinstance(parts, tuple | list):
            return False
        lengths.add(len(parts))
    return len(lengths) == 1


class TupleGame(ParallelEnv):
    """Rewards and endings may be one for all, or one for each agent. One that has ended idles, and gets no pay.

    :param time_limit: as for `wrap`
    :ivar idle_action: from an agent to an action that is known to do nothing, or to None
    """

    def __init__(self, env: Any, time_limit: int | None = None) -> None:
        self.env = env
        self.metadata = env.metadata
        self.render_mode = env.render_mode
        self.possible_agents = [f"agent_{index}" for index in range(len(env.action_space.spaces))]
        self.agents: list[str] = []
        self.observation_spaces = self._by_agent(list(map(as_gymnasium, env.observation_space.spaces)), "spaces")
        self.action_spaces = self._by_agent(list(map(as_gymnasium, env.action_space.spaces)), "spaces")
        self.idle_action: Callable[[str], Any] | None = None
        self._time_limit = TimeLimit(env.unwrapped, time_limit, _play_briefly)

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        obs, info = self.env.reset(seed=seed, options=options)
        self.agents = list(self.possible_agents)
        self._steps_taken = 0
        self._time_limit.start()
        self._last_obs = self._by_agent(obs, "observations")
        self._last_infos = self._infos(info)
        return self._last_obs, self._last_infos

    def step(self, actions: Mapping[str, Any]) -> tuple[Any, Any, Any, Any, Any]:
        chosen = [actions[agent] if agent in actions else self._idle(agent) for agent in self.possible_agents]
        obs, rewards, terminated, truncated, info = self.env.step(tuple(chosen))
        self._steps_taken += 1
        self._last_obs = self._by_agent(obs, "observations")
        self._last_infos = self._infos(info)

        obs = self._in_play(self._last_obs)
        rewards = self._in_play(self._for_each(rewards, "rewards"))
        terminations = self._in_play(self._for_each(terminated, "terminations", bool))
        truncations = self._in_play(self._for_each(truncated, "truncations", bool))
        self.agents = [agent for agent in self.agents if not (terminations[agent] or truncations[agent])]
        if not self.agents and self._ran_out_of_time(terminations):
            terminations = dict.fromkeys(terminations, False)
            truncations = dict.fromkeys(truncations, True)
        return obs, rewards, terminations, truncations, self._last_infos

    def state(self) -> Any:
        return layer_with(self.env, "state").state()

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _ran_out_of_time(self, terminations: Mapping[str, bool]) -> bool:
        """Of an episode that has just ended."""
        for info in self._last_infos.values():
            if _OLD_GYMS_TIMEOUT in info:
                return bool(info[_OLD_GYMS_TIMEOUT])
        if all(terminations.values()) and any(verdicts(self._last_infos.values())):
            return False
        said = Ending.TERMINATION if all(terminations.values()) else Ending.TRUNCATION
        return self._time_limit.hides_timeout(self._steps_taken, said)

    def _idle(self, agent: str) -> Any:
        """The game wants an action from every agent. Its mask may say which is left to one that has ended."""
        space = self.action_spaces[agent]
        flags = None
        for holder in (self._last_obs[agent], self._last_infos[agent]):
            for name in MASK_NAMES if isinstance(holder, Mapping) else ():
                with suppress(EntityError, KeyError):
                    flags = flags_of(holder[name], space)
        known = self.idle_action(agent) if self.idle_action else None
        if known is not None and (flags is None or not flags.any() or allows(flags, space, known)):
            return known
        return first_legal(flags, space)

    def _in_play(self, by_agent: Mapping[str, Any]) -> dict[str, Any]:
        return {agent: by_agent[agent] for agent in self.agents}

    def _for_each(self, values: Any, kind: str, dtype: Any = None) -> dict[str, Any]:
        values = np.asarray(values, dtype).ravel().tolist()
        if len(values) == 1:
            values *= len(self.possible_agents)
        return self._by_agent(values, kind)

    def _by_agent(self, values: Any, kind: str) -> dict[str, Any]:
        if len(values) != len(self.possible_agents):
            raise EntityError(f"The game gave {len(values)} {kind} for its {len(self.possible_agents)} agents.")
        return dict(zip(self.possible_agents, values, strict=True))

    def _infos(self, info: Any) -> dict[str, dict[str, Any]]:
        """With each agent's own mask, whether the game puts those in its info or has a method for them."""
        if isinstance(info, list | tuple):
            shared = {}
            infos = {agent: dict(own) for agent, own in self._by_agent(info, "infos").items()}
        else:
            shared = info
            common = {key: value for key, value in shared.items() if key not in _MASK_NAMES}
            infos = {agent: dict(common) for agent in self.possible_agents}
        for key in shared.keys() & set(WIN_KEYS):
            for agent, verdict in self._for_each(shared[key], f"values of {key}").items():
                infos[agent][key] = verdict
        for name in _MASK_NAMES:
            masks = shared.get(name, getattr(layer_with(self.env, name), name, None))
            if callable(masks):
                masks = masks()
            if masks is not None and not np.isscalar(masks):
                for agent, mask in self._by_agent(masks, "action masks").items():
                    infos[agent]["action_mask"] = mask
        return infos


def _play_briefly(copy: Any) -> Ending:
    game = TupleGame(copy, time_limit=0)
    game.reset(seed=0)
    for _ in range(2):  # Some games end on the step after their limit.
        _, _, terminations, _, _ = game.step({})
        if not game.agents:
            return Ending.TERMINATION if all(terminations.values()) else Ending.TRUNCATION
    return Ending.NONE

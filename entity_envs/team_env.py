"""The base of every multi-agent environment in entity form."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays, EntitySpace, take


class TeamStep(NamedTuple):
    """One step of one world. The arrays and `infos` have an entry per agent, dead or alive.

    :param obs: arrays [agents, ...], or a list with each agent's own
    """

    obs: Any
    rewards: np.ndarray
    terminated: bool
    truncated: bool
    infos: list[dict[str, Any]]


class TeamEnv(ParallelEnv, ABC):
    """A PettingZoo `ParallelEnv` in which every agent keeps its slot until the world ends.

    An agent that is out of play has `alive` 0, exactly one legal action and the team's reward.
    A subclass works on arrays [agents, ...] and this class turns them into PettingZoo's dicts.
    Games that can be won put `won` in the infos of the last step.
    """

    def __init__(
        self,
        agents: Sequence[Any],
        observation_space: EntitySpace,
        action_space: spaces.Space,
        state_space: EntitySpace | None,
        *,
        name: str,
        render_mode: str | None = None,
    ) -> None:
        self.possible_agents = list(agents)
        self.agents: list[Any] = []
        self.observation_spaces = dict.fromkeys(agents, observation_space)
        # Copies, so that each agent's space is seeded apart.
        self.action_spaces = {agent: deepcopy(action_space) for agent in agents}
        self.state_space = state_space
        self.metadata = {"name": name, "render_modes": ["rgb_array"], "render_fps": 10}
        self.render_mode = render_mode
        self.np_random = np.random.default_rng()  # SuperSuit's frame_skip draws from it.

    @abstractmethod
    def _reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, list[dict[str, Any]]]:
        """Start an episode. Returns observations [agents, ...] and an info for each agent."""

    @abstractmethod
    def _step(self, actions: list[Any]) -> TeamStep:
        """Take an action for each agent; None where the caller gave none for an agent out of play."""

    def game_action(self, agent: Any, action: Any) -> Any:
        """What the game receives when `agent` takes `action`."""
        return action

    def observation_space(self, agent: Any) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: Any) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict, dict]:
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        obs, infos = self._reset(seed, options)
        self.agents = self.possible_agents[:]
        return self._observations(obs), self._by_agent(infos)

    def step(self, actions: Mapping[Any, Any]) -> tuple[dict, dict, dict, dict, dict]:
        if not self.agents:
            raise EntityError("No episode is under way: call reset() before step().")
        for agent, alive in zip(self.agents, self._alive, strict=True):
            if alive and agent not in actions:
                raise EntityError(f"No action was given for {agent}.")
        step = self._step([actions.get(agent) for agent in self.agents])
        if step.terminated or step.truncated:
            self.agents = []
        rewards = self._by_agent([float(reward) for reward in step.rewards])
        return self._observations(step.obs), rewards, *self._endings(step), self._by_agent(step.infos)

    def _endings(self, step: TeamStep) -> tuple[dict[Any, bool], dict[Any, bool]]:
        """PettingZoo's terminations and truncations."""
        agents = self.possible_agents
        return dict.fromkeys(agents, bool(step.terminated)), dict.fromkeys(agents, bool(step.truncated))

    def _observations(self, obs: Arrays | list[Arrays]) -> dict[Any, Arrays]:
        each = obs if isinstance(obs, list) else [take(obs, index) for index in range(len(self.possible_agents))]
        self._alive = [own["alive"][0] for own in each]
        return self._by_agent(each)

    def _by_agent(self, values: Sequence[Any]) -> dict[Any, Any]:
        return dict(zip(self.possible_agents, values, strict=True))

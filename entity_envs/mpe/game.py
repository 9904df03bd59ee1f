"""mpe2's turn-by-turn environment, stepped a whole round at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from entity_envs.errors import EntityError
from entity_envs.mpe.observer import Observer


class Game(ParallelEnv):
    """The observers' teams see entities, and any other agents see mpe2's vectors.

    PettingZoo's own converter would build every agent's vector twice a step, for nothing.
    """

    def __init__(self, env: Any, observers: Sequence[Observer]) -> None:
        self.env = env
        self.possible_agents = list(env.possible_agents)
        self.agents: list[str] = []
        self.metadata = dict(env.metadata)
        self.render_mode = env.render_mode
        self._observers = observers
        boxed = {agent: each.actions for each in observers for agent in each.agents if each.actions.continuous}
        self._spans = {agent: actions.span(agent) for agent, actions in boxed.items()}
        self.action_spaces = env.action_spaces | {a: spaces.Box(0, 1, (actions.size,)) for a, actions in boxed.items()}

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict, dict]:
        self.env.reset(seed=seed)
        self.agents = self.possible_agents[:]
        return self._observations(), dict(self.env.infos)

    def step(self, actions: Mapping[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        env = self.env
        chosen = {agent: _checked(agent, actions[agent], self.action_spaces[agent]) for agent in self.agents}
        for agent, action in chosen.items():
            env.step(action[self._spans[agent]] if agent in self._spans else action)
        if any(env.terminations.values()) or any(env.truncations.values()):
            self.agents = []
        results = env.rewards, env.terminations, env.truncations, env.infos
        rewards, terminations, truncations, infos = map(dict, results)
        return self._observations(), rewards, terminations, truncations, infos

    def _observations(self) -> dict[str, Any]:
        team = {agent: obs for observer in self._observers for agent, obs in observer.observations().items()}
        return {agent: team.get(agent) or self.env.observe(agent) for agent in self.possible_agents}

    def render(self) -> Any:
        # mpe2 parks a collected treasure far away, and its camera would zoom out to keep it in view.
        world = self.env.world
        landmarks = world.landmarks
        world.landmarks = [landmark for landmark in landmarks if getattr(landmark, "alive", True)]
        try:
            return self.env.render()
        finally:
            world.landmarks = landmarks

    def close(self) -> None:
        _close_window(self.env)


class OneAgentGame(gym.Env):
    """A scenario with one agent, which observes mpe2's vector."""

    def __init__(self, env: Any) -> None:
        self.env = env
        (self._agent,) = env.possible_agents
        self.observation_space = env.observation_space(self._agent)
        self.action_space = env.action_space(self._agent)
        self.metadata = dict(env.metadata)
        self.render_mode = env.render_mode
        self._playing = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.env.np_random = self.np_random
        self.env.reset()
        self._playing = True
        return self.env.observe(self._agent), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        if not self._playing:
            raise EntityError("No episode is under way: call reset() before step().")
        self.env.step(_checked(self._agent, action, self.action_space))
        obs, reward, terminated, truncated, info = self.env.last()
        self._playing = not (terminated or truncated)
        return obs, reward, terminated, truncated, dict(info)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        _close_window(self.env)


def _checked(agent: str, action: Any, space: spaces.Space) -> Any:
    """A copy of the action, since mpe2 writes into arrays. A Box action is clipped, as in mpe2."""
    if isinstance(space, spaces.Discrete):
        if (isinstance(action, int) and 0 <= action < int(space.n)) or space.contains(action):
            return int(action)
    elif np.shape(action) == space.shape and not np.isnan(action).any():
        return np.clip(action, 0, 1)
    raise EntityError(f"The action of {agent} must be in {space}, but is {action!r}.")


def _close_window(env: Any) -> None:
    # mpe2 closes by shutting pygame down, which breaks rendering in every other environment.
    if env.render_mode == "human":
        env.close()

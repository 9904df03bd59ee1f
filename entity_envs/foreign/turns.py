"""A PettingZoo AEC game as a parallel one, in which all agents but one are waiting."""

from collections import Counter
from collections.abc import Mapping
from math import isclose
from typing import Any

from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from entity_envs.results import checked_reward, verdicts


class TurnGame(ParallelEnv):
    """A step is one agent's move. Only the agent whose turn it is gets an observation, and those that have just ended.

    If the game names no winner and its agents' returns cancel, those that are above 0 have won.
    """

    def __init__(self, env: AECEnv) -> None:
        self.env = env
        self.metadata = getattr(env, "metadata", {})
        self.render_mode = getattr(env, "render_mode", None)
        self.possible_agents = getattr(env, "possible_agents", [])
        self.agents: list[Any] = []

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def observation_space(self, agent: Any) -> spaces.Space:
        return self.env.observation_space(agent)

    def action_space(self, agent: Any) -> spaces.Space:
        return self.env.action_space(agent)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        self.env.reset(seed=seed, options=options)
        self.agents = list(self.env.agents)
        self._returns: Counter[Any] = Counter()
        self._steps = 0
        return self._observation_on_turn(), self._infos()

    def step(self, actions: Mapping[Any, Any]) -> tuple[Any, Any, Any, Any, Any]:
        game = self.env
        self._steps += 1
        game.step(actions[game.agent_selection])
        rewards = {agent: checked_reward(reward, agent, self._steps) for agent, reward in game.rewards.items()}
        terminations, truncations, infos = dict(game.terminations), dict(game.truncations), self._infos()
        self._returns.update(rewards)

        # An agent that has ended takes one more turn, in which it leaves. The others may have ended too by then.
        observations: dict[Any, Any] = {}
        while game.agents and self._has_ended(game.agent_selection):
            observations |= self._observation_on_turn()
            terminations |= game.terminations
            truncations |= game.truncations
            game.step(None)
        self.agents = list(game.agents)
        if self.agents:
            observations |= self._observation_on_turn()
            infos |= self._infos()
        elif not verdicts(infos.values()):
            self._name_the_winners(infos)
        return observations, rewards, terminations, truncations, infos

    def state(self) -> Any:
        return self.env.state()

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _has_ended(self, agent: Any) -> bool:
        return bool(self.env.terminations[agent] or self.env.truncations[agent])

    def _observation_on_turn(self) -> dict[Any, Any]:
        return {self.env.agent_selection: self.env.observe(self.env.agent_selection)}

    def _infos(self) -> dict[Any, dict[str, Any]]:
        return {agent: dict(info) for agent, info in self.env.infos.items()}

    def _name_the_winners(self, infos: dict[Any, dict[str, Any]]) -> None:
        gains = sum(total for total in self._returns.values() if total > 0)
        losses = -sum(total for total in self._returns.values() if total < 0)
        if gains and isclose(gains, losses):
            for agent, total in self._returns.items():
                infos.setdefault(agent, {})["won"] = total > 0

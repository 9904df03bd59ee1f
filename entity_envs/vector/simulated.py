"""Simulators that step all their worlds at once, and the ordinary environment that one such world makes."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from entity_envs.arrays import on_host
from entity_envs.errors import EntityError
from entity_envs.random_play import random_actions
from entity_envs.spaces import Arrays, take
from entity_envs.team_env import TeamEnv, TeamStep
from entity_envs.vector.worlds import Worlds


class Simulator(Worlds):
    """A natively batched simulator, whose pictures are drawn from its state."""

    @abstractmethod
    def draw(self, state: Arrays) -> np.ndarray:
        """A picture of one world's state."""

    def game_action(self, agent: Any, action: Any) -> Any:
        """What the game receives when `agent` takes `action`."""
        return action

    def render(self) -> list[Any]:
        state = self.state()
        return [self.draw(take(state, world)) for world in range(self.n_worlds)]


def world_generators(seeds: Sequence[int | None], before: Sequence[np.random.Generator]) -> list[np.random.Generator]:
    """One for each world. A world without a seed goes on with the one that it had."""
    generators = []
    for world, seed in enumerate(seeds):
        generators.append(before[world] if seed is None and before else np.random.default_rng(seed))
    return generators


class SimulatedEnv(TeamEnv):
    """A batch's first world, as a PettingZoo `ParallelEnv`. Its other worlds are played at random."""

    def __init__(self, simulator: Any, name: str) -> None:
        info = simulator.info
        super().__init__(
            info.agents,
            info.observation_space,
            info.action_space,
            info.state_space,
            name=name,
            render_mode=info.render_mode,
        )
        self.simulator = simulator
        self._final_state: Arrays | None = None

    def _reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Arrays, list[dict[str, Any]]]:
        self._final_state = None
        self._all_obs = self.simulator.reset([seed] * self.simulator.n_worlds, [options] * self.simulator.n_worlds)
        self._obs = _first(self._all_obs)
        return self._obs, [{} for _ in self.possible_agents]

    def _step(self, actions: list[Any]) -> TeamStep:
        checked = [self._checked(index, action) for index, action in enumerate(actions)]
        info, chosen = self.simulator.info, np.array([checked])
        if self.simulator.n_worlds > 1:
            others = {key: on_host(array)[1:] for key, array in self._all_obs.items()}
            theirs = random_actions(others, info.observation_space.spec, info.action_space, self.np_random)
            chosen = np.concatenate([chosen, theirs])
        step = self.simulator.step(chosen, self.state_space is not None)
        self._all_obs = step.obs
        # The simulator has already started the next episode, but this one's end is what must be shown.
        self._final_state = step.final_state
        self._obs = _first(step.final_obs)
        infos = step.infos.get(0) or [{} for _ in actions]
        return TeamStep(self._obs, on_host(step.rewards)[0], bool(step.terminated[0]), bool(step.truncated[0]), infos)

    def _checked(self, index: int, action: Any) -> Any:
        space = self.simulator.info.action_space
        if not isinstance(space, spaces.Discrete):
            return np.zeros(space.shape, space.dtype) if action is None else action
        if not self._obs["alive"][index, 0]:
            return self._obs["action_mask"][index].argmax()
        if not 0 <= action < space.n:
            raise EntityError(f"Action {action} of {self.possible_agents[index]} is outside {space}.")
        return int(action)

    def game_action(self, agent: Any, action: Any) -> Any:
        return self.simulator.game_action(agent, action) if isinstance(self.simulator, Simulator) else action

    def state(self) -> Arrays:
        return _first(self._final_state or self.simulator.state())

    def render(self) -> np.ndarray | None:
        return self.simulator.draw(self.state()) if self.render_mode else None


def _first(arrays: Arrays) -> Arrays:
    return {key: on_host(array)[0] for key, array in arrays.items()}

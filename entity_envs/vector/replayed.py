"""Worlds that return to a snapshot by playing their present episodes again."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces

from entity_envs.layers import layers
from entity_envs.spaces import Arrays
from entity_envs.team_env import TeamStep
from entity_envs.vector.world import World
from entity_envs.vector.wrapped import WrappedWorlds


class ReplayedWorld(World):
    """Remembers what its episode started from, and the actions since."""

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Arrays:
        states = [generator.bit_generator.state for generator in self._generators()]
        self.episode: dict[str, Any] = {"seed": seed, "options": options, "generators": states, "actions": []}
        self.episode["others"] = {team: [] for team in self.info.others}
        return super().reset(seed, options)

    def step(self, actions: np.ndarray) -> TeamStep:
        self.episode["actions"].append(actions.copy())
        for team, taken in self.episode["others"].items():
            taken.append(self.others_actions[team].tolist())
        return super().step(actions)

    def replay(self, episode: dict[str, Any]) -> None:
        if episode["seed"] is None:
            for generator, state in zip(self._generators(), episode["generators"], strict=True):
                generator.bit_generator.state = state
        self.reset(episode["seed"], episode["options"])
        for time, actions in enumerate(episode["actions"]):
            for team, info in self.info.others.items():
                self.others_actions[team] = np.array(episode["others"][team][time], info.action_space.dtype)
            self.step(actions)

    def _generators(self) -> Iterator[np.random.Generator]:
        """Those of the game and its wrappers, and of the spaces that they may sample from."""
        for layer in layers(self.env):
            for _, value in sorted(vars(layer).items()):
                if isinstance(value, np.random.Generator):
                    yield value
                elif isinstance(value, dict):
                    yield from (item.np_random for item in value.values() if isinstance(item, spaces.Space))


class ReplayedWorlds(WrappedWorlds):
    """For games in which only NumPy generators carry anything from one episode to the next."""

    world_class = ReplayedWorld
    _worlds: list[Any]

    def snapshot(self) -> list[dict[str, Any]]:
        return [deepcopy(world.episode) | {"actions": np.array(world.episode["actions"])} for world in self._worlds]

    def restore(self, snapshot: list[dict[str, Any]]) -> None:
        for world, episode in zip(self._worlds, snapshot, strict=True):
            world.replay(episode)

"""Worlds that return to a snapshot by playing their present episodes again."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces

from entity_envs.arrays import all_on_host
from entity_envs.layers import layers
from entity_envs.vector.worlds import WorldsStep
from entity_envs.vector.wrapped import WrappedWorlds


class ReplayedWorlds(WrappedWorlds):
    """For games in which only NumPy generators carry anything from one episode to the next.

    For each world it remembers what the episode started from, and every team's actions since.
    """

    def __init__(self, envs: Sequence[Any], teams: Sequence[str] = ()) -> None:
        super().__init__(envs, teams)
        self._episodes: list[dict[str, Any]] = [{} for _ in envs]

    def advance(self, actions: Mapping[str, Any], with_state: Collection[str] = ()) -> dict[str, WorldsStep]:
        steps = super().advance(actions, with_state)
        actions = all_on_host(actions)
        for world, episode in enumerate(self._episodes):
            episode["actions"].append(actions[self.info.team][world].copy())
            for team, taken in episode["others"].items():
                taken.append(actions[team][world].tolist())
        return steps

    def snapshot(self) -> list[dict[str, Any]]:
        return [deepcopy(episode) | {"actions": np.array(episode["actions"])} for episode in self._episodes]

    def restore(self, snapshot: list[dict[str, Any]]) -> None:
        for world, (env, episode) in enumerate(zip(self.envs, snapshot, strict=True)):
            if episode["seed"] is None:
                for generator, state in zip(_generators(env.env), episode["generators"], strict=True):
                    generator.bit_generator.state = state
            self._reset_world(world, episode["seed"], episode["options"])
            for time, own in enumerate(episode["actions"]):
                actions = {self.info.team: own[None]}
                for team, info in self.info.others.items():
                    actions[team] = np.array([episode["others"][team][time]], info.action_space.dtype)
                [by_agent] = self._by_world(self._by_kind(actions))
                env.step(by_agent)
            self._episodes[world] |= {"actions": list(episode["actions"]), "others": deepcopy(episode["others"])}

    def _reset_world(self, world: int, seed: int | None, options: dict[str, Any] | None) -> None:
        self._episodes[world] = {
            "seed": seed,
            "options": options,
            "generators": [generator.bit_generator.state for generator in _generators(self.envs[world].env)],
            "actions": [],
            "others": {team: [] for team in self.info.others},
        }
        super()._reset_world(world, seed, options)


def _generators(env: Any) -> Iterator[np.random.Generator]:
    """Those of the game and its wrappers, and of the spaces that they may sample from."""
    for layer in layers(env):
        for _, value in sorted(vars(layer).items()):
            if isinstance(value, np.random.Generator):
                yield value
            elif isinstance(value, dict):
                yield from (item.np_random for item in value.values() if isinstance(item, spaces.Space))

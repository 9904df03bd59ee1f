"""A batch made of ordinary environments, stepped one after another in this process."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from pettingzoo import AECEnv, ParallelEnv

from entity_envs.errors import EntityError
from entity_envs.layers import layer_with, layers
from entity_envs.spaces import Arrays, stack, take
from entity_envs.vector.world import World
from entity_envs.vector.worlds import Worlds, WorldsStep, common_info

_ENV_TYPES = (gym.Env, ParallelEnv, AECEnv)


class WrappedWorlds(Worlds):
    """Steps each environment through all of its wrappers."""

    world_class = World

    def __init__(self, envs: Sequence[Any], teams: Sequence[str] = ()) -> None:
        self._worlds = [self.world_class(env, teams) for env in envs]
        parts = [part for env in envs for part in layers(env) if isinstance(part, _ENV_TYPES)]
        if len(set(map(id, parts))) < len(parts):
            raise EntityError("The factory returned the same environment twice: it must make a new one each time.")
        self.n_worlds = len(envs)
        self.info = common_info([world.info for world in self._worlds])

    def reset(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> Arrays:
        starts = zip(self._worlds, seeds, options, strict=True)
        return stack([world.reset(seed, option) for world, seed, option in starts])

    def step(self, actions: np.ndarray, with_state: bool = False) -> WorldsStep:
        steps, obs, states, final_states, paid = [], [], [], [], []
        for world, team_actions in zip(self._worlds, actions, strict=True):
            steps.append(step := world.step(team_actions))
            paid.append(world.paid())
            ended = step.terminated or step.truncated
            final_states.append(world.state() if with_state else {})
            obs.append(world.reset() if ended else step.obs)
            states.append(world.state() if with_state and ended else final_states[-1])
        terminated, truncated = np.array([(step.terminated, step.truncated) for step in steps]).T
        final_obs, final_state = stack([step.obs for step in steps]), stack(final_states) or None
        any_ended = terminated.any() or truncated.any()
        return WorldsStep(
            stack(obs) if any_ended else final_obs,
            np.array([step.rewards for step in steps], np.float32),
            terminated,
            truncated,
            final_obs,
            stack(states) or None if any_ended else final_state,
            final_state,
            {index: step.infos for index, step in enumerate(steps) if any(step.infos)},
            np.array(paid),
        )

    def observe_others(self) -> dict[str, Arrays]:
        return {team: stack([world.others_obs[team] for world in self._worlds]) for team in self.info.others}

    def move_others(self, actions: Mapping[str, np.ndarray]) -> None:
        for index, world in enumerate(self._worlds):
            world.others_actions = take(dict(actions), index)

    def state(self) -> Arrays:
        return stack([world.state() for world in self._worlds])

    def render(self) -> list[Any]:
        return [world.env.render() for world in self._worlds]

    def get_attr(self, world: int, name: str) -> Any:
        return getattr(layer_with(self._worlds[world].env, name), name)

    def set_attr(self, world: int, name: str, value: Any) -> None:
        # Wrappers forward reads but not writes, so write where the attribute really lives.
        env = self._worlds[world].env
        setattr(next((layer for layer in layers(env) if name in dir(layer)), env), name, value)

    def is_wrapped(self, world: int, wrapper_class: type) -> bool:
        return any(isinstance(layer, wrapper_class) for layer in layers(self._worlds[world].env))

    def close(self) -> None:
        for world in self._worlds:
            world.env.close()

"""A batch made of ordinary environments, stepped one after another in this process."""

from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays, spec_of, stack
from entity_envs.team_env import TeamStep
from entity_envs.vector.worlds import Worlds, WorldsInfo, WorldsStep

_ENV_TYPES = (gym.Env, ParallelEnv, AECEnv)


def layers(env: Any) -> Iterator[Any]:
    """An environment and everything that it wraps, outermost first."""
    while env is not None:
        yield env
        env = vars(env).get("env") or vars(env).get("aec_env")


def layer_with(env: Any, name: str) -> Any:
    """The outermost layer that has the attribute, or `env` if none does."""
    return next((layer for layer in layers(env) if hasattr(layer, name)), env)


class World:
    """A Gymnasium or PettingZoo environment in entity form, seen as arrays [agents, ...]."""

    def __init__(self, env: Any) -> None:
        self.env: Any = env
        if not isinstance(env, gym.Env | ParallelEnv):
            raise EntityError(f"Expected a Gymnasium Env or a PettingZoo ParallelEnv, not {type(env).__name__}.")
        spec = spec_of(env)
        self._single = isinstance(env, gym.Env)
        agents = ["agent"] if self._single else list(self.env.possible_agents)
        self._with_state = layer_with(env, "state_space")
        self.info = WorldsInfo(
            agents,
            self.env.observation_space if self._single else self.env.observation_space(agents[0]),
            self.env.action_space if self._single else self.env.action_space(agents[0]),
            getattr(self._with_state, "state_space", None),
            getattr(layer_with(env, "render_mode"), "render_mode", None),
        )
        actions, masked = self.info.action_space, "action_mask" in self.info.observation_space.spaces
        if masked != isinstance(actions, spaces.Discrete) or spaces.flatdim(actions) != spec.n_actions:
            raise EntityError(
                f"The action space {actions} doesn't fit the spec's {spec.n_actions} "
                f"{'discrete' if masked else 'continuous'} actions. "
                "A wrapper that changes the action space goes under entity_envs.wrap, not over it."
            )

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Arrays:
        obs, _ = self.env.reset(seed=seed, options=options)
        return stack(self._in_order(obs))

    def step(self, actions: np.ndarray) -> TeamStep:
        results = self.env.step(actions[0] if self._single else dict(zip(self.info.agents, actions, strict=True)))
        obs, rewards, terminations, truncations, infos = map(self._in_order, results)
        terminated = all(terminations)
        return TeamStep(stack(obs), np.array(rewards), terminated, all(truncations) and not terminated, infos)

    def state(self) -> Arrays:
        return self._with_state.state()

    def _in_order(self, values: Any) -> list[Any]:
        return [values] if self._single else [values[agent] for agent in self.info.agents]


class WrappedWorlds(Worlds):
    """Steps each environment through all of its wrappers."""

    world_class = World

    def __init__(self, envs: Sequence[Any]) -> None:
        self._worlds = [self.world_class(env) for env in envs]
        parts = [part for env in envs for part in layers(env) if isinstance(part, _ENV_TYPES)]
        if len(set(map(id, parts))) < len(parts):
            raise EntityError("The factory returned the same environment twice: it must make a new one each time.")
        self.n_worlds = len(envs)
        self.info = self._worlds[0].info

    def reset(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> Arrays:
        starts = zip(self._worlds, seeds, options, strict=True)
        return stack([world.reset(seed, option) for world, seed, option in starts])

    def step(self, actions: np.ndarray) -> WorldsStep:
        steps, obs, final_obs, final_states = [], [], [], []
        for world, team_actions in zip(self._worlds, actions, strict=True):
            step = world.step(team_actions)
            steps.append(step)
            if step.terminated or step.truncated:
                final_obs.append(step.obs)
                if self.info.state_space is not None:
                    final_states.append(world.state())
                obs.append(world.reset())
            else:
                obs.append(step.obs)
        return WorldsStep(
            stack(obs),
            np.array([step.rewards for step in steps], np.float32),
            np.array([step.terminated for step in steps]),
            np.array([step.truncated for step in steps]),
            stack(final_obs) if final_obs else None,
            stack(final_states) if final_states else None,
            {index: step.infos for index, step in enumerate(steps) if any(step.infos)},
        )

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

"""A batch made of ordinary environments, stepped one after another in this process."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from itertools import takewhile
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from entity_envs.errors import MAX_EPISODE_STEPS, EntityError
from entity_envs.layers import layer_with, layers, stated_limit
from entity_envs.results import checked_reward, copied_info
from entity_envs.spaces import Arrays, spec_of, stack, take
from entity_envs.team_env import TeamStep
from entity_envs.vector.worlds import Worlds, WorldsInfo, WorldsStep, common_info
from entity_envs.wrappers.masks import MASK_NAMES, GameMasks, keep_one_legal
from entity_envs.wrappers.parallel import EntityParallelEnv
from entity_envs.wrappers.single import EntityEnv

_ENV_TYPES = (gym.Env, ParallelEnv, AECEnv)
_WRAP_LAST = (
    "Every agent keeps its slot until its world ends: a wrapper that removes agents goes under entity_envs.wrap."
)


class World:
    """A Gymnasium or PettingZoo environment in entity form, seen as arrays [agents, ...].

    `wrapped` is its layer that `wrap` made, if any. The masks of the wrappers above that join the observation's.
    """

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
            max(stated_limit(env) or 0, MAX_EPISODE_STEPS),
        )
        actions, masked = self.info.action_space, "action_mask" in self.info.observation_space.spaces
        if masked != isinstance(actions, spaces.Discrete) or spaces.flatdim(actions) != spec.n_actions:
            raise EntityError(
                f"The action space {actions} doesn't fit the spec's {spec.n_actions} "
                f"{'discrete' if masked else 'continuous'} actions. "
                "A wrapper that changes the action space goes under entity_envs.wrap, not over it."
            )
        above = list(takewhile(lambda layer: not isinstance(layer, EntityEnv | EntityParallelEnv), layers(env)))
        self.wrapped = next(iter(list(layers(env))[len(above) :]), None)
        self._masks = [GameMasks(env, None if self._single else agent, len(above)) for agent in agents if above]
        self._steps = 0

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Arrays:
        obs, infos = self.env.reset(seed=seed, options=options)
        self._steps = 0
        return self._observe(obs, self._infos(infos), final=False)

    def step(self, actions: np.ndarray) -> TeamStep:
        agents, actions = self.info.agents, np.array(actions)  # A copy, since a wrapper may write into it.
        obs, rewards, terminations, truncations, infos = self.env.step(
            actions[0] if self._single else dict(zip(agents, actions, strict=True))
        )
        self._steps += 1
        paid = zip(agents, self._in_order(rewards, "reward"), strict=True)
        rewards = np.array([checked_reward(reward, agent, self._steps) for agent, reward in paid])
        terminations = self._in_order(terminations, "termination")
        done = [bool(a or b) for a, b in zip(terminations, self._in_order(truncations, "truncation"), strict=True)]
        ended, terminated, infos = all(done), all(terminations), self._infos(infos)
        obs = self._observe(obs, infos, final=ended)
        if any(done) and not ended and (early := np.flatnonzero(obs["alive"][:, 0] * done)).size:
            raise EntityError(f"{agents[early[0]]} was ended at step {self._steps}, before its team. {_WRAP_LAST}")
        infos = [copied_info(info, agent) for agent, info in zip(agents, infos, strict=True)]
        return TeamStep(obs, rewards, terminated, ended and not terminated, infos)

    def state(self) -> Arrays:
        state = self._with_state.state()
        return state if self._with_state is self.wrapped else deepcopy(state)  # Others may reuse their arrays.

    def _observe(self, by_agent: Any, infos: list[Any], *, final: bool) -> Arrays:
        obs = stack(self._in_order(by_agent, "observation"))
        passed_on = self.wrapped.last_obs.get("action_mask") if isinstance(self.wrapped, EntityEnv) else None
        for index, masks in enumerate(self._masks):
            own, info = take(obs, index), infos[index] if isinstance(infos[index], Mapping) else {}
            told = {name: info[name] for name in MASK_NAMES if name in info and info[name] is not passed_on}
            raw = None if self.wrapped else own  # An environment that builds its own arrays has its mask there.
            if own.get("alive", 1) and (flags := masks.read(raw, told, optional=final)) is not None:
                own["action_mask"][~flags] = 0
                keep_one_legal(own["action_mask"], masks.who, final=final)
        return obs

    def _infos(self, infos: Any) -> list[Any]:
        return [infos] if self._single else [infos.get(agent) for agent in self.info.agents]

    def _in_order(self, values: Any, kind: str) -> list[Any]:
        if self._single:
            return [values]
        if missing := [agent for agent in self.info.agents if agent not in values]:
            raise EntityError(f"{missing[0]} got no {kind} at step {self._steps}. {_WRAP_LAST}")
        return [values[agent] for agent in self.info.agents]


class WrappedWorlds(Worlds):
    """Steps each environment through all of its wrappers."""

    world_class = World

    def __init__(self, envs: Sequence[Any]) -> None:
        self._worlds = [self.world_class(env) for env in envs]
        parts = [part for env in envs for part in layers(env) if isinstance(part, _ENV_TYPES)]
        if len(set(map(id, parts))) < len(parts):
            raise EntityError("The factory returned the same environment twice: it must make a new one each time.")
        self.n_worlds = len(envs)
        self.info = common_info([world.info for world in self._worlds])

    def reset(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> Arrays:
        starts = zip(self._worlds, seeds, options, strict=True)
        return stack([world.reset(seed, option) for world, seed, option in starts])

    def step(self, actions: np.ndarray, with_state: bool = False) -> WorldsStep:
        steps, obs, states, final_states = [], [], [], []
        for world, team_actions in zip(self._worlds, actions, strict=True):
            steps.append(step := world.step(team_actions))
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

"""The worlds of ordinary environments, which are stepped one after another in this process."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from pettingzoo import AECEnv, ParallelEnv

from entity_envs.arrays import on_host
from entity_envs.errors import EntityError
from entity_envs.history import followed_groups
from entity_envs.layers import layers, owner_of
from entity_envs.lineup import Lineup
from entity_envs.spaces import Arrays, EntitySpace, stack
from entity_envs.spec import NO_HISTORY
from entity_envs.vector.environment import Environment
from entity_envs.vector.games import GameWorlds, Outcome
from entity_envs.vector.infos import Infos
from entity_envs.vector.teams import Kind
from entity_envs.vector.worlds import WorldsInfo, common_info
from entity_envs.wrappers.translator import refuse_wrong_features


class WrappedWorlds(GameWorlds):
    """:param history: what will be added to the first team's observations. Rows that it can't follow are refused."""

    def __init__(self, envs: Sequence[Any], teams: Sequence[str] = (), history: tuple[int, bool] = NO_HISTORY) -> None:
        self.envs = [Environment(env) for env in envs]
        parts = [part for env in envs for part in layers(env) if isinstance(part, gym.Env | ParallelEnv | AECEnv)]
        if len(set(map(id, parts))) < len(parts):
            raise EntityError("The factory returned the same environment twice: it must make a new one each time.")
        first = self.envs[0]
        super().__init__(
            first.env,
            len(envs),
            first.agents,
            getattr(first.wrapped, "teams", {}),
            getattr(first.wrapped, "role_of", {}),
            getattr(first.wrapped, "sides_alike", False),
        )
        self._are_bare = all(env.is_bare for env in self.envs)
        self._states: dict[str, list[Arrays]] = {}

        members_of: dict[str, list[int]] = {}
        for index, agent in enumerate(first.agents):
            members_of.setdefault(self.role_of.get(agent, ""), []).append(index)
        self._kinds = [Kind(members, role, *first.spaces[members[0]]) for role, members in members_of.items()]
        self._refuse_unlike_worlds()
        self.take_side(teams)
        self._follow_rows(history)

    def render(self) -> list[Any]:
        return [each.env.render() for each in self.envs]

    def game_of_world(self) -> np.ndarray:
        return np.arange(self.n_worlds)

    def get_attr(self, world: int, name: str) -> Any:
        return getattr(owner_of(self.envs[world].env, name), name)

    def set_attr(self, world: int, name: str, value: Any) -> None:
        setattr(owner_of(self.envs[world].env, name), name, value)

    def is_wrapped(self, world: int, wrapper_class: type) -> bool:
        return any(isinstance(layer, wrapper_class) for layer in layers(self.envs[world].env))

    def close(self) -> None:
        for each in self.envs:
            each.env.close()

    def _refuse_unlike_worlds(self) -> None:
        common_info([WorldsInfo(env.agents, *env.spaces[0], None, None) for env in self.envs])
        for kind in self._kinds[1:]:
            common_info([WorldsInfo(env.agents, *env.spaces[kind.members[0]], None, None) for env in self.envs])

    def _follow_rows(self, history: tuple[int, bool]) -> None:
        for env in self.envs:
            agents = getattr(env.wrapped, "entity_agents", {})
            for member in self._teams[self.info.team].members:
                if agent := agents.get(env.agents[member]):
                    agent.followed = followed_groups(agent.translator.spec, *history)

    def _split(self, lineup: Lineup) -> dict[str, EntitySpace | None]:
        by_world = [env.split({name: team.members for name, team in self._teams.items()}) for env in self.envs]
        for name, team in self._teams.items():
            common_info([replace(team.info, state_space=spaces[name]) for spaces in by_world])
        return by_world[0]

    def _reset(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> None:
        for world, (seed, own_options) in enumerate(zip(seeds, options, strict=True)):
            self._reset_world(world, seed, own_options)

    def _restart(self, ended: np.ndarray) -> None:
        for world in np.flatnonzero(ended).tolist():
            self._reset_world(world, None, None)

    def _reset_world(self, world: int, seed: int | None, options: dict[str, Any] | None) -> None:
        self.envs[world].reset(seed, options)

    def _step(self, actions: Mapping[int, Any]) -> Outcome:
        for env, own in zip(self.envs, self._by_world(actions), strict=True):
            env.step(own)
        return Outcome(
            rewards=np.array([env.rewards for env in self.envs], np.float32),
            ended=np.array([env.ended for env in self.envs]),
            cut_short=np.array([env.cut_short for env in self.envs]),
            paid=np.array([env.paid for env in self.envs]),
            waiting=np.array([env.waiting for env in self.envs]),
        )

    def _by_world(self, actions: Mapping[int, Any]) -> list[tuple[Any, ...]]:
        """From each kind's actions, each world's: one for each agent."""
        by_agent: list[Any] = [None] * len(self._agents)
        for index, kind in enumerate(self._kinds):
            own = np.array(on_host(actions[index]))  # A copy, since a wrapper may write into it.
            for place, member in enumerate(kind.members):
                by_agent[member] = own[:, place]
        return list(zip(*by_agent, strict=True))

    def _observe(self) -> list[Arrays]:
        by_kind = []
        for kind in self._kinds:
            per_seat = stack([env.obs[member] for env in self.envs for member in kind.members])
            leading = self.n_worlds, len(kind.members)
            obs = {key: array.reshape(leading + array.shape[1:]) for key, array in per_seat.items()}
            if not self._are_bare and obs.keys() == kind.observation_space.keys():  # `check` names a missing key.
                refuse_wrong_features(
                    kind.observation_space.spec, obs, [self._agents[member] for member in kind.members]
                )
            by_kind.append(obs)
        return by_kind

    def _infos(self, members: list[int]) -> Infos:
        infos = {}
        for world, env in enumerate(self.envs):
            own = [env.infos[member] for member in members]
            if any(own):
                infos[world] = own
        return infos

    def _state(self, team: str, restarted: np.ndarray | None) -> Arrays:
        if restarted is None:
            self._states[team] = [env.state(team) for env in self.envs]
        else:
            for world in np.flatnonzero(restarted).tolist():
                self._states[team][world] = self.envs[world].state(team)
        state = stack(self._states[team])
        space = self.info.teams[team].state_space
        if not self._are_bare and isinstance(space, EntitySpace) and state.keys() == space.keys():
            refuse_wrong_features(space.spec, state)
        return state

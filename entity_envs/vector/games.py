"""The worlds of any wrapped game: its teams, their steps, and the restart of the worlds that end."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from entity_envs.errors import MAX_EPISODE_STEPS, EntityError, no_state
from entity_envs.layers import layer_with, stated_limit
from entity_envs.lineup import Lineup, sides_in
from entity_envs.spaces import Arrays, EntitySpace
from entity_envs.vector.infos import Infos
from entity_envs.vector.teams import Kind, Team
from entity_envs.vector.worlds import TeamWorlds, WorldsStep


class Outcome(NamedTuple):
    """Of a step of all agents, on the host.

    :param rewards: [worlds, agents]
    :param ended: [worlds]
    :param cut_short: where a world has ended, whether it was truncated: [worlds], or for each agent [worlds, agents]
    :param paid: as in a `WorldsStep`, as is `waiting`
    """

    rewards: np.ndarray
    ended: np.ndarray
    cut_short: np.ndarray
    paid: np.ndarray | None = None
    waiting: np.ndarray | None = None

    def of(self, members: list[int]) -> "Outcome":
        """Of only these agents."""
        cut_short = self.cut_short.take(members, 1) if self.cut_short.ndim == 2 else self.cut_short
        paid = None if self.paid is None else self.paid.take(members, 1)
        waiting = None if self.waiting is None else self.waiting.take(members, 1)
        return Outcome(self.rewards.take(members, 1), self.ended, cut_short, paid, waiting)

    def truncated(self) -> np.ndarray:
        """[worlds]. A time limit cuts the episode short if it stops any of the agents."""
        return self.ended & (self.cut_short.any(1) if self.cut_short.ndim == 2 else self.cut_short)


class GameWorlds(TeamWorlds):
    """A subclass steps its kind of game, and shows each `Kind` of agent. It ends its constructor with `take_side`.

    :param game: the game, or that of the first world
    :ivar teams: the agents of each team that the game declares
    :ivar role_of: each agent's key in the dict of specs, if there was one
    """

    _kinds: list[Kind]

    def __init__(
        self,
        game: Any,
        n_worlds: int,
        agents: Sequence[Any],
        teams: Lineup,
        role_of: Mapping[Any, str],
        sides_alike: bool,
    ) -> None:
        self.n_worlds = n_worlds
        self.teams = teams
        self.role_of = role_of
        self.sides_alike = sides_alike
        self._agents = list(agents)
        self._render_mode = getattr(layer_with(game, "render_mode"), "render_mode", None)
        self._endless_after = max(stated_limit(game) or 0, MAX_EPISODE_STEPS)
        self._is_under_way = False

    @abstractmethod
    def _split(self, lineup: Lineup) -> dict[str, EntitySpace | None]:
        """Take note of the teams that will play, and give the space of each one's state."""

    @abstractmethod
    def _reset(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> None: ...

    @abstractmethod
    def _step(self, actions: Mapping[int, Any]) -> Outcome:
        """Take each kind's actions [worlds, members, ...], by its index. Restart nothing."""

    @abstractmethod
    def _restart(self, ended: np.ndarray) -> None: ...

    @abstractmethod
    def _observe(self) -> list[Arrays]:
        """Each kind's present observations [worlds, members, ...]."""

    @abstractmethod
    def _infos(self, members: list[int]) -> Infos:
        """What the last step told these agents."""

    @abstractmethod
    def _state(self, team: str, restarted: np.ndarray | None) -> Arrays:
        """:param restarted: [worlds], if only these have changed since the last call for this team"""

    def take_side(self, teams: Sequence[str]) -> None:
        lineup = sides_in(teams, self._agents, self.teams, self.role_of)
        index_of = {agent: index for index, agent in enumerate(self._agents)}
        self._teams = {}
        infos = {}
        for name, agents in lineup.items():
            team = Team([index_of[agent] for agent in agents], self._agents, self._kinds)
            info = team.info.as_team(name, self.teams, self.sides_alike)
            self._teams[info.team] = team
            infos[info.team] = replace(info, render_mode=self._render_mode, endless_after=self._endless_after)
        state_spaces = self._split({name: info.agents for name, info in infos.items()})
        first, *others = (replace(info, state_space=state_spaces[name]) for name, info in infos.items())
        self.info = replace(first, others={info.team: info for info in others})

    def reset_teams(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> dict[str, Arrays]:
        self._reset(seeds, options)
        self._is_under_way = True
        return self.observe_teams()

    def observe_teams(self) -> dict[str, Arrays]:
        by_kind = self._observe()
        return {name: team.observations(by_kind) for name, team in self._teams.items()}

    def step_teams(self, actions: Mapping[str, Any], with_state: Collection[str] = ()) -> dict[str, WorldsStep]:
        steps = self.advance(actions, with_state)
        ended = steps[self.info.team].ended
        if ended.any():
            self._restart(ended)
            for name, obs in self.observe_teams().items():
                steps[name].obs = obs
                if name in with_state:
                    steps[name].state = self._state(name, ended)
        return steps

    def advance(self, actions: Mapping[str, Any], with_state: Collection[str] = ()) -> dict[str, WorldsStep]:
        """A step that restarts no world."""
        if not self._is_under_way:
            raise EntityError("No episode is under way: call reset() before step().")
        of_all = self._step(self._by_kind(actions))
        steps = {}
        for name, obs in self.observe_teams().items():
            members = self._teams[name].members
            outcome = of_all.of(members) if self.info.others else of_all
            truncated = outcome.truncated()
            state = self.state_of(name) if name in with_state else None
            steps[name] = WorldsStep(
                obs=obs,
                rewards=outcome.rewards,
                terminated=outcome.ended & ~truncated,
                truncated=truncated,
                final_obs=obs,
                state=state,
                final_state=state,
                infos=self._infos(members),
                paid=outcome.paid,
                waiting=outcome.waiting,
            )
        return steps

    def state_of(self, team: str) -> Arrays:
        if self.info.teams[team].state_space is None:
            raise no_state()
        return self._state(team, None)

    def _by_kind(self, actions: Mapping[str, Any]) -> dict[int, Any]:
        self._require_all_teams(actions)
        by_kind: dict[int, Any] = {}
        for name, team in self._teams.items():
            team.put_actions(actions[name], by_kind)
        return by_kind

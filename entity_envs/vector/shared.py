"""One batch of worlds as several, one for each team that learns in it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from entity_envs.spaces import Arrays
from entity_envs.vector.additions import WithAdditions
from entity_envs.vector.mixture import MixedVecEnv
from entity_envs.vector.vec_env import EntityVecEnv
from entity_envs.vector.worlds import Worlds, WorldsStep


def split_by_team(batch: EntityVecEnv, additions: Mapping[str, Mapping[str, Any]]) -> list[EntityVecEnv]:
    """A `VecEnv` for each team, on the very worlds of `batch`. All must announce their actions before any steps.

    :param additions: by team, the arguments of its `WithAdditions`. Other teams are left to the batch's opponents.
    """
    shared = [SharedWorlds(part.worlds) for part in batch.parts]
    envs: list[EntityVecEnv] = []
    for team, arguments in additions.items():
        parts = [EntityVecEnv(WithAdditions(TeamView(each, team), **arguments)) for each in shared]
        if isinstance(batch, MixedVecEnv):
            envs.append(MixedVecEnv(dict(zip(batch.names, parts, strict=True)), batch.curriculum))
        else:
            envs.append(parts[0])
    return envs


class SharedWorlds:
    """Every team announces its actions. The first that then asks for its step moves the game for all."""

    def __init__(self, worlds: Worlds) -> None:
        self.worlds = worlds
        self.obs: dict[str, Arrays] = {}
        self.actions: dict[str, Any] = {}
        self.with_state: set[str] = set()
        self._untaken: dict[str, WorldsStep] = {}

    def step_of(self, team: str) -> WorldsStep:
        if team not in self._untaken:
            self._untaken = dict(self.worlds.step_teams(self.actions, self.with_state))
            self.obs = {name: step.obs for name, step in self._untaken.items()}
        self.actions.pop(team, None)  # A `VecEnv` wrapper's step announces them again, maybe after the move.
        return self._untaken.pop(team)


class TeamView(Worlds):
    """One team's side of shared worlds. The first team's view resets, saves and closes them for all."""

    def __init__(self, shared: SharedWorlds, team: str) -> None:
        self._shared = shared
        self._worlds = shared.worlds
        self._team = team
        self._leads = team == shared.worlds.info.team
        self.n_worlds = shared.worlds.n_worlds
        teams = shared.worlds.info.teams
        others = {name: info for name, info in teams.items() if name != team}
        self.info = replace(teams[team], others=others, endless_after=shared.worlds.info.endless_after)
        for name in ("game_of_world", "get_attr", "set_attr", "call", "is_wrapped"):
            setattr(self, name, getattr(shared.worlds, name))

    def reset(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> Arrays:
        if self._leads or not self._shared.obs:
            self._shared.obs = self._worlds.reset_teams(seeds, options)
        return self._shared.obs[self._team]

    def announce(self, actions: Any, with_state: bool) -> None:
        self._shared.actions[self._team] = actions
        if with_state:
            self._shared.with_state.add(self._team)

    def step(self, actions: Any, with_state: bool = False) -> WorldsStep:
        return self._shared.step_of(self._team)

    def state(self) -> Arrays:
        return self._worlds.state_of(self._team)

    def render(self) -> list[Any]:
        return self._worlds.render()

    def snapshot(self) -> Any:
        snapshot = self._worlds.snapshot()
        return snapshot if self._leads or snapshot is None else {}

    def restore(self, snapshot: Any) -> None:
        if self._leads:
            self._worlds.restore(snapshot)

    def close(self) -> None:
        if self._leads:
            self._worlds.close()

"""What `make_vec` can add to any team's observations: each agent's role, its history and its side."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from entity_envs.arrays import all_on_host, on_host
from entity_envs.errors import EntityError
from entity_envs.history import History, has_frames_in_rows
from entity_envs.lineup import lineup_of, name_for
from entity_envs.spaces import Arrays
from entity_envs.spec import NO_HISTORY, ROLE_KEY, EntitySpec
from entity_envs.vector.worlds import Worlds, WorldsInfo, WorldsStep, WorldsWrapper


class Additions:
    """Adds to one team's observations [worlds, agents, ...].

    :param roles: the starts of agents' names, unless they are the roles that the team already has
    :param history: the `frames` and `last_action` of `make_vec`
    :param sides: the teams that one policy plays. The observations and the state get a feature for each.
    :param frames_in_rows: as for `make_vec`
    :ivar info: of the team as it is shown
    """

    def __init__(
        self,
        info: WorldsInfo,
        roles: Sequence[str],
        history: tuple[int, bool],
        sides: Sequence[str] = (),
        frames_in_rows: bool = False,
    ) -> None:
        spec = info.observation_space.spec
        state_space = info.state_space
        role_of = info.role_of

        self._role_ids = None
        if roles and tuple(roles) != spec.roles:
            self._role_ids = _role_ids(info.agents, roles)
            spec = replace(spec, roles=roles)
            if not info.game_spaces:
                role_of = {agent: roles[index] for agent, [index] in zip(info.agents, self._role_ids, strict=True)}

        self.history = None
        if history != NO_HISTORY:
            self.history = History(spec, info.action_space, *history, in_rows=frames_in_rows)
            spec = self.history.spec

        self._side_flags = None
        if sides:
            self._side_flags = _side_flags(info, sides)
            spec = _with_sides(spec, sides)
            if state_space:  # A state may look the same from every side, but its value doesn't.
                state_space = state_space.with_spec(_with_sides(state_space.spec, sides))

        self.info = replace(
            info,
            observation_space=info.observation_space.with_spec(spec),
            state_space=state_space,
            role_of=role_of,
            before_additions=info.before_additions or info,
            game_spaces=info.game_spaces or {"": (info.observation_space, info.action_space)},
        )

    @classmethod
    def like(cls, trained_on: EntitySpec, info: WorldsInfo) -> "Additions":
        """Those that show the team of `info` to a policy as it was shown its own in training.

        What the team has already is not added again.
        """
        present = info.observation_space.spec
        history = trained_on.history if present.history == NO_HISTORY else NO_HISTORY
        sides = () if present.sides else trained_on.sides
        return cls(info, trained_on.roles, history, sides, has_frames_in_rows(trained_on))

    def show(self, obs: Arrays, starts: np.ndarray) -> Arrays:
        """:param starts: [worlds], true where an episode begins with `obs`"""
        obs = all_on_host(obs)
        if self._role_ids is not None:
            obs[ROLE_KEY] = self._role_ids[None].repeat(len(starts), 0)
        if self.history:
            obs = self.history.show(obs, starts)
        return self._with_side(obs)

    def show_state(self, state: Arrays) -> Arrays:
        return self._with_side(state)

    def remember(self, actions: Any) -> None:
        """The team has taken these actions [worlds, agents, ...] on what it was last shown."""
        if self.history:
            self.history.remember(on_host(actions))

    def show_step(self, actions: Any, step: WorldsStep) -> WorldsStep:
        """Remember the team's `actions`, and show the step that they led to."""
        self.remember(actions)
        ended = step.ended
        shown = replace(step, final_obs=self.show(step.final_obs, np.zeros_like(ended)))
        shown.obs = self.show(step.obs, ended) if ended.any() else shown.final_obs
        if step.state and step.final_state:
            shown.state = self.show_state(step.state)
            shown.final_state = self.show_state(step.final_state)
        return shown

    def snapshot(self) -> Arrays:
        return dict(self.history.kept) if self.history else {}

    def restore(self, snapshot: Arrays) -> None:
        if self.history:
            self.history.kept = {key: np.array(array) for key, array in snapshot.items()}

    def _with_side(self, arrays: Arrays) -> Arrays:
        if self._side_flags is None:
            return arrays
        arrays = all_on_host(arrays)
        own = arrays["own"]
        flags = np.broadcast_to(self._side_flags, (*own.shape[:-1], len(self._side_flags)))
        arrays["own"] = np.concatenate([own, flags * arrays.get("alive", 1)], -1, dtype=np.float32)
        return arrays


class WithAdditions(WorldsWrapper):
    """Worlds whose first team is shown its `Additions`."""

    def __init__(
        self,
        inner: Worlds,
        roles: Sequence[str],
        history: tuple[int, bool],
        sides: Sequence[str] = (),
        frames_in_rows: bool = False,
    ) -> None:
        super().__init__(inner)
        self._additions = Additions(inner.info, roles, history, sides, frames_in_rows)
        self.info = self._additions.info

    def reset_teams(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> dict[str, Arrays]:
        return self._shown(self.inner.reset_teams(seeds, options), np.ones(self.n_worlds, bool))

    def observe_teams(self) -> dict[str, Arrays]:
        return self._shown(self.inner.observe_teams(), np.zeros(self.n_worlds, bool))

    def step_teams(self, actions: Mapping[str, Any], with_state: Collection[str] = ()) -> dict[str, WorldsStep]:
        team = self.info.team
        steps = self.inner.step_teams(actions, with_state)
        return steps | {team: self._additions.show_step(actions[team], steps[team])}

    def state_of(self, team: str) -> Arrays:
        state = self.inner.state_of(team)
        return self._additions.show_state(state) if team == self.info.team else state

    def _shown(self, obs: dict[str, Arrays], starts: np.ndarray) -> dict[str, Arrays]:
        return obs | {self.info.team: self._additions.show(obs[self.info.team], starts)}

    def snapshot(self) -> Any:
        inner = self.inner.snapshot()
        return None if inner is None else {"inner": inner, "additions": self._additions.snapshot()}

    def restore(self, snapshot: Any) -> None:
        self.inner.restore(snapshot["inner"])
        self._additions.restore(snapshot["additions"])


def _role_ids(agents: Sequence[Any], roles: Sequence[str]) -> np.ndarray:
    """[agents, 1]"""
    # A role may also follow the team's name, as in red_archer_0, and so be the same on every side.
    after_team = {agent: str(agent).partition("_")[2] for agent in agents}
    known: dict[str, list[Any]] = {}
    for agent, rest in after_team.items():
        if role := name_for(rest, roles, after_team.values(), {}):
            known.setdefault(role, []).append(agent)
    lineup = lineup_of("role", roles, agents, known)
    if None in lineup:
        raise EntityError(f"{lineup[None][0]} has none of the roles {', '.join(roles)}.")
    role_of = {agent: index for index, members in enumerate(lineup.values()) for agent in members}
    return np.array([[role_of[agent]] for agent in agents], np.int32)


def _side_flags(info: WorldsInfo, sides: Sequence[str]) -> np.ndarray:
    """[sides]: 1 for the team's own. That is the side of its name, or else the one that starts its agents' names."""
    own = {info.team}
    if info.team not in sides:
        own = {name_for(agent, sides, info.agents, {}) for agent in info.agents}
    if len(own) > 1 or None in own:
        raise EntityError(f"The agents {info.agents} must all play one of the sides {list(sides)}. Name their team.")
    return np.array([side in own for side in sides], np.float32)


def _with_sides(spec: EntitySpec, sides: Sequence[str]) -> EntitySpec:
    return replace(spec, own=[*spec.own, *(f"side[{side}]" for side in sides)], sides=sides)

"""What `make_vec` can add to any team's observations: each agent's role, and its history."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from entity_envs.arrays import on_host
from entity_envs.errors import EntityError
from entity_envs.history import History
from entity_envs.lineup import lineup_of
from entity_envs.spaces import Arrays
from entity_envs.spec import NO_HISTORY, ROLE_KEY
from entity_envs.vector.worlds import Worlds, WorldsInfo, WorldsStep, WorldsWrapper


class Additions:
    """:param roles: the starts of agents' names, unless they are the roles that the team already has"""

    def __init__(self, info: WorldsInfo, roles: Sequence[str], history: tuple[int, bool]) -> None:
        spec, self._role_ids = info.observation_space.spec, None
        if roles and tuple(roles) != spec.roles:
            # A role may also follow the team's name, as in red_archer_0, and so be the same on every side.
            after_team = {role: [a for a in info.agents if str(a).partition("_")[2].startswith(role)] for role in roles}
            lineup = lineup_of("role", roles, info.agents, {role: each for role, each in after_team.items() if each})
            if None in lineup:
                raise EntityError(f"{lineup[None][0]} has none of the roles {', '.join(roles)}.")
            role_of = {agent: index for index, members in enumerate(lineup.values()) for agent in members}
            self._role_ids, spec = np.array([[role_of[a]] for a in info.agents], np.int32), replace(spec, roles=roles)
        self.history = History(spec, info.action_space, *history) if history != NO_HISTORY else None
        spec = self.history.spec if self.history else spec
        self.info = replace(info, observation_space=info.observation_space.with_spec(spec))

    def show(self, obs: Arrays, starts: np.ndarray) -> Arrays:
        obs = {key: on_host(array) for key, array in obs.items()}
        if self._role_ids is not None:
            obs[ROLE_KEY] = self._role_ids[None].repeat(len(starts), 0)
        return self.history.show(obs, starts) if self.history else obs

    def remember(self, actions: Any) -> None:
        if self.history:
            self.history.remember(on_host(actions))

    def snapshot(self) -> Arrays:
        return dict(self.history.kept) if self.history else {}

    def restore(self, snapshot: Arrays) -> None:
        if self.history:
            self.history.kept = {key: np.array(array) for key, array in snapshot.items()}


class WithAdditions(WorldsWrapper):
    def __init__(self, inner: Worlds, roles: Sequence[str], history: tuple[int, bool]) -> None:
        super().__init__(inner)
        self._additions = Additions(inner.info, roles, history)
        self.info = self._additions.info

    def reset(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> Arrays:
        return self._additions.show(self.inner.reset(seeds, options), np.ones(self.n_worlds, bool))

    def step(self, actions: np.ndarray, with_state: bool = False) -> WorldsStep:
        step = self.inner.step(actions, with_state)
        self._additions.remember(actions)
        final_obs = self._additions.show(step.final_obs, np.zeros(self.n_worlds, bool))
        obs = self._additions.show(step.obs, step.ended) if step.ended.any() else final_obs
        return replace(step, obs=obs, final_obs=final_obs)

    def snapshot(self) -> Any:
        inner = self.inner.snapshot()
        return None if inner is None else {"inner": inner, "additions": self._additions.snapshot()}

    def restore(self, snapshot: Any) -> None:
        self.inner.restore(snapshot["inner"])
        self._additions.restore(snapshot["additions"])

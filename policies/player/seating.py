"""Between a user's own game loop and a batch of one world."""

from collections.abc import Mapping
from dataclasses import replace
from string import digits
from typing import Any

import numpy as np

from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays, EntitySpace, Masked, stack
from entity_envs.spec import NO_HISTORY, ROLE_KEY, EntitySpec
from entity_envs.vector.cast import action_space_from, describe_actions
from entity_envs.vector.embedding import Embedding, joined_roles
from entity_envs.vector.worlds import WorldsInfo
from policies.sb3.base import BaseEntityPolicy

_LONE = "agent"


class Seating:
    """Finds a policy's own agents among a game's observations, and reads the game's size from their shapes.

    :param env: the wrapped game, whose own spaces are used if it is given
    :ivar info: of the team, as a batch of worlds would give it
    """

    def __init__(self, policy: BaseEntityPolicy, observations: Mapping[Any, Any], env: Any) -> None:
        self._policy = policy
        self._cast = policy.cast
        self._env = env
        self._shapes = _shapes_in(observations)
        self._is_lone = _is_one_observation(observations)
        if self._is_lone and policy.raw_spec.n_agents:
            raise EntityError("This player plays a team. Give it the dict of all agents' observations.")
        if self._cast.get("walls_differ") and env is None and not self._cast.get("padded"):
            raise EntityError("This player trained between several walls. Show it this game's: player.reset(env).")
        by_agent = self._by_agent(observations)
        team, self._agents = self._own_team(list(by_agent))

        self._role_of = {agent: self._role(agent) for agent in self._agents}
        by_role = {role: self._spaces(agent, by_agent[agent]) for agent, role in self._role_of.items()}
        self._by_role = by_role
        self._embeddings: dict[str, Embedding] = {}
        space, action_space = next(iter(by_role.values()))
        if len(by_role) > 1:
            space, action_space, self._embeddings = joined_roles(by_role)
        if not self._is_lone:
            space = space.with_spec(replace(space.spec, n_agents=len(self._agents)))
        self.info = WorldsInfo(self._agents, space, action_space, None, None, team=team)

    def fits(self, observations: Mapping[Any, Any]) -> bool:
        return _shapes_in(observations) == self._shapes

    def stacked(self, observations: Mapping[Any, Any]) -> Arrays:
        """[1, agents, ...]"""
        if not self.fits(observations):
            raise EntityError("The agents or their shapes have changed. Call player.reset() when an episode begins.")
        by_agent = self._by_agent(observations)
        seats = []
        for seat, (agent, role) in enumerate(self._role_of.items()):
            obs = {key: np.array(array) for key, array in by_agent[agent].items()}
            self._refuse_if_past_the_walls(obs, self._by_role[role][0].spec)
            if self._embeddings:
                obs = self._embeddings[role].padded(obs)
                obs[ROLE_KEY][:] = list(self._embeddings).index(role)
            if "agent_id" in obs:  # The game numbers the agents of all teams.
                obs["agent_id"][:] = seat
            seats.append(obs)
        return {key: array[None] for key, array in stack(seats).items()}

    def unstacked(self, actions: np.ndarray) -> Any:
        """From [1, agents, ...], what the game's `step` takes."""
        by_agent = {}
        for action, (agent, role) in zip(actions[0], self._role_of.items(), strict=True):
            if self._embeddings:
                action = self._embeddings[role].own_actions(np.asarray(action), self._by_role[role][1])
            by_agent[agent] = action.item() if action.ndim == 0 else action
        return by_agent[_LONE] if self._is_lone else by_agent

    def _by_agent(self, observations: Mapping[Any, Any]) -> Mapping[Any, Any]:
        return {_LONE: observations} if self._is_lone else observations

    def _own_team(self, agents: list[Any]) -> tuple[str, list[Any]]:
        """The team that it trained as or, if none of that team's agents is there, whichever is."""
        teams = self._cast.get("teams", {})
        trained_as = self._cast.get("team", "")
        if len(teams) < 2:
            return trained_as, agents
        team_of_name = {agent: team for team, members in teams.items() for agent in members}
        members: dict[Any, list[Any]] = {}
        for agent in agents:
            members.setdefault(_like(str(agent), team_of_name), []).append(agent)
        team = trained_as if trained_as in members else next(iter(members))
        return team or trained_as, members[team]

    def _role(self, agent: Any) -> str:
        """Empty unless the game has a spec for each role."""
        if self._cast.get("roles", {}).keys() <= {""}:
            return str(getattr(self._env, "role_of", {}).get(agent, ""))
        if (role := _like(str(agent), self._cast["role_of"])) is None:
            raise EntityError(
                f"{agent} has none of the roles that this player knows: {', '.join(self._cast['roles'])}."
            )
        return role

    def _spaces(self, agent: Any, obs: Arrays) -> tuple[EntitySpace, Any]:
        """The agent's observation and action spaces."""
        if self._env is not None and self._is_lone:
            return self._env.observation_space, self._env.action_space
        if self._env is not None:
            return self._env.observation_space(agent), self._env.action_space(agent)
        spec, box = self._policy.raw_spec, describe_actions(self._policy.action_space)
        if described := self._cast.get("roles", {}).get(self._role_of[agent]):
            spec, box = EntitySpec.from_dict(described["spec"]), described["action_space"]
        elif spec.roles or spec.history != NO_HISTORY:
            raise EntityError("This model was saved without its game's own spec. Show it the game: player.reset(env).")
        spec = _at_the_size_of(obs, spec, agent)
        action_space = action_space_from(box, spec)
        return EntitySpace(spec, discrete=isinstance(action_space, Masked)), action_space

    def _refuse_if_past_the_walls(self, obs: Arrays, spec: EntitySpec) -> None:
        """The one sign of a larger world that an observation gives."""
        geometry = spec.geometry
        if not (geometry and geometry.walls and geometry.position[0] in spec.own):
            return
        position = obs["own"][[spec.own.index(name) for name in geometry.position]]
        low, high = np.transpose(geometry.walls)
        margin = (high - low) / 4  # Some games let an agent stray a little.
        if obs.get("alive", 1) and ((position < low - margin) | (position > high + margin)).any():
            raise EntityError(
                f"An agent at {position.tolist()} is far outside the walls that this player knows. "
                "Show it this game's: player.reset(env)."
            )


def _is_one_observation(observations: Any) -> bool:
    if not isinstance(observations, Mapping) or not observations:
        raise EntityError(f"A player acts on the observations of a game from entity_envs.wrap, not {observations!r}.")
    return "own" in observations and not isinstance(observations["own"], Mapping)


def _shapes_in(observations: Mapping[Any, Any]) -> dict[Any, Any]:
    if _is_one_observation(observations):
        return {key: np.shape(array) for key, array in observations.items()}
    return {agent: _shapes_in(obs) for agent, obs in observations.items()}


def _like(agent: str, known: Mapping[str, str]) -> str | None:
    """The entry of this agent, or of one whose name differs only in its number."""
    if agent in known:
        return known[agent]
    return next((entry for name, entry in known.items() if name.rstrip(digits) == agent.rstrip(digits)), None)


def _at_the_size_of(obs: Arrays, spec: EntitySpec, agent: Any) -> EntitySpec:
    for key, names in spec.features.items():
        shape = np.shape(obs.get(key, ()))
        if len(shape) != len(spec.rows_of(key)) + 1 or shape[-1] != len(names):
            raise EntityError(
                f"{agent}'s {key!r} should have the features {list(names)}, but has shape {shape}. "
                "A player takes one game's own observations, and adds any history by itself."
            )
    groups = {name: replace(group, slots=len(obs[name])) for name, group in spec.groups.items()}
    return replace(spec, groups=groups)

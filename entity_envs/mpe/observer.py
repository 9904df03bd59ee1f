"""Reads entities from mpe2's world. Its flat vectors can't tell a hidden body from one at zero offset."""

from collections import Counter
from typing import Any

import numpy as np

from entity_envs.mpe import features as f
from entity_envs.mpe.actions import TeamActions
from entity_envs.mpe.scenarios import Rows, Scenario, Sight
from entity_envs.mpe.specs import role_flags, seen_groups, specs, state_groups
from entity_envs.spaces import Arrays
from entity_envs.spec import mask_key


class Observer:
    """Gives a team's observations and the state. Bodies are numbered as in mpe2: agents, then landmarks.

    It keeps `env` and never its world, because a pickled mpe2 environment builds a new world.
    """

    def __init__(self, env: Any, scenario: Scenario, team: str, sight: Sight) -> None:
        self.actions = actions = TeamActions(scenario, team, continuous=env.continuous_actions)
        kinds = [f.kind_of(body.name) for body in env.world.entities]
        roles = scenario.teams[team]
        self.spec, self.state_spec = specs(scenario, team, Counter(kinds), sight, continuous=actions.continuous)
        self._env, self._scenario, self._sight = env, scenario, sight
        self._team = np.flatnonzero(np.isin(kinds, list(roles)))
        self.agents = [env.possible_agents[index] for index in self._team]
        self._roles = [roles[kinds[index]] for index in self._team]
        self._own_fields = [[*role.own, *role_flags(roles)] for role in self._roles]
        self._own_columns = [list(map(self.spec.own.index, f.names_of(own))) for own in self._own_fields]
        self._action_masks = [
            {} if actions.continuous or len(roles) == 1 else {"action_mask": actions.mask(agent)}
            for agent in self.agents
        ]

        def with_members(groups: dict[str, Rows]) -> dict[str, tuple[Rows, np.ndarray]]:
            return {name: (rows, np.flatnonzero(np.isin(kinds, rows.kinds))) for name, rows in groups.items()}

        self._groups = with_members(seen_groups(scenario, team))
        self._state_groups = with_members(state_groups(scenario, team))
        self._not_self = self._team[:, None] != np.arange(len(kinds))
        n_agents = len(env.possible_agents)
        self._pools = [
            (slice(0, n_agents), sight.num_agent_neighbors),
            (slice(n_agents, None), sight.num_landmark_neighbors),
        ]

    def observations(self) -> dict[str, Arrays]:
        """The entities that each member of the team sees."""
        world = self._env.world
        positions = np.array([body.state.p_pos for body in world.entities])
        offsets = positions - positions[self._team, None]
        visible, order = self._look(world, offsets)
        observations = [{"own": self._own(world, member), **mask} for member, mask in enumerate(self._action_masks)]
        for name, (rows, bodies) in self._groups.items():
            table = np.empty((len(self._team), len(bodies), self.spec.groups[name].width), np.float32)
            table[..., :2] = offsets[:, bodies]
            if rows.fields:
                table[..., 2:] = _read_rows(rows, world, bodies)
            shown = visible[:, bodies]
            table[~shown] = 0
            slots = self.spec.groups[name].slots
            chosen = np.argsort(order[:, bodies], axis=1, kind="stable")[:, :slots]
            for member, (obs, role) in enumerate(zip(observations, self._roles, strict=True)):
                kept = chosen[member] if name in role.groups else chosen[member, :0]
                obs[name] = table[member, kept]
                # Most steps hide nothing, and `wrap` takes time to check a mask that it is given.
                if not all(mask := shown[member, kept]):
                    obs[mask_key(name)] = mask
        return dict(zip(self.agents, observations, strict=True))

    def state(self, _wrapped: Any) -> dict[str, Any]:
        """Every body, whoever can see it."""
        world = self._env.world
        positions = np.array([body.state.p_pos for body in world.entities])
        present = _present(world)
        state: dict[str, Any] = {"own": f.read(self._scenario.world_state, world, None)}
        for name, (rows, bodies) in self._state_groups.items():
            table = np.hstack([positions[bodies], _read_rows(rows, world, bodies)])
            state[name] = np.where(present[bodies, None], table, 0)
            state[mask_key(name)] = present[bodies]
        return state

    def _own(self, world: Any, member: int) -> np.ndarray:
        own = np.zeros(len(self.spec.own), np.float32)
        body = world.agents[self._team[member]]
        own[self._own_columns[member]] = f.read(self._own_fields[member], world, body)
        return own

    def _look(self, world: Any, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """offsets [team, bodies, 2] -> which bodies are visible, and a key that sorts them into slots."""
        sight = self._sight
        visible = self._not_self & _present(world)
        if getattr(world, "forests", None):
            visible[:, : len(world.agents)] &= _through_forests(world)[self._team]
        order = np.where(self._not_self, 0, np.inf)
        for pool, cap in self._pools:
            if cap is None and sight.radius is None and not self._scenario.always_sorted:
                continue
            distances = np.linalg.norm(offsets[:, pool], axis=-1)
            visible[:, pool] &= distances <= (sight.radius or np.inf)
            rank = np.where(visible[:, pool], distances, np.inf).argsort(1, kind="stable").argsort(1)
            visible[:, pool] &= rank < (cap or np.inf)
            if sight.knn_mode == "compact":
                order[:, pool] += rank
        return visible, order


def _read_rows(rows: Rows, world: Any, bodies: np.ndarray) -> np.ndarray:
    entities = world.entities
    values = [f.read(rows.fields, world, entities[index]) for index in bodies]
    return np.reshape(values, (len(bodies), len(f.names_of(rows.fields))))


def _present(world: Any) -> np.ndarray:
    """False for a treasure between being collected and respawning."""
    return np.array([getattr(body, "alive", True) for body in world.entities])


def _through_forests(world: Any) -> np.ndarray:
    """[agents, agents]: two agents see each other in one forest or both outside. The leader sees all."""
    inside = np.array([f.forests_touched(world, agent) for agent in world.agents])
    outside = ~np.any(inside, axis=1, keepdims=True)
    leads = np.array([agent.leader for agent in world.agents])
    return inside @ inside.T | (outside & outside.T) | leads[:, None]

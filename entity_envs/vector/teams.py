"""From a game's kinds of agent to the seats of a team, and back. All arrays are [worlds, agents, ...]."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from entity_envs.arrays import all_on_host, like, of_agents, on_host
from entity_envs.spaces import Arrays, EntitySpace, take
from entity_envs.spec import ROLE_KEY
from entity_envs.vector.embedding import Embedding, joined_roles
from entity_envs.vector.worlds import WorldsInfo


class Kind(NamedTuple):
    """Agents whose observations come as one array, and whose actions go as one.

    :param members: their indices in the game
    :param role: their key in the dict of specs, or empty
    """

    members: list[int]
    role: str
    observation_space: EntitySpace
    action_space: Any


class _Share(NamedTuple):
    """The members of a team that are of one kind: their `places` among that kind, and their `seats` in the team."""

    kind: int
    places: list[int]
    seats: list[int]


class Team:
    """Some of a game's agents, numbered from 0. If they have several roles, its spaces hold those of all.

    :param members: their indices among the game's `agents`
    """

    def __init__(self, members: list[int], agents: Sequence[Any], kinds: Sequence[Kind]) -> None:
        self.members = members
        self._kinds = kinds
        self._is_everyone = len(members) == len(agents)
        seat_of = {member: seat for seat, member in enumerate(members)}
        self._shares = []
        for index, kind in enumerate(kinds):
            if places := [place for place, member in enumerate(kind.members) if member in seat_of]:
                self._shares.append(_Share(index, places, [seat_of[kind.members[place]] for place in places]))
        self._shares.sort(key=lambda share: share.seats)

        roles: dict[str, tuple[EntitySpace, Any]] = {}
        for share in self._shares:
            kind = kinds[share.kind]
            roles.setdefault(kind.role, (kind.observation_space, kind.action_space))
        space, action_space = next(iter(roles.values()))
        self._embeddings: dict[str, Embedding] = {}
        if len(roles) > 1:
            space, action_space, self._embeddings = joined_roles(roles)
        if not self._is_everyone:
            space = space.with_spec(replace(space.spec, n_agents=len(members)))
        self.info = WorldsInfo([agents[member] for member in members], space, action_space, None, None)
        if len(roles) > 1:
            role_of = {agents[members[seat]]: kinds[share.kind].role for share in self._shares for seat in share.seats}
            self.info = replace(self.info, role_of=role_of, game_spaces=roles)

    def observations(self, by_kind: Sequence[Arrays]) -> Arrays:
        """A team of one kind stays on the game's device. Any other is put together on the host."""
        if len(self._shares) > 1:
            obs = self._joined(by_kind)
        elif self._is_everyone:
            return by_kind[0]
        else:
            [share] = self._shares
            obs = {key: of_agents(array, share.places) for key, array in by_kind[share.kind].items()}
        obs["agent_id"][..., 0] = like(np.arange(len(self.members)), obs["agent_id"])
        return obs

    def put_actions(self, actions: Any, by_kind: dict[int, Any]) -> None:
        """Add the team's actions to those of each kind, which are by its index."""
        for share in self._shares:
            kind = self._kinds[share.kind]
            if len(share.places) == len(kind.members) == len(self.members):
                by_kind[share.kind] = actions
                return
            own = on_host(actions)[:, share.seats]
            if self._embeddings:
                own = self._embeddings[kind.role].own_actions(own, kind.action_space)
            if share.kind not in by_kind:
                by_kind[share.kind] = np.zeros((len(own), len(kind.members), *own.shape[2:]), own.dtype)
            by_kind[share.kind][:, share.places] = own

    def _joined(self, by_kind: Sequence[Arrays]) -> Arrays:
        obs = self.info.observation_space.zeros(len(by_kind[0]["own"]), len(self.members))
        for share in self._shares:
            own = take(all_on_host(by_kind[share.kind]), np.s_[:, share.places])
            if self._embeddings:
                role = self._kinds[share.kind].role
                own = self._embeddings[role].padded(own)
                own[ROLE_KEY][:] = list(self._embeddings).index(role)
            for key, array in own.items():
                obs[key][:, share.seats] = array
        return obs

"""A batch of worlds: what every learner's environment is underneath."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from entity_envs.arrays import on_host
from entity_envs.errors import EntityError
from entity_envs.lineup import Lineup
from entity_envs.spaces import Arrays, EntitySpace


@dataclass(frozen=True)
class WorldsInfo:
    """What all worlds of a batch have in common. The spaces are those of one agent, or one world's state.

    :param endless_after: steps after which an episode is taken to be endless
    :param others: the other teams, if these worlds leave their actions to the caller
    :param team: the name of the team in the seats. Empty if it has none.
    :param rivals: the teams that the game declares, if agents of several of them share these seats
    :param sides_alike: whether the game says that an agent needn't be told which team it plays
    :param role_of: each agent's role, if the team has roles
    :param game_spaces: the game's own observation and action spaces, where those above are made from them. They are
        by role if each role has its own, and else under "".
    :param before_additions: the team as it is without the roles, history and side that `make_vec` has added
    """

    agents: list[Any]
    observation_space: EntitySpace
    action_space: spaces.Space
    state_space: EntitySpace | None
    render_mode: str | None
    endless_after: float = field(default=math.inf, compare=False)
    others: Mapping[str, "WorldsInfo"] = field(default_factory=dict)
    team: str = field(default="", compare=False)
    rivals: list[str] = field(default_factory=list, compare=False)
    sides_alike: bool = field(default=False, compare=False)
    role_of: Mapping[Any, str] = field(default_factory=dict, compare=False)
    game_spaces: Mapping[str, tuple[EntitySpace, Any]] = field(default_factory=dict, compare=False)
    before_additions: "WorldsInfo | None" = field(default=None, compare=False)

    @property
    def teams(self) -> dict[str, "WorldsInfo"]:
        """This team and then the others, by name."""
        return {self.team: self, **self.others}

    def as_team(self, name: str, declared: Lineup, sides_alike: bool) -> "WorldsInfo":
        """With what the game says of its teams. Seats that have no `name` take that of the one team in them."""
        seated = [team for team, members in declared.items() if not set(members).isdisjoint(self.agents)]
        if not name and len(seated) == 1 and set(self.agents) <= set(declared[seated[0]]):
            name = seated[0]
        return replace(self, team=name, rivals=seated if len(seated) > 1 else [], sides_alike=sides_alike)


def common_info(infos: Sequence[WorldsInfo]) -> WorldsInfo:
    """The info of worlds, or of batches, that are to step together. Refuses any that differ, and says how."""
    for info in infos[1:]:
        if found := list(_differences(infos[0], info)):
            raise EntityError(f"The worlds of a batch must be alike, but in one the {'; the '.join(found)}.")
    return infos[0]


def _differences(first: WorldsInfo, other: WorldsInfo) -> Iterator[str]:
    if len(first.agents) != len(other.agents):  # Slots go by position, so their names may differ.
        yield f"agents are {other.agents}, not {first.agents}"
    yield from _space_differences(first.observation_space, other.observation_space)
    if first.action_space != other.action_space:
        yield f"action space is {other.action_space}, not {first.action_space}"
    for team in first.others.keys() & other.others.keys():
        yield from (f"team {team!r}'s {found}" for found in _differences(first.others[team], other.others[team]))
    if (first.state_space is None) != (other.state_space is None):
        yield "state is missing"
    elif isinstance(first.state_space, EntitySpace) and isinstance(other.state_space, EntitySpace):
        yield from (f"state's {found}" for found in _space_differences(first.state_space, other.state_space))


def _space_differences(first: EntitySpace, other: EntitySpace) -> Iterator[str]:
    yield from first.spec.differences(other.spec)
    for name, group in first.spec.groups.items():
        if (slots := other.spec.groups.get(name, group).slots) != group.slots:
            yield f"group {name!r} has {slots} slots, not {group.slots}"
    if first.spec.team != other.spec.team:
        yield f"team group is {other.spec.team!r}, not {first.spec.team!r}"
    if (first.spec.n_agents is None) != (other.spec.n_agents is None):
        yield "kind of game differs: Gymnasium and PettingZoo don't mix"


@dataclass
class WorldsStep:
    """One step of every world. A world that ends is reset at once. Every array covers all worlds.

    The arrays are NumPy's, or any that DLPack can hand to torch, such as a simulator's on a GPU.

    :param obs: [worlds, agents, ...]; for a world that ended, the start of its next episode
    :param rewards: [worlds, agents], whose mean over agents is the team's reward
    :param terminated: [worlds]
    :param truncated: [worlds], never together with `terminated`
    :param final_obs: what the step led to, before any reset. It differs from `obs` only where `ended`.
    :param state: [worlds, ...], beside `obs`; None unless it was asked for
    :param final_state: likewise, beside `final_obs`
    :param infos: an info per agent, for the worlds that have something to say
    :param paid: [worlds, agents], false where a reward only stands in for one that the game didn't pay
    :param waiting: [worlds, agents], true for those that are in play, but have no decision to make in `final_obs`
    """

    obs: Arrays
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    final_obs: Arrays
    state: Arrays | None = None
    final_state: Arrays | None = None
    infos: Mapping[int, list[dict[str, Any]]] = field(default_factory=dict)
    paid: np.ndarray | None = None
    waiting: np.ndarray | None = None

    @property
    def own_rewards(self) -> np.ndarray:
        """[worlds, agents]: what the game paid each."""
        return self.rewards if self.paid is None else self.rewards * self.paid

    @property
    def ended(self) -> np.ndarray:
        """[worlds], on the host."""
        return on_host(self.terminated) | on_host(self.truncated)


class Worlds(ABC):
    """Worlds that step together. Arrays that it returns are never written to again.

    `reset`, `step` and `state` are for the team in the seats. `reset_teams`, `step_teams` and `state_of` do the same
    for every team in `info.teams`. Worlds of one team write the first three, and `TeamWorlds` the others.
    """

    n_worlds: int
    info: WorldsInfo

    @abstractmethod
    def reset(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> Arrays:
        """Restart every world: [worlds, agents, ...]. A world's episodes depend on its own seed alone."""

    @abstractmethod
    def step(self, actions: np.ndarray, with_state: bool = False) -> WorldsStep:
        """Take actions [worlds, agents], or [worlds, agents, ...] in a Box space.

        Worlds that give torch's tensors get a team learner's actions as a tensor, on the learner's device.
        """

    @abstractmethod
    def state(self) -> Arrays:
        """The present global state: [worlds, ...]."""

    @abstractmethod
    def render(self) -> list[Any]:
        """A picture of each world."""

    def announce(self, actions: Any, with_state: bool) -> None:  # noqa: B027
        """The arguments of the next `step`. Worlds that several learners share need them all before any steps."""

    def take_side(self, teams: Sequence[str]) -> None:
        """Show the first of these teams, and leave the others to the caller."""
        raise EntityError(f"A {type(self).__name__} has only one team.")

    def reset_teams(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> dict[str, Arrays]:
        return {self.info.team: self.reset(seeds, options)}

    def step_teams(self, actions: Mapping[str, Any], with_state: Collection[str] = ()) -> dict[str, WorldsStep]:
        """Take every team's actions in one step of the game. A world ends for all teams at once.

        :param with_state: the teams whose steps are to hold their state
        """
        team = self.info.team
        return {team: self.step(actions[team], team in with_state)}

    def state_of(self, team: str) -> Arrays:
        return self.state()

    def observe_teams(self) -> dict[str, Arrays]:
        """Every team's present observations, as after a `restore`. Only worlds of several teams need it."""
        raise NotImplementedError

    def snapshot(self) -> Any:
        """Everything on which the worlds' future depends, as arrays and plain values. None if the game can't say."""
        return None

    def restore(self, snapshot: Any) -> None:
        """After a reset, go on from the `snapshot` of a batch that was made in the same way."""
        raise NotImplementedError

    def game_of_world(self) -> np.ndarray:
        """[worlds]: a number that is the same for those that are one simulator's, and so share their attributes."""
        return np.zeros(self.n_worlds, int)

    def get_attr(self, world: int, name: str) -> Any:
        return getattr(self, name)

    def set_attr(self, world: int, name: str, value: Any) -> None:
        if not hasattr(self, name):
            raise EntityError(f"These worlds have no attribute {name!r} to set. Give options when you make them.")
        setattr(self, name, value)

    def call(self, world: int, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self.get_attr(world, name)(*args, **kwargs)

    def is_wrapped(self, world: int, wrapper_class: type) -> bool:
        return False

    def close(self) -> None:  # noqa: B027 (a simulator made of arrays has nothing to release)
        """Release games and processes."""


class TeamWorlds(Worlds):
    """Worlds that may have several teams."""

    @abstractmethod
    def reset_teams(
        self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]
    ) -> dict[str, Arrays]: ...

    @abstractmethod
    def step_teams(self, actions: Mapping[str, Any], with_state: Collection[str] = ()) -> dict[str, WorldsStep]: ...

    @abstractmethod
    def state_of(self, team: str) -> Arrays: ...

    def reset(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> Arrays:
        return self.reset_teams(seeds, options)[self.info.team]

    def step(self, actions: np.ndarray, with_state: bool = False) -> WorldsStep:
        team = self.info.team
        return self.step_teams({team: actions}, [team] if with_state else [])[team]

    def state(self) -> Arrays:
        return self.state_of(self.info.team)

    def _require_all_teams(self, actions: Mapping[str, Any]) -> None:
        for team in (self.info.team, *self.info.others):
            if team not in actions:
                raise EntityError(f"The team {team!r} has no actions. Give every team's to step_teams().")


class WorldsWrapper(TeamWorlds):
    """Passes everything on to the `inner` worlds."""

    def __init__(self, inner: Worlds) -> None:
        self.inner = inner
        self.n_worlds = inner.n_worlds
        self.info = inner.info
        for name in ("announce", "game_of_world", "get_attr", "set_attr", "call", "is_wrapped", "close"):
            setattr(self, name, getattr(inner, name))

    def state_of(self, team: str) -> Arrays:
        return self.inner.state_of(team)

    def observe_teams(self) -> dict[str, Arrays]:
        return self.inner.observe_teams()

    def render(self) -> list[Any]:
        return self.inner.render()

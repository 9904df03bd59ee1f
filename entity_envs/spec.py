"""The declaration of an environment's structure: its sets of entities and its groups of actions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from functools import cached_property
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np

from entity_envs.errors import EntityError, unknown_name
from entity_envs.geometry import Geometry

RESERVED_KEYS = ("own", "action_mask", "alive", "agent_id")
ROLE_KEY = "role_id"
FORMAT = 3
"""Of saved models. A spec is in each of them, and so says which release wrote it."""
MAX_SLOTS = 100_000
MAX_ACTIONS = 1_000_000
MAX_WORLDS = 65_536
NO_HISTORY = (1, False)

_OPTIONAL = {"geometry": None, "parts": (), "roles": (), "history": NO_HISTORY, "sides": ()}
"""Fields that `to_dict` leaves out while they have these values."""


def mask_key(group: str) -> str:
    """The observation key that says which rows of `group` are visible."""
    return f"{group}_mask"


def checked_names(what: str, names: Iterable[str]) -> tuple[str, ...]:
    """Refuse anything but distinct strings."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise EntityError(f"{what} must be a list of names, not {names!r}.")
    names = tuple(names)
    seen = set()
    for name in names:
        if not isinstance(name, str) or not name:
            raise EntityError(f"{what} must be names, but one is {name!r}.")
        if name in seen:
            raise EntityError(f"{what} repeat {name!r}.")
        seen.add(name)
    return names


def checked_count(what: str, value: Any, least: int, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise EntityError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and int(value) > most:
        raise EntityError(f"{what} must be at most {most:,}, not {value}.")
    return int(value)


def _set(instance: Any, **values: Any) -> None:
    """Give a frozen dataclass its checked values, while it is being made."""
    vars(instance).update(values)


@dataclass(frozen=True)
class Group:
    """A set of interchangeable entities: up to `slots` rows, each holding the named `features`.

    :param stable: whether a slot holds the same entity throughout an episode. Rows that are sorted by distance, or
        that move up when one leaves, are not stable. Only history depends on it.
    """

    slots: int
    features: Sequence[str]
    stable: bool = field(default=True, kw_only=True, compare=False, repr=False)

    def __post_init__(self) -> None:
        _set(self, slots=checked_count("A group's slots", self.slots, 0, MAX_SLOTS))
        _set(self, features=checked_names("A group's features", self.features))

    @property
    def width(self) -> int:
        return len(self.features)


@dataclass(frozen=True)
class Invariant:
    """`size` actions that don't depend on the order of any group. `labels` names each one."""

    name: str
    size: int = 1
    labels: Sequence[str] = ()

    def __post_init__(self) -> None:
        _freeze_action(self)


@dataclass(frozen=True)
class Targeted:
    """`size` actions for each row of `group`, laid out row by row."""

    name: str
    group: str
    size: int = 1
    labels: Sequence[str] = ()

    def __post_init__(self) -> None:
        _freeze_action(self)


@dataclass(frozen=True)
class Pooled:
    """`size` actions, each scored for every visible row of `group` and then given the best score."""

    name: str
    group: str
    size: int = 1
    labels: Sequence[str] = ()

    def __post_init__(self) -> None:
        _freeze_action(self)


ActionGroup = Invariant | Targeted | Pooled
_ACTION_KINDS = {"Invariant": Invariant, "Targeted": Targeted, "Pooled": Pooled}


def _freeze_action(action: ActionGroup) -> None:
    _set(action, size=checked_count(f"The size of action {action.name!r}", action.size, 1, MAX_ACTIONS))
    _set(action, labels=checked_names(f"The labels of action {action.name!r}", action.labels))
    if action.labels and len(action.labels) != action.size:
        raise EntityError(f"Action {action.name!r} has size {action.size} but {len(action.labels)} labels.")


@dataclass(frozen=True)
class EntitySpec:
    """What an agent sees and can do, or what the global state holds.

    :param own: names of the agent's own features, and of anything that belongs to no set
    :param groups: the sets of entities, by name
    :param actions: the action groups, laid end to end. Left empty, `wrap` makes one invariant group
        from the environment's action space. A Box space takes invariant groups, an action per number.
        A dict of such lists is an action in several parts, with one choice from each: a MultiDiscrete space.
    :param team: in a state's spec, the group whose row i is agent i
    :param n_agents: the size of the team, which `wrap` fills in; None for a single agent
    :param geometry: which features and actions turn with the world. It is no part of the spec's identity.
    :param parts: each part's name and number of action groups. A dict of `actions` fills it in.
    :param roles: the kinds of agent in the team, which `make_vec` fills in. The observation's `role_id` is an index.
    :param history: the `frames` and `last_action` that `make_vec` has added to the features
    :param sides: the teams that one policy plays, which `make_vec` fills in. Each has a feature at the end of `own`.
    """

    own: Sequence[str] = ()
    groups: Mapping[str, Group] = field(default_factory=dict)
    actions: Any = ()
    team: str | None = None
    n_agents: int | None = field(default=None, compare=False)
    geometry: Geometry | None = field(default=None, compare=False)
    _: KW_ONLY
    parts: Sequence[tuple[str, int]] = field(default=(), repr=False)
    roles: Sequence[str] = field(default=(), repr=False)
    history: tuple[int, bool] = field(default=NO_HISTORY, repr=False)
    sides: Sequence[str] = field(default=(), repr=False)

    format = 2  # Only a spec that was pickled before formats had numbers keeps this.

    def __post_init__(self) -> None:
        _set(self, format=FORMAT)
        _set(self, own=checked_names("The own features", self.own))
        _set(self, roles=checked_names("The roles", self.roles))
        _set(self, sides=checked_names("The sides", self.sides))
        _set(self, history=tuple(self.history))
        if self.n_agents is not None:
            _set(self, n_agents=checked_count("n_agents", self.n_agents, 1, MAX_SLOTS))
        self._freeze_groups()
        self._freeze_actions()
        self._check_geometry()

    def _freeze_groups(self) -> None:
        if not isinstance(self.groups, Mapping):
            raise EntityError(f"groups must be a dict from names to Groups, not {self.groups!r}.")
        checked_names("Group names", self.groups)
        _set(self, groups=dict(self.groups))

        other_keys = {*RESERVED_KEYS, *map(mask_key, self.groups)}
        if self.roles:
            other_keys.add(ROLE_KEY)
        for name, group in self.groups.items():
            if name in other_keys or mask_key(name) in RESERVED_KEYS:
                raise EntityError(f"The group name {name!r} clashes with another key of the observation.")
            if not isinstance(group, Group):
                raise EntityError(f"Group {name!r} must be a Group(slots, features), not {group!r}.")
        if self.team is not None and self.team not in self.groups:
            raise unknown_name("team group", self.team, self.groups)

    def _freeze_actions(self) -> None:
        if isinstance(self.actions, Mapping):
            actions, parts = _end_to_end(self.actions)
            _set(self, actions=actions, parts=parts)
        if not isinstance(self.actions, Iterable):
            raise EntityError(f"actions must be a list of action groups, not {self.actions!r}.")
        given = tuple(self.actions)
        _set(self, actions=given, parts=tuple(map(tuple, self.parts)))

        if self.parts and sum(count for _, count in self.parts) != len(given):
            raise EntityError("This spec's actions are in parts: give the new ones as a dict by part, too.")
        for action in self.actions:
            if not isinstance(action, ActionGroup):
                raise EntityError(f"Actions must be Invariant, Targeted or Pooled, not {action!r}.")
            if not isinstance(action, Invariant) and action.group not in self.groups:
                raise unknown_name(f"group (for action {action.name!r})", action.group, self.groups)
        checked_names("Action names", [action.name for action in self.actions])
        checked_count("The number of actions", self.n_actions, 0, MAX_ACTIONS)

    def _check_geometry(self) -> None:
        if self.geometry is None:
            return
        if not isinstance(self.geometry, Geometry):
            raise EntityError(f"geometry must be a Geometry, not {self.geometry!r}.")
        invariant = None  # A spec without actions gets them from `wrap`, and is checked again then.
        if self.actions:
            invariant = {action.name: action.size for action in self.actions if isinstance(action, Invariant)}
        self.geometry.check_fit(self.features, invariant)

    def __hash__(self) -> int:
        return hash((self.own, frozenset(self.groups.items()), self.actions, self.team))

    @property
    def features(self) -> dict[str, Sequence[str]]:
        """Those of "own", and of each group."""
        return {"own": self.own, **{name: group.features for name, group in self.groups.items()}}

    def with_actions(self, actions: Sequence[ActionGroup]) -> "EntitySpec":
        """Other actions, in one part. A group that keeps its name keeps its directions, as often as it has grown."""
        geometry = self.geometry
        if geometry:
            directions = {}
            for action in actions:
                old = geometry.directions.get(action.name, ())
                if 0 < len(old) <= action.size:
                    directions[action.name] = np.repeat(old, action.size // len(old), axis=0).tolist()
            geometry = replace(geometry, directions=directions)
        return replace(self, actions=actions, geometry=geometry, parts=())

    def normalized(self) -> "EntitySpec":
        """With its geometry in the units that a normaliser gives."""
        return replace(self, geometry=self.geometry and self.geometry.normalized())

    @cached_property
    def action_slices(self) -> dict[str, slice]:
        """Where each action group lies in the flat action space, by its name."""
        slices = {}
        start = 0
        for action in self.actions:
            count = action.size
            if isinstance(action, Targeted):
                count *= self.groups[action.group].slots
            slices[action.name] = slice(start, start + count)
            start += count
        return slices

    @property
    def actions_by_part(self) -> dict[str, Sequence[ActionGroup]]:
        """An action that isn't in parts has one, called "action"."""
        if not self.parts:
            return {"action": self.actions}
        actions = iter(self.actions)
        return {name: tuple(islice(actions, count)) for name, count in self.parts}

    @cached_property
    def part_slices(self) -> list[slice]:
        """Where the choices of each part lie in the flat action space."""
        slices = []
        for part in self.actions_by_part.values():
            if part:
                first = self.action_slices[part[0].name]
                last = self.action_slices[part[-1].name]
                slices.append(slice(first.start, last.stop))
        return slices

    @cached_property
    def n_actions(self) -> int:
        return max((span.stop for span in self.action_slices.values()), default=0)

    def action_names(self) -> list[str]:
        """What each action of the flat space means, such as "move: left" or "attack enemies[2]"."""
        names = []
        for action in self.actions:
            kinds = [action.name]
            if action.labels or action.size > 1:
                kinds = [f"{action.name}: {label}" for label in action.labels or range(action.size)]
            if isinstance(action, Targeted):
                for slot in range(self.groups[action.group].slots):
                    names += [f"{kind} {action.group}[{slot}]" for kind in kinds]
            elif isinstance(action, Pooled):
                names += [f"{kind} (pooled over {action.group})" for kind in kinds]
            else:
                names += kinds
        return names

    def differences(self, other: "EntitySpec") -> list[str]:
        """How `other` differs, apart from counts of slots and agents. Empty if one network fits both."""
        # History and sides add features, and a list of those would bury the cause.
        if self.history != other.history:
            return [f"frames and last_action are {other.history}, not {self.history}"]
        if self.sides != other.sides:
            return [f"sides are {list(other.sides)}, not {list(self.sides)}"]

        found = []
        if self.roles != other.roles:
            found.append(f"roles are {list(other.roles)}, not {list(self.roles)}")
        if self.own != other.own:
            found.append(f"own features are {list(other.own)}, not {list(self.own)}")
        if set(self.groups) != set(other.groups):
            found.append(f"groups are {list(other.groups)}, not {list(self.groups)}")
        for name, group in self.groups.items():
            theirs = other.groups.get(name, group)
            if theirs.features != group.features:
                found.append(f"features of {name!r} are {list(theirs.features)}, not {list(group.features)}")
        if self.actions != other.actions:
            found.append(f"actions are {list(other.actions)}, not {list(self.actions)}")
        elif self.parts != other.parts:
            found.append(f"action's parts are {dict(other.parts)}, not {dict(self.parts)}")
        return found

    def to_dict(self) -> dict[str, Any]:
        """A form that JSON can hold."""
        data = asdict(self)
        data["actions"] = [{"kind": type(action).__name__, **asdict(action)} for action in self.actions]
        for group in data["groups"].values():
            if group["stable"]:
                del group["stable"]
        for name, default in _OPTIONAL.items():
            if data[name] == default:
                del data[name]
        return data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "EntitySpec":
        """The inverse of `to_dict`."""
        groups = {name: Group(**group) for name, group in data["groups"].items()}
        actions = []
        for action in map(dict, data["actions"]):
            kind = _ACTION_KINDS[action.pop("kind")]
            actions.append(kind(**action))
        optional = {name: data[name] for name in _OPTIONAL if data.get(name)}
        if "geometry" in optional:
            optional["geometry"] = Geometry(**optional["geometry"])
        return cls(data["own"], groups, actions, data["team"], data["n_agents"], **optional)


def _end_to_end(by_part: Mapping[str, Any]) -> tuple[list[ActionGroup], list[tuple[str, int]]]:
    """The action groups of all parts, and each part's name and number of them."""
    actions: list[ActionGroup] = []
    parts = []
    for name in checked_names("The parts of an action", by_part):
        part = by_part[name]
        if not isinstance(part, Sequence) or not part:
            raise EntityError(f"The part {name!r} must be a list of action groups, not {part!r}.")
        actions += part
        parts.append((name, len(part)))
    return actions, parts

"""The declaration of an environment's structure: its sets of entities and its groups of actions."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from functools import cached_property
from itertools import islice
from numbers import Integral
from typing import Any

from entity_envs.errors import EntityError, unknown_name
from entity_envs.geometry import Geometry

RESERVED_KEYS = ("own", "action_mask", "alive", "agent_id")
ROLE_KEY = "role_id"
FORMAT = 3
"""Of saved models. A spec is in each of them, and so says which release wrote it."""
MAX_SLOTS = 100_000
NO_HISTORY = (1, False)
_UNSET = {"geometry": None, "parts": (), "roles": (), "history": NO_HISTORY, "sides": ()}


def mask_key(group: str) -> str:
    """The observation key that says which rows of `group` are visible."""
    return f"{group}_mask"


def checked_names(what: str, names: Iterable[str]) -> tuple[str, ...]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise EntityError(f"{what} must be a list of names, not {names!r}.")
    names = tuple(names)
    for name in names:
        if not isinstance(name, str) or not name:
            raise EntityError(f"{what} must be names, but one is {name!r}.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise EntityError(f"{what} repeat {repeated[0]!r}.")
    return names


def checked_count(what: str, value: Any, least: int, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise EntityError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and int(value) > most:
        raise EntityError(f"{what} must be at most {most:,}, not {value}.")
    return int(value)


@dataclass(frozen=True)
class Group:
    """A set of interchangeable entities: up to `slots` rows, each holding the named `features`."""

    slots: int
    features: Sequence[str]

    def __post_init__(self) -> None:
        object.__setattr__(self, "slots", checked_count("A group's slots", self.slots, 0, MAX_SLOTS))
        object.__setattr__(self, "features", checked_names("A group's features", self.features))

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
    object.__setattr__(action, "size", checked_count(f"The size of action {action.name!r}", action.size, 1))
    object.__setattr__(action, "labels", checked_names(f"The labels of action {action.name!r}", action.labels))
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
        object.__setattr__(self, "format", FORMAT)
        if not isinstance(self.groups, Mapping):
            raise EntityError(f"groups must be a dict from names to Groups, not {self.groups!r}.")
        if isinstance(self.actions, Mapping):
            vars(self).update(_end_to_end(self.actions))
        if not isinstance(self.actions, Iterable):
            raise EntityError(f"actions must be a list of action groups, not {self.actions!r}.")
        if self.n_agents is not None:
            object.__setattr__(self, "n_agents", checked_count("n_agents", self.n_agents, 1))
        object.__setattr__(self, "own", checked_names("The own features", self.own))
        object.__setattr__(self, "groups", dict(self.groups))
        object.__setattr__(self, "actions", tuple(self.actions))
        object.__setattr__(self, "parts", tuple(map(tuple, self.parts)))
        object.__setattr__(self, "roles", checked_names("The roles", self.roles))
        object.__setattr__(self, "history", tuple(self.history))
        object.__setattr__(self, "sides", checked_names("The sides", self.sides))
        if self.parts and sum(count for _, count in self.parts) != len(list(self.actions)):
            raise EntityError("This spec's actions are in parts: give the new ones as a dict by part, too.")
        taken = {
            *RESERVED_KEYS,
            *[ROLE_KEY][: len(self.roles)],
            *map(mask_key, checked_names("Group names", self.groups)),
        }
        for name, group in self.groups.items():
            if name in taken or mask_key(name) in RESERVED_KEYS:
                raise EntityError(f"The group name {name!r} clashes with another key of the observation.")
            if not isinstance(group, Group):
                raise EntityError(f"Group {name!r} must be a Group(slots, features), not {group!r}.")
        for action in self.actions:
            if not isinstance(action, ActionGroup):
                raise EntityError(f"Actions must be Invariant, Targeted or Pooled, not {action!r}.")
            if not isinstance(action, Invariant) and action.group not in self.groups:
                raise unknown_name(f"group (for action {action.name!r})", action.group, self.groups)
        checked_names("Action names", [action.name for action in self.actions])
        if self.team is not None and self.team not in self.groups:
            raise unknown_name("team group", self.team, self.groups)
        if self.geometry is not None:
            if not isinstance(self.geometry, Geometry):
                raise EntityError(f"geometry must be a Geometry, not {self.geometry!r}.")
            invariant = {action.name: action.size for action in self.actions if isinstance(action, Invariant)}
            self.geometry.check_fit(self.features, invariant if self.actions else None)

    def __hash__(self) -> int:
        return hash((self.own, frozenset(self.groups.items()), self.actions, self.team))

    @property
    def features(self) -> dict[str, Sequence[str]]:
        """Those of "own", and of each group."""
        return {"own": self.own, **{name: group.features for name, group in self.groups.items()}}

    def with_actions(self, actions: Sequence[ActionGroup]) -> "EntitySpec":
        """Other actions, in one part. A group that keeps its name keeps its directions, as often as it has grown."""
        sizes, geometry = {action.name: action.size for action in actions}, self.geometry
        if geometry:
            kept = {name: each for name, each in geometry.directions.items() if sizes.get(name, 0) >= len(each)}
            repeated = {name: [d for d in each for _ in range(sizes[name] // len(each))] for name, each in kept.items()}
            geometry = replace(geometry, directions=repeated)
        return replace(self, actions=actions, geometry=geometry, parts=())

    def normalized(self) -> "EntitySpec":
        """With its geometry in the units that a normaliser gives."""
        return replace(self, geometry=self.geometry and self.geometry.normalized())

    @cached_property
    def action_slices(self) -> dict[str, slice]:
        """Where each action group lies in the flat action space, by its name."""
        slices, start = {}, 0
        for action in self.actions:
            rows = self.groups[action.group].slots if isinstance(action, Targeted) else 1
            slices[action.name] = slice(start, start + rows * action.size)
            start += rows * action.size
        return slices

    @property
    def actions_by_part(self) -> dict[str, Sequence[ActionGroup]]:
        """An action that isn't in parts has one, called "action"."""
        actions = iter(self.actions)
        return {name: tuple(islice(actions, count)) for name, count in self.parts} or {"action": self.actions}

    @cached_property
    def part_slices(self) -> list[slice]:
        """Where the choices of each part lie in the flat action space."""
        spans = ([self.action_slices[action.name] for action in part] for part in self.actions_by_part.values())
        return [slice(each[0].start, each[-1].stop) for each in spans if each]

    @cached_property
    def n_actions(self) -> int:
        return max((span.stop for span in self.action_slices.values()), default=0)

    def action_names(self) -> list[str]:
        """What each action of the flat space means, such as "move: left" or "attack enemies[2]"."""
        names = []
        for action in self.actions:
            kinds = [f"{action.name}: {label}" for label in action.labels or range(action.size)]
            if action.size == 1 and not action.labels:
                kinds = [action.name]
            if isinstance(action, Targeted):
                rows = range(self.groups[action.group].slots)
                kinds = [f"{kind} {action.group}[{row}]" for row in rows for kind in kinds]
            elif isinstance(action, Pooled):
                kinds = [f"{kind} (pooled over {action.group})" for kind in kinds]
            names += kinds
        return names

    def differences(self, other: "EntitySpec") -> list[str]:
        """How `other` differs, apart from counts of slots and agents. Empty if one network fits both."""
        if self.history != other.history:
            return [f"frames and last_action are {other.history}, not {self.history}"]
        if self.sides != other.sides:
            return [f"sides are {list(other.sides)}, not {list(self.sides)}"]
        found = [f"roles are {list(other.roles)}, not {list(self.roles)}"] * (self.roles != other.roles)
        if self.own != other.own:
            found.append(f"own features are {list(other.own)}, not {list(self.own)}")
        if set(self.groups) != set(other.groups):
            found.append(f"groups are {list(other.groups)}, not {list(self.groups)}")
        for name, group in self.groups.items():
            if name in other.groups and (features := other.groups[name].features) != group.features:
                found.append(f"features of {name!r} are {list(features)}, not {list(group.features)}")
        if self.actions != other.actions:
            found.append(f"actions are {list(other.actions)}, not {list(self.actions)}")
        elif self.parts != other.parts:
            found.append(f"action's parts are {dict(other.parts)}, not {dict(self.parts)}")
        return found

    def to_dict(self) -> dict[str, Any]:
        """A form that JSON can hold."""
        actions = [{"kind": type(action).__name__, **asdict(action)} for action in self.actions]
        return {key: part for key, part in asdict(self).items() if part != _UNSET.get(key, ...)} | {"actions": actions}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "EntitySpec":
        """The inverse of `to_dict`."""
        groups = {name: Group(**group) for name, group in data["groups"].items()}
        actions = [_ACTION_KINDS[action.pop("kind")](**action) for action in map(dict, data["actions"])]
        geometry = Geometry(**data["geometry"]) if data.get("geometry") else None
        optional = {key: data[key] for key in ("parts", "roles", "history", "sides") if key in data}
        return cls(data["own"], groups, actions, data["team"], data["n_agents"], geometry, **optional)


def _end_to_end(parts: Mapping[str, Any]) -> dict[str, Any]:
    for name in checked_names("The parts of an action", parts):
        if not isinstance(parts[name], Sequence) or not parts[name]:
            raise EntityError(f"The part {name!r} must be a list of action groups, not {parts[name]!r}.")
    return {
        "actions": [action for part in parts.values() for action in part],
        "parts": [(name, len(part)) for name, part in parts.items()],
    }

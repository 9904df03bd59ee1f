"""The spec itself, which holds the sets, the actions and the geometry, and knows where each action lies."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from entity_envs.errors import EntityError, refuse_unknown, unknown_name
from entity_envs.geometry import Geometry
from entity_envs.spec.actions import ACTION_KINDS, MAX_ACTIONS, ActionGroup, Aimed, Invariant, Paired, Pooled, Targeted
from entity_envs.spec.names import checked_count, checked_names, freeze, mask_key
from entity_envs.spec.sets import MAX_SLOTS, Category, Group, Link, joined_categories, names_and_categories

RESERVED_KEYS = ("own", "action_mask", "alive", "agent_id")
ROLE_KEY = "role_id"
FORMAT = 3
"""Of saved models. A spec is in each of them, and so says which release wrote it."""
MAX_PAIRS = 65_536
"""Of one link."""
MAX_WORLDS = 65_536
NO_HISTORY = (1, False)

_OPTIONAL: dict[str, Any] = {
    "geometry": None,
    "links": {},
    "categories": (),
    "parts": (),
    "continuous": (),
    "roles": (),
    "history": NO_HISTORY,
    "sides": (),
}
"""Fields that `to_dict` leaves out while they have these values."""


@dataclass(frozen=True)
class EntitySpec:
    """What an agent sees and can do, or what the global state holds.

    :param own: the agent's own features, and anything that belongs to no set. Each is a name or a `Category`.
    :param groups: the sets of entities, by name
    :param actions: the action groups, laid end to end. Left empty, `wrap` makes one invariant group
        from the environment's action space. A Box space takes invariant groups, an action per number.
        A dict of such lists is an action in several parts. Each is one choice, or the numbers of a Box.
    :param team: in a state's spec, the group whose row i is agent i
    :param n_agents: the size of the team, which `wrap` fills in; None for a single agent
    :param geometry: which features and actions turn with the world. It is no part of the spec's identity.
    :param links: the features of pairs of rows, by name
    :param categories: every `Category` among the features, which fills it in
    :param continuous: the parts that hold numbers, which `wrap` fills in
    :param parts: each part's name and number of action groups. A dict of `actions` fills it in.
    :param roles: the kinds of agent in the team, which `make_vec` fills in. The observation's `role_id` is an index.
    :param history: the `frames` and `last_action` that `make_vec` has added to the features
    :param sides: the teams that one policy plays, which `make_vec` fills in. Each has a feature at the end of `own`.
    """

    own: Sequence[Any] = ()
    groups: Mapping[str, Group] = field(default_factory=dict)
    actions: Any = ()
    team: str | None = None
    n_agents: int | None = field(default=None, compare=False)
    geometry: Geometry | None = field(default=None, compare=False)
    _: KW_ONLY
    links: Mapping[str, Link] = field(default_factory=dict, repr=False)
    categories: Sequence[Category] = field(default=(), repr=False)
    continuous: Sequence[str] = field(default=(), repr=False)
    parts: Sequence[tuple[str, int]] = field(default=(), repr=False)
    roles: Sequence[str] = field(default=(), repr=False)
    history: tuple[int, bool] = field(default=NO_HISTORY, repr=False)
    sides: Sequence[str] = field(default=(), repr=False)

    format = 2  # Only a spec that was pickled before formats had numbers keeps this.

    def __post_init__(self) -> None:
        freeze(self, format=FORMAT)
        own, own_categories = names_and_categories("The own features", self.own, ())
        freeze(self, own=own)
        freeze(self, roles=checked_names("The roles", self.roles))
        freeze(self, sides=checked_names("The sides", self.sides))
        freeze(self, history=tuple(self.history))
        if self.n_agents is not None:
            freeze(self, n_agents=checked_count("n_agents", self.n_agents, 1, MAX_SLOTS))
        self._freeze_groups()
        self._freeze_links()
        self._freeze_categories(own_categories)
        self._freeze_actions()
        self._check_geometry()

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update({"links": {}, **state})  # A released zip's spec has none.

    def _freeze_groups(self) -> None:
        if not isinstance(self.groups, Mapping):
            raise EntityError(f"groups must be a dict from names to Groups, not {self.groups!r}.")
        checked_names("Group names", self.groups)
        freeze(self, groups=dict(self.groups))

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

    def _freeze_links(self) -> None:
        if not isinstance(self.links, Mapping):
            raise EntityError(f"links must be a dict from names to Links, not {self.links!r}.")
        checked_names("Link names", self.links)
        freeze(self, links=dict(self.links))

        other_keys = {*RESERVED_KEYS, ROLE_KEY, *self.groups, *map(mask_key, [*self.groups, *self.links])}
        for name, link in self.links.items():
            if name in other_keys or mask_key(name) in (*RESERVED_KEYS, *self.groups):
                raise EntityError(f"The link name {name!r} clashes with another key of the observation.")
            if not isinstance(link, Link):
                raise EntityError(f"Link {name!r} must be a Link(source, target, features), not {link!r}.")
            refuse_unknown(f"group (for link {name!r})", [link.source, link.target], self.groups)
            checked_count(f"The number of pairs of link {name!r}", math.prod(self.rows_of(name)), 0, MAX_PAIRS)

    def _freeze_categories(self, of_own: Sequence[Category]) -> None:
        names = {name for features in self.features.values() for name in features}
        found = [*of_own, *(category for category in self.categories if category.name in names)]
        holders: list[Group | Link] = [*self.groups.values(), *self.links.values()]
        for holder in holders:
            found += holder.categories
        freeze(self, categories=joined_categories(found))

    def _freeze_actions(self) -> None:
        if isinstance(self.actions, Mapping):
            actions, parts = _end_to_end(self.actions)
            freeze(self, actions=actions, parts=parts)
        if not isinstance(self.actions, Iterable):
            raise EntityError(f"actions must be a list of action groups, not {self.actions!r}.")
        given = tuple(self.actions)
        freeze(self, actions=given, parts=tuple(map(tuple, self.parts)), continuous=tuple(self.continuous))

        if self.parts and sum(count for _, count in self.parts) != len(given):
            raise EntityError("This spec's actions are in parts: give the new ones as a dict by part, too.")
        for action in self.actions:
            if not isinstance(action, ActionGroup):
                raise EntityError(f"Actions must be Invariant, Targeted, Paired or Pooled, not {action!r}.")
            if isinstance(action, Paired) and action.link not in self.links:
                raise unknown_name(f"link (for action {action.name!r})", action.link, self.links)
            if isinstance(action, Targeted | Pooled) and action.group not in self.groups:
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
        for name in self.geometry.features:
            if name in self.kinds:
                raise EntityError(f"{name!r} is a Category, so it can't be part of the geometry.")
            if any(name in link.features for link in self.links.values()):
                raise EntityError(
                    f"A link's features can't turn with the world, but {name!r} does. Give the link a length: "
                    "the rows' own offsets say in which direction it lies."
                )
        self.geometry.check_fit(self.features, invariant)

    def __hash__(self) -> int:
        return hash((self.own, frozenset(self.groups.items()), self.actions, self.team))

    @property
    def features(self) -> dict[str, Sequence[str]]:
        """Their names, for "own", each group and each link."""
        features = {"own": self.own}
        for name, group in self.groups.items():
            features[name] = group.features
        for name, link in self.links.items():
            features[name] = link.features
        return features

    @property
    def sets(self) -> list[str]:
        """The groups and then the links: all keys that have a mask."""
        return [*self.groups, *self.links]

    @property
    def kinds(self) -> dict[str, int]:
        """The size of each category, by its name."""
        return {category.name: category.size for category in self.categories}

    def rows_of(self, key: str) -> tuple[int, ...]:
        """The shape of a key without its features: () for "own", (slots,) for a group, and two slots for a link."""
        if key in self.links:
            link = self.links[key]
            return self.groups[link.source].slots, self.groups[link.target].slots
        return () if key == "own" else (self.groups[key].slots,)

    def with_features(self, features: Mapping[str, Sequence[Any]], **changes: Any) -> "EntitySpec":
        """With other features for these keys, and any other `changes`."""
        features = self.features | dict(features)
        groups = {name: replace(group, features=features[name]) for name, group in self.groups.items()}
        links = {name: replace(link, features=features[name]) for name, link in self.links.items()}
        return replace(self, own=features["own"], groups=groups, links=links, **changes)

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
        return replace(self, actions=actions, geometry=geometry, parts=(), continuous=())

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
            if isinstance(action, Aimed):
                count *= math.prod(self.rows_of(action.group))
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
    def choice_slices(self) -> list[slice]:
        """Those of the `part_slices` that hold no numbers."""
        by_part = zip(self.actions_by_part, self.part_slices, strict=False)
        return [span for name, span in by_part if name not in self.continuous]

    @cached_property
    def part_columns(self) -> list[slice]:
        """Where each part lies in an action that is in parts. A choice takes one column, and each number one."""
        columns = []
        start = 0
        for name, span in zip(self.actions_by_part, self.part_slices, strict=False):
            width = span.stop - span.start if name in self.continuous else 1
            columns.append(slice(start, start + width))
            start += width
        return columns

    @property
    def exclusive_actions(self) -> list[Targeted]:
        """Those for which teammates compete. An agent that has none has no such actions."""
        if (self.n_agents or 1) == 1:
            return []
        return [action for action in self.actions if isinstance(action, Targeted) and action.exclusive]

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
            elif isinstance(action, Paired):
                for source, target in np.ndindex(self.rows_of(action.link)):
                    names += [f"{kind} {action.link}[{source}, {target}]" for kind in kinds]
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
        if self.links != other.links:
            found.append(f"links are {other.links}, not {self.links}")
        if self.kinds != other.kinds:
            found.append(f"categories are {other.kinds}, not {self.kinds}")
        if self.continuous != other.continuous:
            found.append(f"parts that hold numbers are {list(other.continuous)}, not {list(self.continuous)}")
        if self.actions != other.actions:
            found.append(f"actions are {list(other.actions)}, not {list(self.actions)}")
        elif self.parts != other.parts:
            found.append(f"action's parts are {dict(other.parts)}, not {dict(self.parts)}")
        return found

    def to_dict(self) -> dict[str, Any]:
        """A form that JSON can hold."""
        data = asdict(self)
        data["actions"] = [{"kind": type(action).__name__, **asdict(action)} for action in self.actions]
        for action in data["actions"]:
            if not action.get("exclusive", True):
                del action["exclusive"]
        for holder in (*data["groups"].values(), *data["links"].values()):
            del holder["categories"]  # The spec has them all.
            if holder.get("stable"):
                del holder["stable"]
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
            kind = ACTION_KINDS[action.pop("kind")]
            actions.append(kind(**action))
        optional = {name: data[name] for name in _OPTIONAL if data.get(name)}
        if "geometry" in optional:
            optional["geometry"] = Geometry(**optional["geometry"])
        optional["links"] = {name: Link(**link) for name, link in optional.get("links", {}).items()}
        optional["categories"] = [Category(**category) for category in optional.get("categories", ())]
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

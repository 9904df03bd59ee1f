"""One spec that holds several: the roles of a team, or the sizes of a mixture."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from entity_envs.errors import EntityError
from entity_envs.geometry import Geometry
from entity_envs.spaces import Arrays, EntitySpace, Masked, allow_one, boxes_in, choices_of, hybrid_of
from entity_envs.spec import EntitySpec, Group, Link, Paired, mask_key


def union(specs: Mapping[str, EntitySpec], *, shared_actions: bool = True) -> EntitySpec:
    """Every feature, slot and action of the specs. What has the same name is the same, but for action groups that
    differ, which each get their spec's name in front.
    """
    forms = defaultdict(set)
    for spec in specs.values():
        for part, actions in spec.actions_by_part.items():
            for action in actions:
                forms[action.name].add((part, action, _directions(spec).get(action.name)))
    groups: dict[str, Group] = {}
    links: dict[str, Link] = {}
    parts: dict[str, dict[str, Any]] = defaultdict(dict)
    directions = {}
    for key, spec in specs.items():
        for name, group in spec.groups.items():
            other = groups.get(name, group)
            features = _once([*other.features, *group.features])
            groups[name] = Group(max(group.slots, other.slots), features, stable=group.stable and other.stable)
        for name, link in spec.links.items():
            known = links.get(name, link)
            if (known.source, known.target) != (link.source, link.target):
                raise EntityError(f"The link {name!r} joins different groups in {', '.join(specs)}. Rename one.")
            links[name] = replace(link, features=_once([*known.features, *link.features]))
        for part, actions in spec.actions_by_part.items():
            for action in actions:
                name = action.name if shared_actions and len(forms[action.name]) == 1 else f"{key}_{action.name}"
                parts[part][name] = replace(action, name=name)
                directions[name] = _directions(spec).get(action.name)
    by_part = {part: list(actions.values()) for part, actions in parts.items()}
    return replace(
        next(iter(specs.values())),
        own=_once(name for spec in specs.values() for name in spec.own),
        groups=groups,
        links=links,
        categories=[category for spec in specs.values() for category in spec.categories],
        continuous=_once(name for spec in specs.values() for name in spec.continuous),
        actions=by_part if any(spec.parts for spec in specs.values()) else by_part.get("action", ()),
        n_agents=max(spec.n_agents or 0 for spec in specs.values()) or None,
        geometry=_common_geometry([spec.geometry for spec in specs.values() if spec.geometry], directions),
    )


class Embedding:
    """Between a space and the `union` that holds it, under `key`. Arrays may have any leading axes."""

    def __init__(self, small: EntitySpace, large: EntitySpace, key: str) -> None:
        self._small, self._large, spec, whole = small, large, small.spec, large.spec
        self._columns = {name: list(map(whole.features[name].index, names)) for name, names in spec.features.items()}
        self.places = np.zeros(spec.n_actions, int)
        """Where each action lies among the union's."""
        for action in spec.actions:
            span = whole.action_slices.get(f"{key}_{action.name}") or whole.action_slices[action.name]
            places = np.arange(span.start, span.stop)
            if isinstance(action, Paired):
                places = places.reshape(*whole.rows_of(action.link), action.size)[self._rows_of(action.link)]
            own = self.places[spec.action_slices[action.name]]
            own[:] = places.ravel()[: len(own)]

        # For each of its parts: its columns in an action, the union's, and for a choice the union's number of each.
        self._parts: list[tuple[slice, Any, np.ndarray | None]] = []
        for name, span, columns in zip(spec.actions_by_part, spec.part_slices, spec.part_columns, strict=False):
            index = list(whole.actions_by_part).index(name)
            within_part = self.places[span] - whole.part_slices[index].start
            first = whole.part_columns[index].start
            if name in spec.continuous:
                self._parts.append((columns, first + within_part, None))
            else:
                self._parts.append((columns, [first], within_part))

    def padded(self, obs: Arrays) -> Arrays:
        """With zeros for the features that it lacks, and hidden rows for the slots."""
        padded = self._large.zeros(*obs["own"].shape[:-1])
        for key, array in obs.items():
            padded[key][self._index(key)] = array
        if "action_mask" in padded:
            allow_one(padded["action_mask"], self._large.spec)
        return padded

    def cropped(self, obs: Arrays) -> Arrays:
        return {key: np.ascontiguousarray(array[self._index(key)]) for key, array in obs.items()}

    def own_actions(self, actions: np.ndarray, space: Any) -> np.ndarray:
        """The union's actions, in its own `space`."""
        if not isinstance(space, Masked):
            same = self._small.spec.actions == self._large.spec.actions
            return actions if same else actions[..., self.places].reshape(*actions.shape[:-1], *space.shape)
        actions = actions if self._large.spec.parts else actions[..., None]
        own = []
        for _, columns, choices in self._parts:
            part = actions[..., columns]
            # Another role's choice counts as the first.
            own.append(part if choices is None else (part == choices).argmax(-1, keepdims=True))
        return np.concatenate(own, -1).astype(space.dtype).reshape(actions.shape[:-1] + (space.shape or ()))

    def union_actions(self, actions: np.ndarray) -> np.ndarray:
        """The inverse, for a union of sizes."""
        if "action_mask" not in self._small.spaces:
            return actions
        by_part = np.array(actions if self._small.spec.parts else actions[..., None])
        for columns, _, choices in self._parts:
            if choices is not None:
                by_part[..., columns] = choices[by_part[..., columns].astype(int)]
        return by_part.reshape(actions.shape)

    def _index(self, key: str) -> tuple[Any, ...]:
        spec = self._small.spec
        if key in spec.features:
            return ..., *self._rows_of(key), self._columns[key]
        for name in spec.sets:
            if key == mask_key(name):
                return ..., *self._rows_of(name)
        return ..., self.places if key == "action_mask" else slice(None)

    def _rows_of(self, key: str) -> tuple[slice, ...]:
        return tuple(map(slice, self._small.spec.rows_of(key)))


def joined_roles(roles: Mapping[str, tuple[EntitySpace, Any]]) -> tuple[EntitySpace, Any, dict[str, Embedding]]:
    """From each role's observation and action spaces, those of their team, and where each role lies in them."""
    specs, action_spaces = {name: each[0].spec for name, each in roles.items()}, [each[1] for each in roles.values()]
    first, discrete = action_spaces[0], isinstance(action_spaces[0], Masked)
    if any(isinstance(space, Masked) != discrete for space in action_spaces):
        raise EntityError(
            f"One team can't have both discrete and continuous actions, as {', '.join(roles)} do. "
            "If they are teams of their own, name them: --teams, or teams= in Python."
        )
    alike = all(space == first for space in action_spaces) and len({spec.actions for spec in specs.values()}) == 1
    spec = replace(union(specs, shared_actions=discrete or alike), roles=list(roles))
    if spec.continuous:
        first = hybrid_of(spec, [_box_of_part(part, roles) for part in spec.actions_by_part if part in spec.continuous])
    elif discrete:
        first = choices_of(spec)
    elif spec.n_actions != spaces.flatdim(first):
        first = spaces.flatten_space(spaces.Tuple(action_spaces))
    space = EntitySpace(spec, discrete=discrete)
    return space, first, {name: Embedding(each[0], space, name) for name, each in roles.items()}


def _box_of_part(part: str, roles: Mapping[str, tuple[EntitySpace, Any]]) -> spaces.Box:
    forms = []
    for space, action_space in roles.values():
        if part in space.spec.actions_by_part:
            boxes = dict(zip(space.spec.continuous, boxes_in(action_space), strict=True))
            forms.append((boxes.get(part), space.spec.actions_by_part[part]))
    box = forms[0][0]
    if box is None or any(form != forms[0] for form in forms):
        raise EntityError(f"The part {part!r} holds numbers, so it must be the same in all of {', '.join(roles)}.")
    return box


def _common_geometry(geometries: Sequence[Geometry], directions: Mapping[str, Any]) -> Geometry | None:
    """None if they name offsets or positions differently. Of different walls, the widest."""
    offsets, positions = ({getattr(each, name) for each in geometries} - {()} for name in ("offset", "position"))
    if not geometries or len(offsets) > 1 or len(positions) > 1:
        return None
    widest = max(geometries, key=lambda each: (bool(each.position), each.reach or 0))
    return replace(
        widest,
        offset=next(iter(offsets), ()),
        vectors=list({tuple(vector): vector for each in geometries for vector in each.vectors}.values()),
        directions={name: each for name, each in directions.items() if each},
        angles=_once(name for each in geometries for name in each.angles),
        odd=_once(name for each in geometries for name in each.odd),
        mirror=all(each.mirror for each in geometries),
        fixed=_once(direction for each in geometries for direction in each.fixed),
    )


def _directions(spec: EntitySpec) -> Mapping[str, Any]:
    return spec.geometry.directions if spec.geometry else {}


def _once(items: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(items))

"""From the entities that a function or a layout gives to the padded, masked arrays of an `EntitySpace`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import GraphInstance

from entity_envs.arrays import all_on_host, like, module_of, native, on_host
from entity_envs.errors import EntityError, refuse_unknown
from entity_envs.spaces import Arrays, EntitySpace
from entity_envs.spec import Aimed, EntitySpec, mask_key

_NOT_GIVEN = ("alive", "agent_id")
_TYPE_NAMES = {np.dtype(name): name for name in ("float32", "int8", "int32")}


class Packer:
    """Works on NumPy's arrays and torch's tensors, with any leading axes."""

    def __init__(self, space: EntitySpace) -> None:
        self._spec = space.spec
        self._forms = {key: (box.shape or (), np.dtype(box.dtype)) for key, box in space.spaces.items()}
        self._keys = self._forms.keys() - _NOT_GIVEN
        # For each kind of aimed action: where its actions lie, one for each row or pair, and the mask of those.
        self._aimed = []
        for action in self._spec.actions:
            if isinstance(action, Aimed):
                span = self._spec.action_slices[action.name]
                for start in range(span.start, span.start + action.size):
                    self._aimed.append((slice(start, span.stop, action.size), mask_key(action.group)))

    def zeros(self, *leading: int) -> Arrays:
        return {key: np.zeros(leading + shape, kind) for key, (shape, kind) in self._forms.items()}

    def pack(self, entities: Any, leading: tuple[int, ...]) -> Arrays:
        """New arrays, of the same kind as the entities' and on their device."""
        example = np.zeros(0)
        if isinstance(entities, Mapping) and entities:
            example = native(next(iter(entities.values())))
        arrays = module_of(example)
        packed = {
            key: arrays.zeros(leading + shape, dtype=getattr(arrays, _TYPE_NAMES[kind]), device=example.device)
            for key, (shape, kind) in self._forms.items()
        }
        self.fill(packed, entities)
        return packed

    def fill(self, packed: Arrays, entities: Any) -> None:
        """Write the entities into zeros, with every mask that they leave out. `alive` and `agent_id` stay 0.

        By default every given row is visible, and every action is legal unless it targets a hidden row.
        A group may have fewer rows than slots only where there are no leading axes.
        """
        if not isinstance(entities, (dict, Mapping)):
            raise EntityError(f"expected a dict of entities, but got {type(entities).__name__}")
        if not entities.keys() <= self._keys:
            refuse_unknown("key", entities, self._forms)
            key = next(key for key in _NOT_GIVEN if key in entities)
            raise EntityError(f"{key!r} can't be given: it follows from the environment's list of agents")

        own = _numbers(entities, "own", packed["own"])
        if own.shape != packed["own"].shape:
            raise EntityError(
                f"'own' has shape {tuple(own.shape)}, not {tuple(packed['own'].shape)}. "
                f"The spec names {list(self._spec.own)}"
            )
        packed["own"][...] = own
        for name in self._spec.groups:
            self._fill_group(packed, entities, name)
        for name in self._spec.links:
            self._fill_link(packed, entities, name)
        if "action_mask" in entities and self._spec.continuous:
            self._fill_choices(packed["action_mask"], entities)
        elif "action_mask" in entities:
            _fill_flags(packed["action_mask"], entities, "action_mask")
        elif "action_mask" in packed:
            self._allow_visible_targets(packed)
        if "action_mask" in entities and self._spec.links:
            self._forbid_hidden_pairs(packed)

    def _fill_group(self, packed: Arrays, entities: Mapping[str, Any], name: str) -> None:
        slots = packed[name]
        mask = mask_key(name)
        visible = packed[mask]
        rows = _numbers(entities, name, slots)
        if rows.shape != slots.shape:
            rows = self._fewer_rows(name, rows, tuple(slots.shape))
            slots = slots[: len(rows)]
            visible = visible[: len(rows)]
        slots[...] = rows
        if mask in entities:
            _fill_flags(visible, entities, mask)
        else:
            visible[...] = 1

    def _fill_link(self, packed: Arrays, entities: Mapping[str, Any], name: str) -> None:
        """A pair is visible only if both of its rows are."""
        link, mask = self._spec.links[name], mask_key(name)
        pairs, visible = packed[name], packed[mask]
        if isinstance(entities.get(name), GraphInstance):
            _fill_edges(pairs, visible, entities[name], name)
        else:
            if link.width or name in entities:
                given = _numbers(entities, name, pairs)
                if given.ndim != pairs.ndim or given.shape[-1] != link.width:
                    raise EntityError(
                        f"{name!r} has shape {tuple(given.shape)}, not {tuple(pairs.shape)}. It holds "
                        f"{list(link.features)} for each pair of {link.source!r} and {link.target!r}"
                    )
                pairs = _corner(pairs, given.shape, name)
                pairs[...] = given
                if mask not in entities:
                    _corner(visible, given.shape[:-1], name)[...] = 1
            elif mask not in entities:
                visible[...] = 1
            if mask in entities:
                _fill_flags(_corner(visible, _numbers(entities, mask, visible).shape, mask), entities, mask)
        visible *= packed[mask_key(link.source)][..., :, None] * packed[mask_key(link.target)][..., None, :]

    def _fill_choices(self, action_mask: Any, entities: Mapping[str, Any]) -> None:
        """A hybrid action's mask is given for its choices alone."""
        places = np.concatenate([np.arange(0), *(np.r_[span] for span in self._spec.choice_slices)]).tolist()
        of_choices = action_mask[..., places]
        _fill_flags(of_choices, entities, "action_mask")
        action_mask[...] = 1
        action_mask[..., places] = of_choices

    def _fewer_rows(self, name: str, rows: np.ndarray, full: tuple[int, ...]) -> np.ndarray:
        group = self._spec.groups[name]
        if len(full) > 2:
            raise EntityError(
                f"{name!r} has shape {tuple(rows.shape)}, not {full}. Its rows hold {list(group.features)}"
            )
        if rows.shape == (0,):
            return rows.reshape(0, group.width)
        if rows.ndim != 2 or rows.shape[1] != group.width:
            raise EntityError(
                f"{name!r} has shape {rows.shape}, but each row needs {group.width} features: {list(group.features)}"
            )
        if len(rows) > group.slots:
            raise EntityError(f"{name!r} has {len(rows)} rows, but the spec gives it {group.slots} slots")
        return rows

    def _allow_visible_targets(self, packed: Arrays) -> None:
        packed["action_mask"][...] = 1
        for span, mask in self._aimed:
            packed["action_mask"][..., span] = _flat_mask(packed, mask)

    def _forbid_hidden_pairs(self, packed: Arrays) -> None:
        for span, mask in self._aimed:
            if mask in map(mask_key, self._spec.links):
                packed["action_mask"][..., span] *= _flat_mask(packed, mask)


def _flat_mask(packed: Arrays, mask: str) -> Any:
    """[..., rows or pairs]"""
    leading = packed["own"].shape[:-1]
    return packed[mask].reshape(*leading, math.prod(packed[mask].shape[len(leading) :]))


def _corner(array: Any, shape: tuple[int, ...], key: str) -> Any:
    """The first rows of a link's array. As with a group, a single observation may give fewer than there are slots."""
    if len(shape) != array.ndim or any(given > room for given, room in zip(shape, array.shape, strict=True)):
        raise EntityError(f"{key!r} has shape {tuple(shape)}, but the spec has room for {tuple(array.shape)}")
    return array[tuple(map(slice, shape))]


def _fill_edges(pairs: np.ndarray, visible: np.ndarray, graph: GraphInstance, name: str) -> None:
    if graph.edge_links is None or not len(graph.edge_links):
        return
    ends = np.asarray(graph.edge_links)
    if visible.ndim != 2 or ends.min() < 0 or (ends.max(0) >= visible.shape).any():
        raise EntityError(f"The graph for {name!r} has an edge outside its {tuple(visible.shape)} slots")
    sources, targets = ends.T
    visible[sources, targets] = 1
    if np.count_nonzero(visible) < len(ends):
        raise EntityError(f"The graph for {name!r} has two edges between one pair of nodes, but a link holds one")
    if width := pairs.shape[-1]:
        if graph.edges is None or np.size(graph.edges) != len(ends) * width:
            raise EntityError(f"Each edge of the graph for {name!r} needs the link's {width} features")
        pairs[sources, targets] = np.reshape(graph.edges, (len(ends), width))


def are_finite(spec: EntitySpec, arrays: Arrays) -> bool:
    """A quick test of all features, hidden ones too, by their sum. One that overflows also fails it."""
    total: Any = 0.0
    for key in spec.features:
        array = arrays[key]
        total += float(np.vdot(array, array)) if isinstance(array, np.ndarray) else array.sum()
    return math.isfinite(total)  # One wait for a device.


def first_not_finite(spec: EntitySpec, arrays: Arrays) -> tuple[tuple[int, ...], str] | None:
    """The leading index and the description of the first visible feature that is NaN or infinite."""
    arrays = all_on_host(arrays)
    for key in spec.features:
        if found := _first_visible(spec, arrays, key, ~np.isfinite(arrays[key])):
            return found
    return None


def first_of_no_kind(spec: EntitySpec, arrays: Arrays) -> tuple[tuple[int, ...], str] | None:
    """The same for a category that holds none of its kinds."""
    for key, names in spec.features.items():
        for name in spec.kinds.keys() & set(names):
            column = arrays[key][..., names.index(name)]
            is_wrong = column != column.clip(0, spec.kinds[name] - 1).round()
            if not is_wrong.any():
                continue
            wrong = on_host(is_wrong)[..., None] & (np.array(names) == name)
            if found := _first_visible(spec, all_on_host(arrays), key, wrong):
                return found[0], f"{found[1]}, but that category holds a whole number from 0 to {spec.kinds[name] - 1}"
    return None


def _first_visible(spec: EntitySpec, arrays: Arrays, key: str, wrong: np.ndarray) -> tuple[tuple[int, ...], str] | None:
    if key != "own":
        wrong &= arrays[mask_key(key)][..., None] != 0
    if "alive" in arrays:
        wrong[arrays["alive"][..., 0] == 0] = False
    if not wrong.any():
        return None
    index = tuple(np.argwhere(wrong)[0].tolist())
    n_leading = arrays["own"].ndim - 1
    feature, value, row = spec.features[key][index[-1]], arrays[key][index], index[n_leading:-1]
    if key == "own":
        return index[:n_leading], f"own feature {feature!r} is {value}"
    where = f"pair {row}" if key in spec.links else f"row {row[0]}"
    return index[:n_leading], f"feature {feature!r} of {key!r} {where} is {value}"


def clear_hidden_rows(spec: EntitySpec, arrays: Arrays) -> None:
    for name in spec.sets:
        arrays[name][arrays[mask_key(name)] == 0] = 0


def _numbers(entities: Mapping[str, Any], key: str, target: Any) -> Any:
    """As an array of the same kind as the `target`."""
    if key not in entities:
        if math.prod(target.shape):
            raise EntityError(f"{key!r} is missing")
        return target
    given = entities[key]
    if not isinstance(target, np.ndarray):
        return given if type(given) is type(target) else like(native(given), target)
    if isinstance(given, np.ndarray) and given.dtype.kind in "fbiu":
        return given
    try:
        return np.asarray(on_host(given) if hasattr(given, "cpu") else given, np.float32)
    except (TypeError, ValueError) as error:
        raise EntityError(f"{key!r} is not a regular array of numbers ({error})") from error


def _fill_flags(target: Any, entities: Mapping[str, Any], key: str) -> None:
    flags = _numbers(entities, key, target)
    if flags.shape != target.shape:
        raise EntityError(f"{key!r} has shape {tuple(flags.shape)}, but {tuple(target.shape)} flags are needed")
    if flags.dtype == module_of(flags).bool:
        target[...] = flags
        return
    target[...] = flags != 0
    if isinstance(flags, np.ndarray) and (flags != target).any():  # For tensors this would wait for the device.
        row = flags[tuple(np.argwhere(flags != target)[0][:-1])]
        raise EntityError(f"{key!r} must hold only 0 and 1, but is {row.tolist()}")

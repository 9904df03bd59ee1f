"""From the entities that a function or a layout gives to the padded, masked arrays of an `EntitySpace`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from entity_envs.arrays import all_on_host, like, module_of, native, on_host
from entity_envs.errors import EntityError, refuse_unknown
from entity_envs.spaces import Arrays, EntitySpace
from entity_envs.spec import EntitySpec, Targeted, mask_key

_NOT_GIVEN = ("alive", "agent_id")
_TYPE_NAMES = {np.dtype(name): name for name in ("float32", "int8", "int32")}


class Packer:
    """Works on NumPy's arrays and torch's tensors, with any leading axes."""

    def __init__(self, space: EntitySpace) -> None:
        self._spec = space.spec
        self._forms = {key: (box.shape or (), np.dtype(box.dtype)) for key, box in space.spaces.items()}
        self._keys = self._forms.keys() - _NOT_GIVEN
        # For each kind of targeted action: where its actions lie, one for each slot, and the mask of those slots.
        self._aimed = []
        for action in self._spec.actions:
            if isinstance(action, Targeted):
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
        if "action_mask" in entities:
            _fill_flags(packed["action_mask"], entities, "action_mask")
        elif "action_mask" in packed:
            self._allow_visible_targets(packed)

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
            packed["action_mask"][..., span] = packed[mask]


def are_finite(spec: EntitySpec, arrays: Arrays) -> bool:
    """A quick test of all features, hidden ones too, by their sum. One that overflows also fails it."""
    total: Any = 0.0
    for key in ("own", *spec.groups):
        array = arrays[key]
        total += float(np.vdot(array, array)) if isinstance(array, np.ndarray) else array.sum()
    return math.isfinite(total)  # One wait for a device.


def first_not_finite(spec: EntitySpec, arrays: Arrays) -> tuple[tuple[int, ...], str] | None:
    """The leading index and the description of the first visible feature that is NaN or infinite."""
    arrays = all_on_host(arrays)
    for key, names in spec.features.items():
        wrong = ~np.isfinite(arrays[key])
        if key != "own":
            wrong &= arrays[mask_key(key)][..., None] != 0
        if "alive" in arrays:
            wrong[arrays["alive"][..., 0] == 0] = False
        if wrong.any():
            index = tuple(np.argwhere(wrong)[0].tolist())
            feature = names[index[-1]]
            if key == "own":
                return index[:-1], f"own feature {feature!r} is {arrays[key][index]}"
            return index[:-2], f"feature {feature!r} of {key!r} row {index[-2]} is {arrays[key][index]}"
    return None


def clear_hidden_rows(spec: EntitySpec, arrays: Arrays) -> None:
    for name in spec.groups:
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

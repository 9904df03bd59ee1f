"""From a varying number of rows to the padded, masked arrays of an `EntitySpace`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from entity_envs.arrays import module_of, native
from entity_envs.errors import EntityError, refuse_unknown
from entity_envs.spaces import Arrays, EntitySpace
from entity_envs.spec import Group, Targeted, mask_key

_TYPES = {np.dtype(name): name for name in ("float32", "int8", "int32")}


def pack(space: EntitySpace, entities: Mapping[str, Any]) -> Arrays:
    """Pad the rows and fill in every mask that `entities` leaves out.

    By default every given row is visible, and every action is legal unless it targets a hidden row.
    `alive` and `agent_id` are left at zero for the caller.
    """
    if not isinstance(entities, Mapping):
        raise EntityError(f"expected a dict of entities, but got {type(entities).__name__}")
    spec, packed = space.spec, space.zeros()
    refuse_unknown("key", entities, packed)
    for key in ("alive", "agent_id"):
        if key in entities:
            raise EntityError(f"{key!r} can't be given: it follows from the environment's list of agents")
    own = _numbers(entities, "own") if spec.own or "own" in entities else packed["own"]
    if own.shape != packed["own"].shape:
        raise EntityError(f"'own' has shape {own.shape}, but the spec names {len(spec.own)}: {list(spec.own)}")
    packed["own"][:] = own
    for name, group in spec.groups.items():
        rows = _rows(entities, name, group)
        packed[name][: len(rows)] = rows
        visible = _flags(entities, mask_key(name), len(rows)) if mask_key(name) in entities else 1
        packed[mask_key(name)][: len(rows)] = visible
    if "action_mask" in entities:
        packed["action_mask"][:] = _flags(entities, "action_mask", spec.n_actions)
    elif "action_mask" in packed:
        packed["action_mask"][:] = 1
        for action in spec.actions:
            if isinstance(action, Targeted):
                targets = packed[mask_key(action.group)].repeat(action.size)
                packed["action_mask"][spec.action_slices[action.name]] = targets
    return packed


def pack_batch(space: EntitySpace, entities: Mapping[str, Any], n_axes: int) -> Arrays:
    """As `pack`, for NumPy's or torch's arrays with `n_axes` leading axes, in which every group has all its slots."""
    if not isinstance(entities, Mapping) or not entities:
        raise EntityError(f"expected a dict of entities, but got {type(entities).__name__}")
    refuse_unknown("key", entities, space.spaces.keys() - {"alive", "agent_id"})
    given = {key: native(array) for key, array in entities.items()}
    first = next(iter(given.values()))
    arrays, lead, packed = module_of(first), tuple(first.shape[:n_axes]), {}
    boxes: Mapping[str, Any] = space.spaces
    features = {"own", *space.spec.groups}
    for key, box in boxes.items():
        shape, kind = (*lead, *box.shape), getattr(arrays, _TYPES[box.dtype])
        if key not in given:
            if key in features and math.prod(shape):
                raise EntityError(f"{key!r} is missing")
            packed[key] = arrays.ones(shape, dtype=kind, device=first.device)
        elif tuple(given[key].shape) != shape:
            raise EntityError(f"{key!r} has shape {tuple(given[key].shape)}, not {shape}")
        else:
            packed[key] = arrays.asarray(given[key] if key in features else given[key] != 0, dtype=kind, copy=True)
    for action in space.spec.actions if "action_mask" in packed and "action_mask" not in given else ():
        if isinstance(action, Targeted):
            span = space.spec.action_slices[action.name]
            for start in range(span.start, span.start + action.size):
                packed["action_mask"][..., start : span.stop : action.size] = packed[mask_key(action.group)]
    return packed


def _numbers(entities: Mapping[str, Any], key: str) -> np.ndarray:
    if key not in entities:
        raise EntityError(f"{key!r} is missing")
    try:
        return np.asarray(entities[key], dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise EntityError(f"{key!r} is not a regular array of numbers ({error})") from error


def _rows(entities: Mapping[str, Any], name: str, group: Group) -> np.ndarray:
    rows = _numbers(entities, name)
    if rows.shape == (0,):
        return rows.reshape(0, group.width)
    if rows.ndim != 2 or rows.shape[1] != group.width:
        raise EntityError(
            f"{name!r} has shape {rows.shape}, but each row needs {group.width} features: {list(group.features)}"
        )
    if len(rows) > group.slots:
        raise EntityError(f"{name!r} has {len(rows)} rows, but the spec gives it {group.slots} slots")
    return rows


def _flags(entities: Mapping[str, Any], key: str, size: int) -> np.ndarray:
    flags = _numbers(entities, key)
    if flags.shape != (size,):
        raise EntityError(f"{key!r} has shape {flags.shape}, but {size} flags are needed")
    if ((flags != 0) & (flags != 1)).any():
        raise EntityError(f"{key!r} must hold only 0 and 1, but is {flags.tolist()}")
    return flags

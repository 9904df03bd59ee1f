"""A game's mask in any usual form, as one row of flags: a flag for each choice of each part of the action."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from entity_envs.errors import EntityError

MASK_NAMES = ("action_mask", "action_masks")


def flags_of(mask: Any, space: spaces.Space) -> np.ndarray | None:
    """Read a mask that is flat, or has an entry per part. None if it forbids nothing in a space that takes no mask."""
    try:
        pieces = list(_pieces(mask, space))
    except (TypeError, ValueError, KeyError) as error:
        raise EntityError(f"is not made of 0s and 1s for {space}: {mask!r}") from error
    values, sizes = np.concatenate([[], *pieces]), part_sizes(space)
    if 0 in sizes and (values > 0).all():
        return None
    if not any(sizes):
        raise EntityError(f"forbids actions, but no mask can be applied to {space}")
    if isinstance(space, spaces.MultiBinary) and len(values) == len(sizes) and 2 in values:
        return np.stack([values != 1, values != 0], 1).ravel()  # Gymnasium's form: a bit's value, or 2 for either.
    lengths = [len(piece) for piece in pieces]
    if len(values) != sum(sizes) or (len(pieces) > 1 and not np.isin(np.cumsum(lengths), np.cumsum(sizes)).all()):
        form = f"shape ({len(values)},)" if len(pieces) == 1 else f"parts of sizes {lengths}"
        raise EntityError(f"has {form}, but the actions are {space}")
    lists_every_action = len(values) > 2 and np.array_equal(np.sort(values), np.arange(len(values)))
    if lists_every_action or not (values >= 0).all():
        raise EntityError(f"must hold 1 for a legal action and 0 for an illegal one, but is {values.tolist()}")
    return values > 0


def allows(flags: np.ndarray, space: spaces.Space, action: Any) -> bool:
    """Whether the mask leaves `action` legal. It says nothing about an action outside the space."""
    if not fits(space, action):
        return True
    if isinstance(space, spaces.Discrete):
        return bool(flags[int(action) - int(space.start)])
    is_flag = np.repeat(np.array(part_sizes(space)) > 0, list(map(spaces.flatdim, parts_of(space))))
    return bool(flags[np.asarray(spaces.flatten(_in_choices(space), action))[is_flag] != 0].all())


def sample_legal(flags: np.ndarray | None, space: spaces.Space) -> Any:
    """Draw a legal action with the space's generator. A part with no legal choice takes its first."""
    if flags is None:
        return space.sample()
    if isinstance(space, spaces.Discrete):
        return space.sample(flags.astype(np.int8))
    return _best_of(flags * (1 + space.np_random.random(len(flags))), space, lambda box: box.sample())


def first_legal(flags: np.ndarray | None, space: spaces.Space) -> Any:
    """The first legal choice of each part, and the numbers nearest to 0 in a Box."""
    if flags is None:
        flags = np.ones(sum(part_sizes(space)))
    return _best_of(flags, space, nearest_to_zero)


def nearest_to_zero(box: Any) -> np.ndarray:
    return np.zeros(box.shape, box.dtype).clip(box.low, box.high)


def _best_of(preferences: np.ndarray, space: spaces.Space, numbers_for: Callable[[Any], np.ndarray]) -> Any:
    by_part = np.split(preferences, np.cumsum(part_sizes(space))[:-1])
    values = []
    for part, own in zip(parts_of(space), by_part, strict=True):
        values.append(own.argmax() if isinstance(part, spaces.Discrete) else numbers_for(part))
    return from_choices(values, space)


def from_choices(choices: Iterable[Any], space: spaces.Space) -> Any:
    """The action of `space` with these parts: a choice that is counted from 0, or a Box's numbers."""
    flat = []
    for part, choice in zip(parts_of(space), choices, strict=True):
        flat.append(np.arange(int(part.n)) == choice if isinstance(part, spaces.Discrete) else np.ravel(choice))
    return spaces.unflatten(_in_choices(space), np.concatenate(flat))


def fits(space: spaces.Space, action: Any) -> bool:
    """Whether `action` is in `space`, whatever the type of its numbers."""
    if isinstance(space, spaces.Discrete) and isinstance(action, (int, np.integer)):
        return 0 <= int(action) - int(space.start) < int(space.n)
    try:
        if isinstance(space, spaces.Tuple):
            return all(fits(part, value) for part, value in zip(space.spaces, action, strict=True))
        if isinstance(space, spaces.Dict):
            return all(fits(part, action[key]) for key, part in space.spaces.items())
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary | spaces.Box):
            cast = np.asarray(action, space.dtype)
            return bool(np.allclose(cast, action)) and space.contains(cast)
    except (TypeError, ValueError, LookupError, OverflowError):
        return False
    return space.contains(action)


def _pieces(mask: Any, space: spaces.Space | None) -> Iterator[np.ndarray]:
    """The innermost rows of numbers. Where a part's mask is None, all of its choices are legal."""
    if isinstance(space, spaces.Dict) and isinstance(mask, Mapping):
        for key, part in space.spaces.items():
            if any(part_sizes(part)):
                yield from _pieces(mask.get(key), part)
    elif mask is None and space is not None:
        yield np.ones(sum(part_sizes(space)))
    elif len(mask) and (isinstance(mask[0], list | tuple | Mapping | None) or np.ndim(mask[0])):
        parts = space.spaces if isinstance(space, spaces.Tuple) else [None] * len(mask)
        for entry, entry_space in zip(mask, parts, strict=True):
            if entry_space is None or any(part_sizes(entry_space)):
                yield from _pieces(entry, entry_space)
    else:
        yield np.asarray(mask, float)


def parts_of(space: spaces.Space) -> list[Any]:
    """A `Discrete` for each choice that an action makes, and any other innermost space as it is."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        inner = space.spaces.values() if isinstance(space, spaces.Dict) else space.spaces
        return [part for each in inner for part in parts_of(each)]
    if isinstance(space, spaces.MultiDiscrete):
        return [spaces.Discrete(size) for size in space.nvec.ravel()]
    if isinstance(space, spaces.MultiBinary):
        return [spaces.Discrete(2)] * spaces.flatdim(space)
    return [space]


def part_sizes(space: spaces.Space) -> list[int]:
    """How many choices each part has; 0 for a part that isn't discrete."""
    return [int(part.n) if isinstance(part, spaces.Discrete) else 0 for part in parts_of(space)]


def _in_choices(space: spaces.Space) -> spaces.Space:
    """The space with each bit as a choice of two, so that `flatten` gives it two flags."""
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_in_choices, space.spaces))
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _in_choices(part)) for key, part in space.spaces.items()])
    return spaces.MultiDiscrete(np.full(space.shape, 2), np.int8) if isinstance(space, spaces.MultiBinary) else space

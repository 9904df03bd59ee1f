"""Between the spec's actions and the game's, with the game's masks."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from gymnasium import spaces

from entity_envs.arrays import Constant, module_of
from entity_envs.errors import EntityError
from entity_envs.foreign.mask_forms import allows, from_choices, nearest_to_zero, part_sizes, parts_of
from entity_envs.hybrid import Hybrid
from entity_envs.spaces import Masked, choices_of, hybrid_of
from entity_envs.spec import EntitySpec, Invariant

ToAction = Callable[[Any], Any]

_IDLE = re.compile(r"(^|: )(idle|no[-_ ]?op|none|(do[_ ])?nothing|stay|wait|stop)$", re.IGNORECASE)


class ActionMap:
    """`to_game` and `narrow` call `to_action` as they go, since it may read the game. The rest work on whole batches.

    :param who: an agent that has these actions, for errors
    :param game_space: its action space in the game
    :ivar spec: with the game's actions, if it named none
    :ivar space: of the spec's actions
    :ivar discrete: whether they hold choices, and so have a mask
    """

    def __init__(self, who: str, spec: EntitySpec, game_space: Any, to_action: ToAction | None) -> None:
        self.game_space = game_space
        self.to_action = to_action
        self.spec, self.space = resolve_actions(who, spec, game_space, translated=to_action is not None)
        self.discrete = isinstance(self.space, Masked)
        self._in_our_order = game_space if to_action else _in_order_of(self.spec, game_space)
        self._rounds = not self.discrete and np.issubdtype(game_space.dtype, np.integer)

    def to_game(self, action: Any) -> Any:
        """The game's own form of one action."""
        if not self.discrete:
            # A copy, since a game may write into it.
            return np.array(np.round(action) if self._rounds else action, self.game_space.dtype)
        if isinstance(self.space, Hybrid):
            values = self._by_part(np.asarray(action))
            return self._joined(values, ()) if self.is_flat else from_choices(values, self._in_our_order)
        return self._translated(action if self.spec.parts else [action])

    def narrow(self, mask: np.ndarray, flags: np.ndarray) -> None:
        """Take out of one agent's `mask` what the game's `flags` forbid."""
        if self.to_action is None:
            mask *= self._in_our_places(flags)
            return

        def allowed(choices: Any) -> bool:
            return allows(flags, self.game_space, self._translated(choices))

        # Only the legal ones: to_action may have no answer for a row that is padding.
        legal = [np.flatnonzero(mask[part]) for part in self.spec.part_slices]
        # A part's choices are tried beside choices of the others that the game allows.
        beside = next(filter(allowed, product(*legal)), None) if len(legal) > 1 else ()
        if beside is None:
            mask[:] = 0
            return
        for index, part in enumerate(self.spec.part_slices):
            for choice in legal[index]:
                mask[part][choice] = allowed((*beside[:index], choice, *beside[index + 1 :]))

    def all_to_game(self, actions: Any) -> Any:
        """Actions [worlds, agents, ...] in the game's own form."""
        if self.to_action is not None:
            return self._table.beside(actions)[actions]
        if isinstance(self.space, Hybrid):
            return actions
        if self._in_our_order is not self.game_space:
            return actions[..., [list(self._in_our_order).index(key) for key in self.game_space]]
        if self._rounds:
            arrays = module_of(actions)
            return arrays.asarray(arrays.round(actions), dtype=getattr(arrays, self.game_space.dtype.name))
        if self._start.values.any():
            return actions + self._start.beside(actions)
        return actions

    def of_one_agent(self, sent: Any) -> Any:
        """From its share [worlds, ...] of `all_to_game`, what a batched game takes: a hybrid's dict or tuple."""
        return self._joined(self._by_part(sent), (len(sent),)) if isinstance(self.space, Hybrid) else sent

    @cached_property
    def is_flat(self) -> bool:
        """Whether each entry of the game's Dict or Tuple is one part."""
        entries = self.game_space.values() if isinstance(self.game_space, spaces.Dict) else self.game_space
        return all(isinstance(entry, spaces.Discrete | spaces.Box) for entry in entries)

    def all_legal(self, flags: Any) -> Any:
        """The game's flags [..., its choices] -> which of the spec's actions they allow, [..., actions]."""
        if not any(part_sizes(self.game_space)) or flags.shape[-1] != sum(part_sizes(self.game_space)):
            raise EntityError(f"has {flags.shape[-1]} flags, but the actions are {self.game_space}")
        if self.to_action is None:
            return self._in_our_places(flags != 0)
        return (flags != 0)[..., self._flags_of_actions.beside(flags)].all(-1)

    def all_idle(self, legal: Any) -> Any:
        """For agents out of play, whose `legal` actions are [..., actions]: one that is named as idle, or the first."""
        arrays = module_of(legal)
        if not self.discrete:
            return self._nearest_to_zero.beside(legal)
        preference = 2 * legal + self._named_idle.beside(legal)
        idle = arrays.zeros(
            (*legal.shape[:-1], self.spec.part_columns[-1].stop), dtype=arrays.int64, device=legal.device
        )
        if isinstance(self.space, Hybrid):
            idle = idle + self._nearest_to_zero.beside(legal)
        for span, columns in zip(self.spec.part_slices, self.spec.part_columns, strict=True):
            if span in self.spec.choice_slices:
                idle[..., columns.start] = preference[..., span].argmax(-1)
        return idle if self.spec.parts else idle[..., 0]

    @cached_property
    def _nearest_to_zero(self) -> Constant:
        return Constant(nearest_to_zero(self.space))

    @cached_property
    def _named_idle(self) -> Constant:
        return Constant(self.named_idle)

    @cached_property
    def named_idle(self) -> np.ndarray:
        """[actions]: true for those with a name or a label such as "idle"."""
        return np.array([bool(_IDLE.search(name)) for name in self.spec.action_names()])

    def _translated(self, choices: Any) -> Any:
        if self.to_action is not None:
            return self.to_action(np.array(choices, int) if self.spec.parts else int(choices[0]))
        if isinstance(self.game_space, spaces.Discrete):
            return int(choices[0]) + int(self.game_space.start)
        return from_choices(choices, self._in_our_order)

    def _by_part(self, actions: Any) -> list[Any]:
        """Of hybrid actions [..., columns]. Numbers for a Box of whole ones are rounded."""
        values = []
        for part, columns in zip(self._game_parts, self.spec.part_columns, strict=True):
            value = actions[..., columns]
            values.append(value.round() if np.issubdtype(part.dtype, np.integer) else value)
        return values

    def _joined(self, by_part: list[Any], leading: tuple[int, ...]) -> Any:
        """As the game's dict or tuple."""
        arrays = module_of(by_part[0])
        values = []
        for part, value in zip(self._game_parts, by_part, strict=True):
            value = value.reshape(leading + part.shape) + int(getattr(part, "start", 0))
            values.append(arrays.asarray(value, dtype=getattr(arrays, part.dtype.name))[()])
        if isinstance(self.game_space, spaces.Dict):
            return dict(zip(self._in_our_order, values, strict=True))
        return tuple(values)

    @cached_property
    def _game_parts(self) -> list[Any]:
        return parts_of(self._in_our_order)

    def _in_our_places(self, flags: Any) -> Any:
        """The game's flags [..., its choices] -> [..., actions]. Numbers are always allowed."""
        if self._in_our_order is self.game_space and not self.spec.continuous:
            return flags
        arrays = module_of(flags)
        ours = arrays.ones((*flags.shape[:-1], self.spec.n_actions), dtype=flags.dtype, device=flags.device)
        spans = dict(zip(self.spec.actions_by_part, self.spec.part_slices, strict=True))
        start = 0
        for name in self.game_space if self._in_our_order is not self.game_space else spans:
            if name not in self.spec.continuous:
                size = spans[name].stop - spans[name].start
                ours[..., spans[name]] = flags[..., start : start + size]
                start += size
        return ours

    @cached_property
    def _start(self) -> Constant:
        return Constant(getattr(self.game_space, "start", 0))

    @cached_property
    def _table(self) -> Constant:
        """The game's form of each action."""
        return Constant([self.to_game(action) for action in range(self.spec.n_actions)])

    @cached_property
    def _flags_of_actions(self) -> Constant:
        """Where each action's choices lie in the game's mask: [actions, the game's parts]."""
        choices = (self._table.values - self._start.values).reshape(self.spec.n_actions, -1)
        return Constant(choices + np.cumsum([0, *part_sizes(self.game_space)[:-1]]))


def sizes_of_parts(game: spaces.Space) -> list[int]:
    """The choices or the numbers of each part of an action space. 0 for a part that is neither."""
    known = spaces.Discrete | spaces.Box
    return [spaces.flatdim(part) if isinstance(part, known) else 0 for part in parts_of(game)]


def resolve_actions(who: str, spec: EntitySpec, game: Any, *, translated: bool) -> tuple[EntitySpec, spaces.Space]:
    """Complete and check the spec's actions against the `game`'s space, and give the wrapped action space."""
    if translated and spec.actions:
        if not all(span.stop > span.start for span in spec.part_slices):
            raise EntityError(f"A part of the actions of {who} has no choices.")
        return replace(spec, continuous=()), choices_of(spec)
    if 0 in (part_sizes(game) if translated else sizes_of_parts(game)):
        raise EntityError(
            f"The action space {game} needs both the spec's discrete actions and a to_action function that "
            "translates them. Only a space that is made of choices and Boxes works as it is."
        )
    if not spec.actions:
        spec = replace(spec, actions=_plain_actions(game))

    if _has_a_key_for_each_part(game) and len(game) > 1 and set(game) != set(spec.actions_by_part):
        raise EntityError(f"Give the spec's actions as a dict with a list for each of the game's parts: {list(game)}.")
    parts = parts_of(_in_order_of(spec, game))
    for part, actions in zip(parts, spec.actions_by_part.values(), strict=False):
        aimed = [action.name for action in actions if not isinstance(action, Invariant)]
        if aimed and isinstance(part, spaces.Box):
            raise EntityError(f"Box actions are invariant, but {aimed[0]!r} is aimed at a group.")
    ours = [span.stop - span.start for span in spec.part_slices]
    if ours != list(map(spaces.flatdim, parts)) or (isinstance(game, spaces.Box) and spec.parts):
        message = f"The spec has {' + '.join(map(str, ours))} actions, but {who} has {game}."
        if len(parts) > 1:
            message += " Give the spec's actions as a dict with a list for each part, or give a to_action."
        raise EntityError(message)

    boxes = {name: part for name, part in zip(spec.actions_by_part, parts, strict=True) if isinstance(part, spaces.Box)}
    if isinstance(game, spaces.Box):
        return spec, game
    if not boxes:
        return spec, choices_of(spec)
    spec = replace(spec, actions=spec.actions_by_part, continuous=list(boxes))
    return spec, hybrid_of(spec, boxes.values())


def _plain_actions(game: Any) -> Any:
    """An invariant group for each part."""
    sizes = sizes_of_parts(game)
    if isinstance(game, spaces.Discrete | spaces.Box):
        return [Invariant("action", sizes[0])]
    names = list(game) if _has_a_key_for_each_part(game) else [f"part_{index}" for index in range(len(sizes))]
    return {name: [Invariant(name, size)] for name, size in zip(names, sizes, strict=True)}


def _has_a_key_for_each_part(game: spaces.Space) -> bool:
    return isinstance(game, spaces.Dict) and len(game) == len(parts_of(game))


def _in_order_of(spec: EntitySpec, game: Any) -> Any:
    """Gymnasium sorts a Dict's keys, but it is the spec that says which part is chosen first."""
    names = list(spec.actions_by_part)
    if not _has_a_key_for_each_part(game) or set(game) != set(names) or list(game) == names:
        return game
    return spaces.Dict([(name, game[name]) for name in names])

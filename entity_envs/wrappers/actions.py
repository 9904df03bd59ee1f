"""Between the spec's actions and the game's, with the game's masks."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from gymnasium import spaces

from entity_envs.arrays import like, module_of
from entity_envs.errors import EntityError
from entity_envs.foreign.mask_forms import allows, from_choices, part_sizes
from entity_envs.spaces import Choices, choices_of
from entity_envs.spec import EntitySpec, Invariant

ToAction = Callable[[Any], Any]

_IDLE = re.compile(r"(^|: )(idle|no[-_ ]?op|none|(do[_ ])?nothing|stay|wait|stop)$", re.IGNORECASE)


class ActionMap:
    """`to_game` and `narrow` call `to_action` as they go, since it may read the game. The rest work on whole batches.

    :param who: an agent that has these actions, for errors
    :param game_space: its action space in the game
    :ivar spec: with the game's actions, if it named none
    :ivar space: of the spec's actions
    """

    def __init__(self, who: str, spec: EntitySpec, game_space: Any, to_action: ToAction | None) -> None:
        self.game_space = game_space
        self.to_action = to_action
        self.spec, self.space = resolve_actions(who, spec, game_space, translated=to_action is not None)
        self.discrete = isinstance(self.space, Choices)
        self._rounds = not self.discrete and np.issubdtype(game_space.dtype, np.integer)

    def to_game(self, action: Any) -> Any:
        """The game's own form of one action."""
        if not self.discrete:
            # A copy, since a game may write into it.
            return np.array(np.round(action) if self._rounds else action, self.game_space.dtype)
        return self._translated(action if self.spec.parts else [action])

    def narrow(self, mask: np.ndarray, flags: np.ndarray) -> None:
        """Take out of one agent's `mask` what the game's `flags` forbid."""
        if self.to_action is None:
            mask *= flags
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
            return like(self._table, actions)[actions]
        if self._rounds:
            arrays = module_of(actions)
            return arrays.asarray(arrays.round(actions), dtype=getattr(arrays, self.game_space.dtype.name))
        if self._start.any():
            return actions + like(self._start, actions)
        return actions

    def all_legal(self, flags: Any) -> Any:
        """The game's flags [..., its choices] -> which of the spec's actions they allow, [..., actions]."""
        if 0 in part_sizes(self.game_space) or flags.shape[-1] != sum(part_sizes(self.game_space)):
            raise EntityError(f"has {flags.shape[-1]} flags, but the actions are {self.game_space}")
        if self.to_action is None:
            return flags != 0
        return (flags != 0)[..., like(self._flags_of_actions, flags)].all(-1)

    def all_idle(self, legal: np.ndarray) -> np.ndarray:
        """For agents out of play, whose `legal` actions are [..., actions]: one that is named as idle, or the first."""
        if not self.discrete:
            space: Any = self.space
            return np.zeros(space.shape, space.dtype).clip(space.low, space.high)
        preference = 2 * legal + self.named_idle
        choices = [preference[..., part].argmax(-1) for part in self.spec.part_slices]
        return np.stack(choices, -1) if self.spec.parts else choices[0]

    @cached_property
    def named_idle(self) -> np.ndarray:
        """[actions]: true for those with a name or a label such as "idle"."""
        return np.array([bool(_IDLE.search(name)) for name in self.spec.action_names()])

    def _translated(self, choices: Any) -> Any:
        if self.to_action is not None:
            return self.to_action(np.array(choices, int) if self.spec.parts else int(choices[0]))
        if isinstance(self.game_space, spaces.Discrete):
            return int(choices[0]) + int(self.game_space.start)
        return from_choices(choices, self.game_space)

    @cached_property
    def _start(self) -> np.ndarray:
        return np.asarray(getattr(self.game_space, "start", 0))

    @cached_property
    def _table(self) -> np.ndarray:
        """The game's form of each action."""
        return np.array([self.to_game(action) for action in range(self.spec.n_actions)])

    @cached_property
    def _flags_of_actions(self) -> np.ndarray:
        """Where each action's choices lie in the game's mask: [actions, the game's parts]."""
        choices = (self._table - self._start).reshape(len(self._table), -1)
        return choices + np.cumsum([0, *part_sizes(self.game_space)[:-1]])


def resolve_actions(who: str, spec: EntitySpec, game: Any, *, translated: bool) -> tuple[EntitySpec, spaces.Space]:
    """Complete and check the spec's actions against the `game`'s space, and give the wrapped action space."""
    continuous = isinstance(game, spaces.Box) and not translated
    sizes = part_sizes(game)
    if continuous:
        sizes = [int(np.prod(game.shape))]
        if aimed := [action.name for action in spec.actions if not isinstance(action, Invariant)]:
            raise EntityError(f"Box actions are invariant, but {aimed[0]!r} is aimed at a group.")
    elif translated and spec.actions:
        sizes = [part.stop - part.start for part in spec.part_slices]
    elif 0 in sizes:
        raise EntityError(
            f"The action space {game} needs both the spec's discrete actions and a to_action "
            "function that translates them. Only a Box, or a space whose parts are all discrete, works as it is."
        )

    by_key = isinstance(game, spaces.Dict) and len(game) == len(sizes) and not translated
    if not spec.actions and isinstance(game, spaces.Discrete | spaces.Box):
        spec = replace(spec, actions=[Invariant("action", sizes[0])])
    elif not spec.actions:
        names = list(game) if by_key else [f"part_{index}" for index in range(len(sizes))]
        spec = replace(spec, actions={name: [Invariant(name, size)] for name, size in zip(names, sizes, strict=True)})

    ours = [part.stop - part.start for part in spec.part_slices]
    if ours != sizes or 0 in sizes or (continuous and spec.parts):
        message = f"The spec has {' + '.join(map(str, ours))} actions, but {who} has {game}."
        if len(sizes) > 1:
            message += " Give the spec's actions as a dict with a list for each part, or give a to_action."
        raise EntityError(message)
    if by_key and len(sizes) > 1 and list(game) != list(spec.actions_by_part):
        raise EntityError(f"The spec's parts must have the names and the order of the game's: {list(game)}.")
    return spec, game if continuous else choices_of(spec)

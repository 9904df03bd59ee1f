"""One agent's translation between a game's own observations and actions and their entity form."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from gymnasium import spaces

from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays, Choices, EntitySpace, as_amounts, choices_of
from entity_envs.spec import EntitySpec, Invariant
from entity_envs.wrappers.layout import Layout
from entity_envs.wrappers.mask_forms import allows, fits, from_choices, part_sizes
from entity_envs.wrappers.masks import GameMasks, keep_one_legal
from entity_envs.wrappers.packing import pack

ToEntities = Callable[[Any], Mapping[str, Any]] | Layout
ToAction = Callable[[Any], Any]


class Translator:
    """Holds the agent's spaces, and converts in both directions.

    :param masks: the agent's masks in the game, which also know its action space there
    """

    def __init__(self, masks: GameMasks, spec: EntitySpec, to_entities: ToEntities, to_action: ToAction | None) -> None:
        self.masks, self._who, self._game_actions = masks, masks.who, masks.space
        spec, self.action_space = resolve_actions(self._who, spec, masks.space, translated=to_action is not None)
        self.observation_space = EntitySpace(spec, discrete=isinstance(self.action_space, Choices))
        self._to_entities = to_entities.reader(spec) if isinstance(to_entities, Layout) else to_entities
        self.layout = to_entities if isinstance(to_entities, Layout) else None
        self._spec, self._to_action, self._last_raw = spec, to_action, None
        self._last_masks: tuple[np.ndarray, np.ndarray] | None = None

    def observation(self, raw: Any, info: Mapping[str, Any], *, final: bool = False) -> Arrays:
        """The entity form of `raw`. Nobody acts on a `final` observation, so its mask may be empty."""
        self._last_raw = raw
        try:
            entities = self._to_entities(raw)
            obs = pack(self.observation_space, entities)
        except EntityError as error:
            raise EntityError(f"In the observation of {self._who}: {error}") from error
        given = "action_mask" in entities
        flags = self.masks.read(raw, info, optional=given or final)
        self._last_masks = None
        # Where the game allows nothing, a given mask says what the agent does meanwhile.
        if flags is not None and (flags.any() or not given):
            self._narrow(obs["action_mask"], flags)
        if "action_mask" in obs:
            keep_one_legal(obs["action_mask"], self._spec, self._who, final=final)
        return obs

    def take_last_raw(self) -> Any:
        """The game's latest observation, or None if it has given none since the last call."""
        raw, self._last_raw = self._last_raw, None
        return raw

    def action(self, action: Any) -> Any:
        """The game's own form of `action`."""
        if not isinstance(self.action_space, Choices):
            action = np.round(action) if np.issubdtype(self._game_actions.dtype or float, np.integer) else action
            return np.array(action, self._game_actions.dtype)  # A copy, since a game may write into it.
        action = action if self._spec.parts else int(action)
        if not fits(self.action_space, action):
            raise EntityError(f"Action {action} of {self._who} is outside {self.action_space}.")
        sent = self._translated(action if self._spec.parts else [action])
        if self._last_masks:
            ours, theirs = self._last_masks
            each_is_legal = ours[as_amounts(action, self._spec, self.action_space) != 0].all()
            if each_is_legal and not allows(theirs, self._game_actions, sent):
                raise EntityError(
                    f"The game allows {self._who} each of the choices {action}, but not together. "
                    "Choices that depend on each other belong in one part."
                )
        return sent

    def _translated(self, choices: Any) -> Any:
        if self._to_action is not None:
            return self._to_action(np.array(choices, int) if self._spec.parts else int(choices[0]))
        if isinstance(self._game_actions, spaces.Discrete):
            return int(choices[0] + self._game_actions.start)
        return from_choices(choices, self._game_actions)

    def _narrow(self, mask: np.ndarray, flags: np.ndarray) -> None:
        """Take out of our mask what the game's forbids. A part's choices are tried beside legal ones of the others."""
        if self._to_action is None:
            mask *= flags
            return

        def allowed(choices: Any) -> bool:
            return allows(flags, self._game_actions, self._translated(choices))

        # Only the legal ones: to_action may have no answer for a row that is padding.
        legal = [np.flatnonzero(mask[part]) for part in self._spec.part_slices]
        base = next(filter(allowed, product(*legal)), None) if len(legal) > 1 else ()
        for index, part in enumerate(self._spec.part_slices):
            for choice in legal[index]:
                mask[part][choice] = base is not None and allowed((*base[:index], choice, *base[index + 1 :]))
        self._last_masks = (mask.copy(), flags) if base else None


def resolve_actions(who: str, spec: EntitySpec, game: Any, *, translated: bool) -> tuple[EntitySpec, spaces.Space]:
    """Complete and check the spec's actions against the `game`'s space, and give the wrapped action space."""
    continuous, sizes = isinstance(game, spaces.Box) and not translated, part_sizes(game)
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
        advice = " Give the spec's actions as a dict with a list for each part, or give a to_action." * (len(sizes) > 1)
        raise EntityError(f"The spec has {' + '.join(map(str, ours))} actions, but {who} has {game}.{advice}")
    if by_key and len(sizes) > 1 and list(game) != list(spec.actions_by_part):
        raise EntityError(f"The spec's parts must have the names and the order of the game's: {list(game)}.")
    return spec, game if continuous else choices_of(spec)


class StateReader:
    """Reads a game's global state in entity form."""

    def __init__(self, spec: EntitySpec, to_state: ToEntities) -> None:
        self.space = EntitySpace(replace(spec, n_agents=None))
        self._from_vector = isinstance(to_state, Layout)
        self._read = to_state.reader(spec) if isinstance(to_state, Layout) else to_state

    def __call__(self, env: Any) -> Arrays:
        try:
            return pack(self.space, self._read(env.state() if self._from_vector else env))
        except EntityError as error:
            raise EntityError(f"In the state: {error}") from error

"""One agent's translation between a game's own observations and actions and their entity form."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays, EntitySpace
from entity_envs.spec import EntitySpec, Invariant
from entity_envs.wrappers.layout import Layout
from entity_envs.wrappers.mask_forms import allows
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
        spec, self.action_space = _resolve_actions(self._who, spec, masks.space, translated=to_action is not None)
        self.observation_space = EntitySpace(spec, discrete=isinstance(self.action_space, spaces.Discrete))
        self._to_entities = to_entities.reader(spec) if isinstance(to_entities, Layout) else to_entities
        self._to_action = to_action

    def observation(self, raw: Any, info: Mapping[str, Any], *, final: bool = False) -> Arrays:
        """The entity form of `raw`. Nobody acts on a `final` observation, so its mask may be empty."""
        try:
            entities = self._to_entities(raw)
            obs = pack(self.observation_space, entities)
        except EntityError as error:
            raise EntityError(f"In the observation of {self._who}: {error}") from error
        given = "action_mask" in entities
        flags = self.masks.read(raw, info, optional=given or final)
        # Where the game allows nothing, a given mask says what the agent does meanwhile.
        if flags is not None and (flags.any() or not given):
            # Only the legal ones: to_action may have no answer for a row that is padding.
            for action in np.flatnonzero(obs["action_mask"]):
                obs["action_mask"][action] = allows(flags, self._game_actions, self.action(action))
        if "action_mask" in obs:
            keep_one_legal(obs["action_mask"], self._who, final=final)
        return obs

    def action(self, action: Any) -> Any:
        """The game's own form of `action`."""
        if isinstance(self.action_space, spaces.Discrete):
            action = int(action)
            if not 0 <= action < self.action_space.n:
                raise EntityError(f"Action {action} of {self._who} is outside {self.action_space}.")
        if self._to_action is not None:
            return self._to_action(action)
        if isinstance(self._game_actions, spaces.Discrete):
            return action + int(self._game_actions.start)
        action = np.round(action) if np.issubdtype(self._game_actions.dtype or float, np.integer) else action
        return np.array(action, self._game_actions.dtype)  # A copy, since a game may write into it.


def _resolve_actions(
    who: str, spec: EntitySpec, game_actions: spaces.Space, *, translated: bool
) -> tuple[EntitySpec, spaces.Space]:
    """Complete and check the spec's actions against the game's, and give the wrapped action space."""
    if isinstance(game_actions, spaces.Box) and not translated:
        size = int(np.prod(game_actions.shape))
        if aimed := [action.name for action in spec.actions if not isinstance(action, Invariant)]:
            raise EntityError(f"Box actions are invariant, but {aimed[0]!r} is aimed at a group.")
    elif translated and spec.actions:
        size = spec.n_actions
    elif isinstance(game_actions, spaces.Discrete):
        size = int(game_actions.n)
    else:
        raise EntityError(
            f"The action space {game_actions} needs both the spec's discrete actions and a to_action "
            "function that translates them. Only Discrete and Box spaces work as they are."
        )
    if not spec.actions:
        spec = replace(spec, actions=[Invariant("action", size)])
    if spec.n_actions != size or size == 0:
        raise EntityError(f"The spec has {spec.n_actions} actions, but {who} has {game_actions}.")
    continuous = isinstance(game_actions, spaces.Box) and not translated
    return spec, game_actions if continuous else spaces.Discrete(size)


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

"""The agents of a game that has one world, which gives each its own observation and info."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from entity_envs.errors import EntityError
from entity_envs.foreign.mask_forms import allows, fits
from entity_envs.hybrid import Hybrid
from entity_envs.spaces import Arrays, as_amounts
from entity_envs.spec import mask_key
from entity_envs.wrappers.masks import GameMasks
from entity_envs.wrappers.translator import Translator


class Agent:
    """What has to be known of one agent from its observation to its action.

    :ivar masks: its masks in the game
    :ivar last_raw: the game's latest observation. `check` reads it and sets it to None.
    :ivar followed: the groups whose rows history follows from step to step
    """

    def __init__(self, translator: Translator, masks: GameMasks) -> None:
        self.translator = translator
        self.masks = masks
        self.last_raw: Any = None
        self.followed: Collection[str] = ()
        self._row_counts: dict[str, int] = {}
        self._last_masks: tuple[np.ndarray, np.ndarray] | None = None

    def start_episode(self) -> None:
        self._row_counts = {}

    def see(self, raw: Any, info: Any, entities: Mapping[str, Any], obs: Arrays, final: bool) -> None:
        """Narrow the mask of `obs`, which was packed from the `entities` of `raw`, to the game's."""
        self.last_raw = raw
        self._last_masks = None
        if self.followed:
            self._refuse_moving_rows(entities)
        given = "action_mask" in entities
        flags = self.masks.read(raw, info, optional=given or final)
        # Where the game allows nothing, a given mask says what the agent does meanwhile.
        if flags is None or (given and not flags.any()):
            return
        actions = self.translator.actions
        actions.narrow(obs["action_mask"], flags)
        if actions.to_action and actions.spec.parts:
            self._last_masks = obs["action_mask"].copy(), flags

    def game_action(self, action: Any) -> Any:
        actions = self.translator.actions
        if actions.discrete and not actions.spec.parts:
            action = int(action)
        if actions.discrete and not _is_in(actions.space, action):
            raise EntityError(f"Action {action} of {self.masks.who} is outside {actions.space}.")
        sent = actions.to_game(action)
        if self._last_masks:
            ours, theirs = self._last_masks
            each_is_legal = ours[as_amounts(action, actions.spec, actions.space) != 0].all()
            if each_is_legal and not allows(theirs, actions.game_space, sent):
                raise EntityError(
                    f"The game allows {self.masks.who} each of the choices {action}, but not together. "
                    "Choices that depend on each other belong in one part."
                )
        return sent

    def _refuse_moving_rows(self, entities: Mapping[str, Any]) -> None:
        """In a list that grows or shrinks, there is no telling which row was whose."""
        for name in self.followed:
            if mask_key(name) in entities or self.translator.layout:
                continue
            count = len(entities.get(name, ()))
            if count != self._row_counts.setdefault(name, count):
                raise EntityError(
                    f"frames and last_action follow each row of {name!r}, but {self.masks.who} was given "
                    f"{self._row_counts[name]} rows and then {count}. Declare the Group with stable=False, "
                    f"or keep each entity in its slot and hide the absent ones with {mask_key(name)!r}."
                )


def _is_in(space: Any, action: Any) -> bool:
    """Numbers may lie past their bounds, as in a Box."""
    if isinstance(space, Hybrid):
        return np.shape(action) == space.shape and not space.outside(action).any()
    return fits(space, action)


def observe(agents: list[Agent], raw: Mapping[int, Any], infos: Mapping[int, Any], final: bool) -> list[Arrays]:
    """The observation of each of the agents of one translator. The dicts are by index, for those in play."""
    translator = agents[0].translator
    obs, each, entities = translator.read_world(raw)
    for index, own in raw.items():
        agents[index].see(own, infos[index], entities[index], each[index], final)
    alive = None
    if len(raw) < len(agents):
        alive = np.array([[index in raw for index in range(len(agents))]])
    translator.complete(obs, alive, final)
    return each

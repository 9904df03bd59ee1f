"""The translation of any game's observations and state, as arrays with a leading axis of worlds."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from entity_envs.arrays import Constant, like, module_of, native, on_host
from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays, EntitySpace, allow_one, take
from entity_envs.spec import EntitySpec, Targeted
from entity_envs.wrappers.actions import ActionMap, ToAction
from entity_envs.wrappers.layout import Gatherer, Layout, vector_in
from entity_envs.wrappers.packing import Packer, are_finite, clear_hidden_rows, first_not_finite, first_of_no_kind

ToEntities = Callable[[Any], Mapping[str, Any]] | Layout


def who(agent: Any) -> str:
    """For errors. A Gymnasium game's agent is None."""
    return "the agent" if agent is None else f"agent {agent!r}"


class Translator:
    """For agents that share a spec, their functions and an action space. Its arrays are [worlds, agents, ...].

    A game's observations are read by `read_batch` or `read_world`. The caller narrows their `action_mask` to the
    game's, and then has `complete` make them ready.

    :param agents: each one's name, and its `agent_id`
    :param game_space: their action space in the game
    """

    def __init__(
        self,
        agents: Mapping[Any, int],
        spec: EntitySpec,
        game_space: Any,
        to_entities: ToEntities,
        to_action: ToAction | None,
    ) -> None:
        self.agents = list(agents)
        self.ids = np.array(list(agents.values()), np.int32)
        self._ids = Constant(self.ids)
        self.layout = to_entities if isinstance(to_entities, Layout) else None
        if self.layout:
            spec = self.layout.completed(spec)
        self.actions = ActionMap(who(self.agents[0]), spec, game_space, to_action)
        self.spec = self.actions.spec
        self.space = EntitySpace(self.spec, discrete=self.actions.discrete)
        self._packer = Packer(self.space)
        self._read: Any = Gatherer(self.layout, self.spec) if self.layout else to_entities
        if self.layout and not to_action:
            _refuse_aiming_at_grids(self.spec, self.layout)

    def read_batch(self, raw: Any, n_worlds: int) -> tuple[Arrays, Mapping[str, Any]]:
        """From observations [worlds, agents, ...], the packed arrays and the entities that they were made of."""
        leading = n_worlds, len(self.agents)
        try:
            if self.layout:
                raw = vector_in(raw).reshape(*leading, -1)
            entities = self._read(raw)
            return self._packer.pack(entities, leading), entities
        except EntityError as error:
            raise EntityError(f"In the observations of {', '.join(map(str, self.agents))}: {error}") from error

    def read_world(self, raw: Mapping[int, Any]) -> tuple[Arrays, list[Arrays], dict[int, Mapping[str, Any]]]:
        """The same for one world, from the observations of those in play. These and the entities are by index.

        Between the two it gives each agent's view of the arrays.
        A function is called for each agent, and may give fewer rows than there are slots.
        """
        obs = self._packer.zeros(1, len(self.agents))
        each = [take(obs, (0, index)) for index in range(len(self.agents))]
        entities = {}
        index = 0
        try:
            if self.layout and len(raw) > 1:
                vectors = {}
                for index, own in raw.items():
                    vectors[index] = self._read.checked(np.ravel(vector_in(own)))
                # Those out of play borrow a vector, which `complete` clears.
                together = self._read(np.array([[vectors.get(i, vectors[index]) for i in range(len(each))]]))
                self._packer.fill(obs, together)
                return obs, each, dict.fromkeys(raw, together)
            for index, own in raw.items():
                entities[index] = self._read(np.ravel(vector_in(own)) if self.layout else own)
                self._packer.fill(each[index], entities[index])
        except EntityError as error:
            raise EntityError(f"In the observation of {who(self.agents[index])}: {error}") from error
        return obs, each, entities

    def complete(self, obs: Arrays, alive: Any, final: Any, checked: bool = True) -> None:
        """Clear the agents out of play, number all, and refuse what no policy could act on.

        :param alive: [worlds, agents], or None if all are in play
        :param final: [worlds] or one for all, true where an episode has ended, so that no action need be legal
        :param checked: if false nothing is refused, since to find it would wait for a device
        """
        if alive is not None:
            gone = like(alive == 0, obs["own"])
            for array in obs.values():
                array[gone] = 0
        if "alive" in obs:
            obs["alive"][..., 0] = 1 if alive is None else ~gone
            obs["agent_id"][..., 0] = self._ids.beside(obs["own"])
        if not checked:
            if "action_mask" in obs:
                allow_one(obs["action_mask"], self.spec)
            return
        refuse_wrong_features(self.spec, obs, self.agents)
        if "action_mask" in obs:
            keep_one_legal(self.spec, obs, self.agents, final)


class StateReader:
    """Reads a game's global state in entity form."""

    def __init__(self, spec: EntitySpec, to_state: ToEntities) -> None:
        self.space = EntitySpace(replace(spec, n_agents=None))
        self._packer = Packer(self.space)
        self._read: Any = Gatherer(to_state, spec) if isinstance(to_state, Layout) else to_state

    def __call__(self, game: Any, *leading: int, checked: bool = True) -> Arrays:
        """:param leading: the number of worlds, if the game is batched"""
        try:
            if isinstance(self._read, Gatherer):
                entities = self._read(native(vector_in(game.state())).reshape(*leading, -1))
            else:
                entities = self._read(game)
            if leading:
                state = self._packer.pack(entities, leading)
            else:
                state = self._packer.zeros()
                self._packer.fill(state, entities)
        except EntityError as error:
            raise EntityError(f"In the state: {error}") from error
        if checked:
            refuse_wrong_features(self.space.spec, state)
        return state


def refuse_wrong_features(spec: EntitySpec, arrays: Arrays, agents: Sequence[Any] | None = None) -> None:
    """Of a state, or of the observations [worlds, agents, ...] of these `agents`.

    A hidden row may hold anything, but not everything that reads the arrays knows of masks, so NaN there is cleared.
    """
    found = None
    if not are_finite(spec, arrays):
        found = first_not_finite(spec, arrays)
        clear_hidden_rows(spec, arrays)
    if spec.categories and not found:
        found = first_of_no_kind(spec, arrays)
    if found:
        index, problem = found
        where = "state" if agents is None else f"observation of {who(agents[index[1]])}"
        raise EntityError(f"In the {where}: {problem}.")


def keep_one_legal(spec: EntitySpec, obs: Arrays, agents: Sequence[Any], final: Any) -> None:
    """Where a part of an action has no legal choice, allow its first. Refuse that if the agent has to act."""
    for part in spec.choice_slices:
        first = obs["action_mask"][..., part.start]
        if module_of(first).count_nonzero(first) == math.prod(first.shape):  # The usual case, and quick to tell.
            continue
        has_choice = obs["action_mask"][..., part].any(-1)
        if has_choice.all():
            continue
        stuck = ~on_host(has_choice) & ~np.reshape(final, (-1, 1))
        if "alive" in obs:
            stuck &= on_host(obs["alive"])[..., 0] != 0
        if stuck.any():
            agent = agents[np.argwhere(stuck)[0, 1]]
            where = f" in the part {spec.parts[spec.part_slices.index(part)][0]!r}" if spec.parts else ""
            raise EntityError(f"The action_mask of {who(agent)} is all zeros{where}: no action is legal.")
        obs["action_mask"][..., part.start] |= ~has_choice


def _refuse_aiming_at_grids(spec: EntitySpec, layout: Layout) -> None:
    for action in spec.actions:
        if isinstance(action, Targeted) and action.group in layout.groups_in_grids():
            raise EntityError(
                f"{action.name!r} is aimed at {action.group!r}, whose rows the Grid sorts by distance. The game "
                "doesn't know that order: make the action Invariant, or give a to_action."
            )

"""Finding an agent's action masks: in its observation, in its info, and on the game and its wrappers."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

from entity_envs.errors import EntityError
from entity_envs.foreign.mask_forms import MASK_NAMES, flags_of
from entity_envs.foreign.spaces import as_gymnasium
from entity_envs.layers import layers

_AGENT_PARAMETERS = ("agent", "agent_id", "agent_name")
_PLAIN_STEPS = (gym.Wrapper.step, BaseParallelWrapper.step, BaseWrapper.step)


class _Source(NamedTuple):
    """A method or attribute of the layer at `depth`.

    A `doubtful` one may only be a helper, like Taxi's `action_mask(state)`. It counts when nothing else gives a mask.
    """

    depth: int
    name: str
    takes_agent: bool
    doubtful: bool


class GameMasks:
    """Reads one agent's masks. An action is legal if all of them allow it.

    :param agent: its name in a PettingZoo game, or None in a Gymnasium one
    :param depth: how many of the outermost layers of `env` to ask (default: all)
    """

    def __init__(self, env: Any, agent: Any = None, depth: int | None = None) -> None:
        self._env, self._agent, self._depth = env, agent, depth
        self.who = "the agent" if agent is None else f"agent {agent!r}"
        self.space = self._space_of(env)
        self.found = False
        """Whether the last `read` found a mask."""

    def read(self, raw: Any, info: Any, *, optional: bool = False) -> np.ndarray | None:
        """The flags of the game's actions, or None if it gives no mask.

        :param optional: pass over a mask that can't be read, as when the user has translated it already
        """
        told = []
        for holder in (raw, info):
            if isinstance(holder, Mapping) and holder:
                told += [(name, holder[name]) for name in MASK_NAMES if holder.get(name) is not None]
        if not told and not self._sources:
            self.found = False
            return None
        sure = [source for source in self._sources if not source.doubtful]
        asked = sure if sure or told else self._sources[:1]
        found = []
        for name, mask in [*told, *((source.name, source) for source in asked)]:
            try:
                found.append(self._ask(mask) if isinstance(mask, _Source) else flags_of(mask, self.space))
            except EntityError as error:
                if not optional:
                    raise EntityError(
                        f"The game's {name} for {self.who} {error}. Mend it, or have to_entities give 'action_mask'."
                    ) from error
        masks = [flags for flags in found if flags is not None]
        self.found = bool(masks)
        return np.logical_and.reduce(masks) if masks else None

    def _ask(self, source: _Source) -> np.ndarray | None:
        layer = next(islice(layers(self._env), source.depth, None))
        try:
            mask = getattr(layer, source.name)
            if callable(mask):
                mask = mask(self._agent) if source.takes_agent else mask()
        except Exception as error:
            raise EntityError(f"can't be had from {type(layer).__name__}: {error!r}") from error
        if mask is None or np.isscalar(mask):  # Such as a setting that turns masks on.
            return None
        if self._agent is None or source.takes_agent:
            return flags_of(mask, self.space)
        return self._own_share(mask, layer)

    def _own_share(self, mask: Any, layer: Any) -> np.ndarray | None:
        """A mask that was asked for no agent: a dict by agent, a row per agent, or one that holds for all."""
        agents = list(layer.possible_agents)
        if isinstance(mask, Mapping) and (not mask or any(agent in mask for agent in agents)):
            return flags_of(mask[self._agent], self.space) if self._agent in mask else None
        with suppress(EntityError, TypeError, KeyError):
            if len(mask) == len(agents):
                return flags_of(mask[agents.index(self._agent)], self.space)
        if isinstance(layer, AECEnv) and len(agents) > 1:
            raise EntityError("takes no agent, so it only covers the one whose turn it is")
        return flags_of(mask, self.space)

    @cached_property
    def _sources(self) -> list[_Source]:
        """Looked for after the first reset, which may be what sets an attribute."""
        family: Any = gym.Env if self._agent is None else (ParallelEnv, AECEnv)
        sources: list[_Source] = []
        for depth, layer in enumerate(islice(layers(self._env), self._depth)):
            if not isinstance(layer, family):
                break
            sources += self._sources_of(layer, depth)
            # A wrapper that has a mask and changes the actions speaks for the layers below it.
            if sources and sources[-1].depth == depth and type(layer).step not in _PLAIN_STEPS:
                break
        return sources

    def _sources_of(self, layer: Any, depth: int) -> Iterator[_Source]:
        for name in MASK_NAMES:
            # Not hasattr, which PettingZoo's wrappers pass on to the layer below.
            if name not in vars(layer) and not hasattr(type(layer), name):
                continue
            member = getattr(layer, name, None)
            parameters = inspect.signature(member).parameters.values() if callable(member) else []
            required = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
            names_agent = any(p.name in _AGENT_PARAMETERS for p in islice(parameters, 1))
            takes_agent = self._agent is not None and (names_agent or bool(required))
            is_wrapper = layer.unwrapped is not layer
            usual = callable(member) and (names_agent if takes_agent else not required)
            one_turn = isinstance(layer, AECEnv) and not takes_agent
            doubtful = one_turn or not (usual or is_wrapper) or self._space_of(layer) != self.space
            yield _Source(depth, name, takes_agent, doubtful)

    def _space_of(self, layer: Any) -> spaces.Space:
        return as_gymnasium(layer.action_space if self._agent is None else layer.action_space(self._agent))

"""Gymnasium spaces that carry their spec."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces

from entity_envs.errors import EntityError
from entity_envs.hybrid import Hybrid
from entity_envs.spec import ROLE_KEY, EntitySpec, mask_key

Arrays = dict[str, np.ndarray]
"""An observation or a state, with any leading axes."""

Choices = spaces.Discrete | spaces.MultiDiscrete
"""The action spaces that hold no numbers."""
Masked = Choices | Hybrid
"""The action spaces that have a mask."""


class EntitySpace(spaces.Dict):
    """The flat `Dict` space of an observation or a state.

    It has `alive` and `agent_id` if the spec has `n_agents`, `role_id` if it has roles, `action_mask` if `discrete`.
    """

    def __init__(self, spec: EntitySpec, *, discrete: bool = False) -> None:
        def features(*shape: int) -> spaces.Box:
            return spaces.Box(-np.inf, np.inf, shape, np.float32)

        def flags(*shape: int) -> spaces.Box:
            return spaces.Box(0, 1, shape, np.int8)

        parts: dict[str, spaces.Space] = {"own": features(len(spec.own))}
        for name in spec.sets:
            parts[name] = features(*spec.rows_of(name), len(spec.features[name]))
            parts[mask_key(name)] = flags(*spec.rows_of(name))
        if discrete:
            parts["action_mask"] = flags(spec.n_actions)
        if spec.n_agents is not None:
            parts["alive"] = flags(1)
            parts["agent_id"] = spaces.Box(0, max(spec.n_agents - 1, 1), (1,), np.int32)
        if spec.roles:
            parts[ROLE_KEY] = spaces.Box(0, max(len(spec.roles) - 1, 1), (1,), np.int32)
        super().__init__(list(parts.items()))
        self.spec = spec

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EntitySpace) and self.spec == other.spec and super().__eq__(other)

    def with_spec(self, spec: EntitySpec) -> "EntitySpace":
        return EntitySpace(spec, discrete="action_mask" in self.spaces)

    def zeros(self, *leading: int) -> Arrays:
        """Arrays of this space's shapes and types, with extra `leading` axes."""
        return {key: np.zeros((*leading, *(box.shape or ())), box.dtype) for key, box in self.spaces.items()}

    def sample(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """A random observation that a policy accepts: at least one action is legal."""
        sample = super().sample(*args, **kwargs)
        if "action_mask" in sample:
            allow_one(sample["action_mask"], self.spec)
        return sample


def spec_of(source: Any) -> EntitySpec:
    """The spec of a Gymnasium or PettingZoo env, a VecEnv or an observation space."""
    space = getattr(source, "observation_space", source)
    if callable(space) and hasattr(source, "possible_agents"):
        space = space(source.possible_agents[0])
    if not isinstance(space, EntitySpace):
        raise EntityError(
            f"This {type(source).__name__} carries no EntitySpec. "
            "Wrap the environment with entity_envs.wrap. "
            "If a later wrapper rebuilt the observation space, pass policy_kwargs={'spec': ...}."
        )
    return space.spec


def stack(items: list[Arrays]) -> Arrays:
    """Join observations along a new first axis."""
    return {key: np.array([item[key] for item in items]) for key in items[0]}


def concatenate(items: list[Arrays]) -> Arrays:
    """Join observations along their first axis."""
    return {key: np.concatenate([item[key] for item in items]) for key in items[0]}


def take(arrays: Arrays, index: Any) -> Arrays:
    """Index the leading axes of every array."""
    return {key: array[index] for key, array in arrays.items()}


def choices_of(spec: EntitySpec) -> Choices:
    """The space of a spec's actions, if they are discrete."""
    sizes = [part.stop - part.start for part in spec.part_slices]
    return spaces.MultiDiscrete(sizes) if spec.parts else spaces.Discrete(spec.n_actions)


def hybrid_of(spec: EntitySpec, boxes: Iterable[spaces.Box]) -> Hybrid:
    """The space of a spec's actions, given a Box for each part that holds numbers."""
    boxes = iter(boxes)
    parts = []
    for name, span in zip(spec.actions_by_part, spec.part_slices, strict=True):
        parts.append(next(boxes) if name in spec.continuous else spaces.Discrete(span.stop - span.start))
    return Hybrid(parts)


def boxes_in(space: Any) -> list[spaces.Box]:
    return [part for part in getattr(space, "parts", [space]) if isinstance(part, spaces.Box)]


def resized_actions(space: Any, spec: EntitySpec) -> Any:
    """An action space, for a spec with other numbers of slots."""
    if isinstance(space, Hybrid):
        return hybrid_of(spec, boxes_in(space))
    return choices_of(spec) if isinstance(space, Choices) else space


def as_amounts(actions: np.ndarray, spec: EntitySpec, space: spaces.Space) -> np.ndarray:
    """[..., actions]: 1 for each choice that was made, and a Box's own numbers."""
    flat = np.reshape(actions, (*np.shape(actions)[: np.ndim(actions) - len(space.shape or ())], -1))
    if not isinstance(space, Masked):
        return flat.astype(np.float32)
    amounts = np.zeros((*flat.shape[:-1], spec.n_actions), np.float32)
    for name, span, columns in zip(spec.actions_by_part, spec.part_slices, spec.part_columns, strict=True):
        own = flat[..., columns]
        amounts[..., span] = own if name in spec.continuous else own == np.arange(span.stop - span.start)
    return amounts


def allow_one(action_mask: np.ndarray, spec: EntitySpec) -> None:
    """In each part of masks [..., actions] that has no legal choice, make the first one legal."""
    for part in spec.choice_slices:
        action_mask[..., part.start] += ~action_mask[..., part].any(-1)

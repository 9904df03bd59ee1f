"""Legal actions, drawn at random."""

from typing import Any

import numpy as np

from entity_envs.exclusive import refuse_if_nothing_is_left, without_taken_rows
from entity_envs.hybrid import Hybrid
from entity_envs.spaces import Arrays, Masked, as_amounts
from entity_envs.spec import EntitySpec

_WIDEST_RANGE = 1e6


def random_legal_actions(action_mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw uniformly among the legal actions: [..., actions] -> [...]."""
    return np.where(action_mask, rng.random(action_mask.shape), -1).argmax(-1)


def random_actions(obs: Arrays, spec: EntitySpec, space: Any, rng: np.random.Generator) -> np.ndarray:
    """In any action space, for observations with any leading axes. Exclusive actions need whole teams."""
    if not isinstance(space, Masked):
        return _random_numbers(space, obs["own"].shape[:-1], rng)
    if spec.exclusive_actions:
        return _random_in_turn(obs, spec, space, rng)
    return _random_parts(obs["action_mask"], spec, space, rng)


def _random_in_turn(obs: Arrays, spec: EntitySpec, space: Any, rng: np.random.Generator) -> np.ndarray:
    assert spec.n_agents
    masks = obs["action_mask"].reshape(-1, spec.n_agents, spec.n_actions)
    alive = obs["alive"].reshape(-1, spec.n_agents, 1)
    actions = np.zeros((*masks.shape[:2], *space.shape), space.dtype)
    taken = np.zeros((len(masks), spec.n_actions), np.float32)
    for agent in rng.permutation(spec.n_agents):
        legal = without_taken_rows(masks[:, agent], taken * alive[:, agent], spec)
        refuse_if_nothing_is_left(legal, spec)
        actions[:, agent] = _random_parts(legal, spec, space, rng)
        taken += as_amounts(actions[:, agent], spec, space) * alive[:, agent]
    return actions.reshape(*obs["own"].shape[:-1], *space.shape)


def _random_parts(action_mask: np.ndarray, spec: EntitySpec, space: Any, rng: np.random.Generator) -> np.ndarray:
    leading = action_mask.shape[:-1]
    columns = []
    for index, (name, span) in enumerate(zip(spec.actions_by_part, spec.part_slices, strict=True)):
        if name in spec.continuous:
            columns.append(_random_numbers(space.parts[index], leading, rng).reshape(*leading, -1))
        else:
            columns.append(random_legal_actions(action_mask[..., span], rng)[..., None])
    actions = np.concatenate(columns, -1).reshape((*leading, *space.shape))
    return actions.astype(np.float32) if isinstance(space, Hybrid) else actions[()]


def _random_numbers(box: Any, leading: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    # A game whose bounds are float32's largest doesn't expect such actions.
    low, high = box.low.astype(float), box.high.astype(float)
    wide = high / 2 - low / 2 > _WIDEST_RANGE
    low, high = np.where(wide, np.clip(-1, low, high), low), np.where(wide, np.clip(1, low, high), high)
    return rng.uniform(low, high, (*leading, *box.shape)).astype(box.dtype)

"""What a user runs on a new wrapper."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces

from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays, EntitySpace, random_legal_actions, take
from entity_envs.spec import mask_key
from entity_envs.vector.wrapped import World

_STEPS_COMPARED = 10


def check(env: Any, steps: int = 200, seed: int = 0, *, seeded: bool = True) -> None:
    """Play random legal actions, and raise `EntityError` naming the key, feature or agent at fault.

    It checks keys, shapes, types, masks, finite features and rewards, agents out of play, the state,
    and (if `seeded`) that a seed fixes the episode.
    """
    world = World(env)
    spec = world.info.state_space.spec if world.info.state_space else None
    if spec and spec.team and spec.groups[spec.team].slots != len(world.info.agents):
        raise EntityError(
            f"The state's team group {spec.team!r} has {spec.groups[spec.team].slots} slots, "
            f"but there are {len(world.info.agents)} agents."
        )
    first = [deepcopy(obs) for step, obs in enumerate(_play(world, steps, seed)) if step < _STEPS_COMPARED]
    if not seeded:
        return
    for step, (before, obs) in enumerate(zip(first, _play(world, len(first) - 1, seed), strict=True)):
        for key in obs:
            shown = obs[mask_key(key)] != 0 if key in world.info.observation_space.spec.groups else ...
            if not np.array_equal(before[key][shown], obs[key][shown]):
                raise EntityError(
                    f"With the same seed and actions, {key!r} differs at step {step}: "
                    "reset(seed=...) must seed all of the environment's randomness."
                )


def _play(world: World, steps: int, seed: int) -> Iterator[Arrays]:
    """Check and yield the observations [agents, ...] of a random run."""
    rng = np.random.default_rng(seed)
    action_space = deepcopy(world.info.action_space)
    action_space.seed(seed)
    obs = world.reset(seed)
    _check_world(world, obs, "after reset")
    yield obs
    for step in range(1, steps + 1):
        if isinstance(action_space, spaces.Discrete):
            actions = random_legal_actions(obs["action_mask"], rng)
        else:
            actions = np.array([action_space.sample() for _ in world.info.agents])
        obs, rewards, terminated, truncated, _ = world.step(actions)
        for agent, reward in zip(world.info.agents, rewards, strict=True):
            if not isinstance(reward, np.number | np.bool_) or not np.isfinite(reward):
                raise EntityError(f"The reward of {agent} at step {step} is {reward}, not a finite number.")
        _check_world(world, obs, f"at step {step}")
        if terminated or truncated:
            obs = world.reset()
            _check_world(world, obs, f"after the reset at step {step}")
        yield obs


def _check_world(world: World, obs: Arrays, when: str) -> None:
    for index, agent in enumerate(world.info.agents):
        if problem := next(_problems(world.info.observation_space, take(obs, index), index), None):
            raise EntityError(f"In the observation of {agent} {when}: {problem}.")
    if world.info.state_space and (problem := next(_problems(world.info.state_space, world.state(), 0), None)):
        raise EntityError(f"In the state {when}: {problem}.")


def _problems(space: EntitySpace, arrays: Arrays, agent_index: int) -> Iterator[str]:
    blank = space.zeros()
    for key in sorted(blank.keys() ^ arrays.keys()):
        yield f"{key!r} is missing" if key in blank else f"{key!r} is not in the spec"
    for key, expected in blank.items():
        array = np.asarray(arrays[key])
        if array.shape != expected.shape or array.dtype != expected.dtype:
            yield f"{key!r} is {array.dtype} {array.shape}, not {expected.dtype} {expected.shape}"
        if expected.dtype == np.int8 and not np.isin(array, (0, 1)).all():
            yield f"{key!r} must hold only 0 and 1, but is {array.tolist()}"
    for column in np.flatnonzero(~np.isfinite(arrays["own"])).tolist():
        yield f"own feature {space.spec.own[column]!r} is {arrays['own'][column]}"
    for name, group in space.spec.groups.items():
        for row, column in np.argwhere(~np.isfinite(arrays[name]) & (arrays[mask_key(name)] != 0)[:, None]):
            yield f"feature {group.features[column]!r} of {name!r} row {row} is {arrays[name][row, column]}"
    if "agent_id" in arrays and arrays["agent_id"][0] != agent_index:
        yield f"'agent_id' is {arrays['agent_id'][0]}, not {agent_index}"
    if "action_mask" in arrays:
        n_legal = np.count_nonzero(arrays["action_mask"])
        if n_legal == 0:
            yield "'action_mask' allows no action"
        if "alive" in arrays and not arrays["alive"][0] and n_legal != 1:
            yield f"it is out of play, so 'action_mask' must allow exactly one action, not {n_legal}"

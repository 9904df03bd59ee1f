"""What a user runs on a new wrapper."""

import warnings
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from entity_envs.checks.trial import Trial
from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays
from entity_envs.spec import checked_count, mask_key
from entity_envs.vector.world import World, each_side

MAX_STEPS = 1_000_000

_STEPS_COMPARED = 10


def check(
    env: Any,
    steps: int = 200,
    seed: int = 0,
    *,
    seeded: bool = True,
    episodic: bool = True,
    strict: bool = True,
    teams: Sequence[str] | None = None,
) -> None:
    """Play random legal actions, and raise `EntityError` naming the key, feature or agent at fault.

    It checks keys, shapes, types, masks, finite features and rewards, actions, who is in play, resets and the state.
    What is only likely to be a mistake, such as a team whose rewards always cancel, a move that goes against
    its declared direction, a layout with swapped or shifted blocks or an undeclared category, gets a warning.

    :param seeded: also check that a seed fixes the episode
    :param episodic: also check that episodes end, playing on for up to 10 seconds if need be
    :param strict: if False, only warn of a broken rule that training can live with
    :param teams: each is checked against the others (default: the keys of a dict of specs, or else all agents as one)
    """
    checked_count("steps", steps, 0, MAX_STEPS)
    with closing(each_side(env, teams)) as sides:
        for _, world in sides:
            for doubt in _doubts_about(world, steps, seed, seeded, episodic, strict):
                warnings.warn(doubt, stacklevel=2)


def _doubts_about(world: World, steps: int, seed: int, seeded: bool, episodic: bool, strict: bool) -> list[str]:
    spec = world.info.state_space.spec if world.info.state_space else None
    if spec and spec.team and spec.groups[spec.team].slots != len(world.info.agents):
        raise EntityError(
            f"The state's team group {spec.team!r} has {spec.groups[spec.team].slots} slots, "
            f"but there are {len(world.info.agents)} agents."
        )
    trial = Trial(world, seed, strict=strict)
    first = [trial.outcome]
    for _ in range(steps):
        outcome = trial.step()
        if len(first) < _STEPS_COMPARED:
            first.append(outcome)
    if seeded:
        _compare(first, Trial(world, seed, strict=strict))
        trial.start_over()
    if episodic:
        trial.play_on()
    trial.judge()
    return list(trial.doubts.values())


def _compare(first: list[Arrays], again: Trial) -> None:
    space = again.world.info.observation_space
    for step, before in enumerate(first):
        now = again.step() if step else again.outcome
        for key in now:
            shown = now[mask_key(key)] != 0 if key in space.spec.sets else ...
            if not np.array_equal(before[key][shown], now[key][shown]):
                name = repr(key) if key in space.spaces else key
                raise EntityError(
                    f"With the same seed and actions, {name} differs at step {step}: reset(seed=...) must "
                    "seed all of the environment's randomness, and leave nothing of the last episode."
                )

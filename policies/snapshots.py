"""Everything on which the rest of a training run depends, as a tree of arrays, tensors and plain values.

A snapshot is taken when a rollout starts: the last update is done, and no rollout is under way.
"""

import random
from copy import deepcopy
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import DictReplayBuffer

from policies.team.base import TeamAlgorithm

Snapshot = dict[str, Any]

_PUBLIC_COUNTERS = ("num_timesteps", "exploration_rate")
_EPISODE_ARRAYS = ("_last_obs", "_last_original_obs", "_last_episode_starts")
_TRANSITION_ARRAYS = ("actions", "rewards", "dones", "timeouts")


def take_snapshot(model: BaseAlgorithm) -> Snapshot:
    """All but the policy's weights. It shares memory with the model, so save it before training goes on."""
    replay = getattr(model, "replay_buffer", None)
    if isinstance(replay, DictReplayBuffer):
        replay = {"pos": replay.pos, "full": replay.full, "arrays": _filled_arrays(replay)}
    elif replay is not None:
        replay = replay.snapshot()
    return {
        "optimizers": {name: state for name, state in model.get_parameters().items() if name != "policy"},
        "counters": {
            name: value
            for name, value in vars(model).items()
            if isinstance(value, int | float) and (name.startswith("_") or name in _PUBLIC_COUNTERS)
        },
        "replay": replay,
        "episodes": {name: getattr(model, name) for name in _EPISODE_ARRAYS},
        "team_episodes": model.episodes_snapshot() if isinstance(model, TeamAlgorithm) else None,
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
        "generator": _generator(model).bit_generator.state,
        "torch": th.get_rng_state(),
        "cuda": th.cuda.get_rng_state(model.device) if model.device.type == "cuda" else None,
    }


def restore_snapshot(model: Any, snapshot: Snapshot, *, mid_episode: bool) -> None:
    """Prepare a new model for `learn(..., reset_num_timesteps=False)`.

    :param mid_episode: whether the worlds have been put back too. If not, `learn` resets them.
    """
    model.set_parameters(deepcopy(snapshot["optimizers"]), exact_match=False)
    vars(model).update(snapshot["counters"])
    if isinstance(model, TeamAlgorithm):
        model.reserve_memory()
    replay = getattr(model, "replay_buffer", None)
    if isinstance(replay, DictReplayBuffer):
        replay.pos, replay.full = snapshot["replay"]["pos"], snapshot["replay"]["full"]
        for name, array in _filled_arrays(replay).items():
            array[:] = snapshot["replay"]["arrays"][name]
    elif replay is not None:
        replay.restore(snapshot["replay"])
    if mid_episode:
        vars(model).update(snapshot["episodes"])
        if isinstance(model, TeamAlgorithm):
            model.restore_episodes(snapshot["team_episodes"])
    random.setstate(snapshot["python"])
    np.random.set_state(snapshot["numpy"])
    _generator(model).bit_generator.state = snapshot["generator"]
    th.set_rng_state(snapshot["torch"])
    if model.device.type == "cuda" and snapshot["cuda"] is not None:
        th.cuda.set_rng_state(snapshot["cuda"], model.device)


def _generator(model: BaseAlgorithm) -> np.random.Generator:
    return model._rng if isinstance(model, TeamAlgorithm) else model.action_space.np_random


def _filled_arrays(replay: DictReplayBuffer) -> dict[str, np.ndarray]:
    arrays = {name: getattr(replay, name) for name in _TRANSITION_ARRAYS}
    arrays |= {f"obs/{key}": array for key, array in replay.observations.items()}
    arrays |= {f"next_obs/{key}": array for key, array in replay.next_observations.items()}
    return {name: array[: replay.size()] for name, array in arrays.items()}

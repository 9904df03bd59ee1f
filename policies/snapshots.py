"""Everything on which the rest of a training run depends, as a tree of arrays, tensors and plain values.

A snapshot is taken when a rollout starts or `learn` has returned: the last update is done, and no rollout is under way.
"""

import random
from copy import deepcopy
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.buffers import DictReplayBuffer

from entity_envs.vector.normalize import mark_as_normalized, normalization_in
from policies.migrations import upgraded_snapshot
from policies.team.common.algorithm import TeamAlgorithm
from policies.transfer import statistics_of

Snapshot = dict[str, Any]

_COUNTERS = ("num_timesteps", "_n_updates", "_episode_num", "_current_progress_remaining", "_absent_slots")
_COUNTERS_OF_DQN = ("_n_calls", "exploration_rate")
_EPISODE_ARRAYS = ("_last_obs", "_last_original_obs", "_last_episode_starts")
_TRANSITION_ARRAYS = ("actions", "rewards", "dones", "timeouts")


def take_snapshot(model: Any) -> Snapshot:
    """All but the policy's weights. It shares memory with the model, so save it before training goes on."""
    if isinstance(model, TeamAlgorithm):
        replays = [replay.snapshot() for each in model.learners if (replay := getattr(each, "replay", None))]
        learned: Snapshot = {"learners": [each.state_dict() for each in model.learners], "replay": replays or None}
    else:
        learned = _of_sb3(model)
    return learned | {
        "counters": {name: vars(model)[name] for name in (*_COUNTERS, *_COUNTERS_OF_DQN) if name in vars(model)},
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
        "torch": th.get_rng_state(),
        "cuda": th.cuda.get_rng_state(model.device) if model.device.type == "cuda" else None,
    }


def restore_snapshot(model: Any, snapshot: Snapshot, *, mid_episode: bool) -> None:
    """Prepare a new model for `learn(..., reset_num_timesteps=False)`. Its weights and statistics come first.

    :param snapshot: its "replay" may be None, and the model's then stays empty
    :param mid_episode: whether the worlds have been put back too. If not, `learn` resets them.
    """
    if isinstance(model, TeamAlgorithm):
        snapshot = upgraded_snapshot(snapshot, model, statistics_of(model))
        model.reserve_memory()
        for learner, state in zip(model.learners, snapshot["learners"], strict=True):
            learner.load_state_dict(state)
        for learner, replay in zip(model.learners, snapshot["replay"] or (), strict=False):
            learner.replay.restore(replay)
        if mid_episode:
            model.restore_episodes(snapshot["learners"][0]["episodes"])
    else:
        _restore_sb3(model, snapshot, mid_episode)
    vars(model).update(
        {name: value for name, value in snapshot["counters"].items() if name in _COUNTERS + _COUNTERS_OF_DQN}
    )
    random.setstate(snapshot["python"])
    np.random.set_state(snapshot["numpy"])
    th.set_rng_state(snapshot["torch"])
    if model.device.type == "cuda" and snapshot["cuda"] is not None:
        th.cuda.set_rng_state(snapshot["cuda"], model.device)


def _of_sb3(model: Any) -> Snapshot:
    """SB3's own learners have no `state_dict`."""
    replay = getattr(model, "replay_buffer", None)
    return {
        "optimizers": {name: state for name, state in model.get_parameters().items() if name != "policy"},
        "replay": replay and {"pos": replay.pos, "full": replay.full, "arrays": _filled_arrays(replay)},
        "episodes": {name: getattr(model, name) for name in _EPISODE_ARRAYS},
        "generator": model.action_space.np_random.bit_generator.state,
    }


def _restore_sb3(model: Any, snapshot: Snapshot, mid_episode: bool) -> None:
    model.set_parameters(deepcopy(snapshot["optimizers"]), exact_match=False)
    if (saved := snapshot["replay"]) is not None:
        model.replay_buffer.pos, model.replay_buffer.full = saved["pos"], saved["full"]
        for name, array in _filled_arrays(model.replay_buffer).items():
            array[:] = saved["arrays"][name]
    if mid_episode:
        vars(model).update({name: snapshot["episodes"][name] for name in _EPISODE_ARRAYS})
        if normalization := normalization_in(model.observation_space):
            model._last_obs["own"] = mark_as_normalized(model._last_obs["own"], normalization)
    model.action_space.np_random.bit_generator.state = snapshot["generator"]


def _filled_arrays(replay: DictReplayBuffer) -> dict[str, np.ndarray]:
    arrays = {name: getattr(replay, name) for name in _TRANSITION_ARRAYS}
    arrays |= {f"obs/{key}": array for key, array in replay.observations.items()}
    arrays |= {f"next_obs/{key}": array for key, array in replay.next_observations.items()}
    return {name: array[: replay.size()] for name, array in arrays.items()}

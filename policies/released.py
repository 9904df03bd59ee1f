"""What earlier releases saved, in today's form."""

import sys
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch as th

from entity_envs.spaces import Arrays

MOVED_MODULES = {
    "policies.team.base": "policies.team.common.algorithm",
    "policies.team.policy": "policies.team.common.policy",
    "policies.team.ppo_policy": "policies.team.ppo.policy",
    "policies.team.q_policy": "policies.team.q_learning.policy",
    "policies.team.mixers": "policies.team.q_learning.mixers",
    "policies.team.casec": "policies.team.dcg.casec",
}
"""SB3's zips are pickles, which name a class by the module that it was in."""

_MOVED_METHODS = (
    *("_start_episodes", "_step_worlds", "_explore", "_update", "_fit", "_descend", "_descend_on", "_losses"),
    *("_td_loss", "_td_errors", "_count_toward_target_update", "_values", "_estimate_returns"),
)
_COUNTERS = ("n_updates", "episodes_learned", "episodes_since_predictors")


def keep_moved_modules_importable() -> None:
    sys.modules.update({old: sys.modules[new] for old, new in MOVED_MODULES.items()})


def warn_of_moved_methods(model: Any) -> None:
    if overridden := [name for name in _MOVED_METHODS if callable(getattr(type(model), name, None))]:
        warnings.warn(
            f"Training doesn't call {type(model).__name__}'s {', '.join(overridden)}. Acting and updating belong to "
            f"{model.learner_class.__name__}: extend that class, and make yours the learner_class.",
            stacklevel=3,
        )


def upgraded_weights(weights: Mapping[str, th.Tensor]) -> dict[str, th.Tensor]:
    upgraded = dict(weights)
    if (moments := upgraded.pop("value_normalizer.moments", None)) is not None:
        weight, mean, mean_square = moments[0], *moments[1:].double() / moments[0]
        upgraded["value_normalizer.statistics"] = th.stack([weight, mean, mean_square - mean**2]).float()
    return upgraded


def saved_learner_state(attributes: dict[str, Any]) -> dict[str, Any]:
    """Take a learner's state out of the attributes that a zip held. Its counters were once among them."""
    counters = {name: attributes[f"_{name}"] for name in _COUNTERS if f"_{name}" in attributes}
    return counters | attributes.pop("learner_state", {})


def upgraded_snapshot(snapshot: dict[str, Any], model: Any, statistics: Arrays) -> dict[str, Any]:
    """A team learner's, of run format 1, or from before there were mixtures."""
    if "learners" in snapshot:
        return snapshot
    if "learner" in snapshot:
        return snapshot | {"learners": [snapshot["learner"]], "replay": snapshot["replay"] and [snapshot["replay"]]}
    held, replay = snapshot["team_episodes"], snapshot["replay"]
    memories = held["hidden"] if isinstance(held["hidden"], list) else [held["hidden"], None]
    memory, critic_memory = (each if each is not None and each.numel() else None for each in memories)
    episodes = {"memory": memory, "critic_memory": critic_memory}
    if replay is not None:
        staged = held["staged"] | {"arrays": _unnormalized(held["staged"]["arrays"], model, statistics)}
        episodes |= {"staged": staged, "waiting": held["waiting"]}
        replay = replay | {"rows": _unnormalized(replay["rows"], model, statistics)}
    learner = {"optimizer": snapshot["optimizers"]["policy.optimizer"], "generator": snapshot["generator"]}
    learner |= saved_learner_state(snapshot["counters"]) | {"episodes": episodes}
    return snapshot | {"learners": [learner], "replay": replay and [replay]}


def _unnormalized(rows: Arrays, model: Any, statistics: Arrays) -> Arrays:
    """Replay held normalised values. The statistics of their own time are lost, so the latest stand in."""
    wrapper, raw = model.get_vec_normalize_env(), {}
    scaled = model.policy.normalizer or (wrapper and wrapper.norm_obs)
    for key, array in rows.items():
        if key.startswith("state/") and not model.learner.read.reads_state:
            continue  # Observations that stood in for a state are now joined as they are read.
        raw[key], name = array, key.removeprefix("obs/")
        if scaled and f"{name}.mean" in statistics:
            raw[key] = (array * np.sqrt(statistics[f"{name}.var"]) + statistics[f"{name}.mean"]).astype(array.dtype)
    if wrapper:
        raw["reward"] = wrapper.unnormalize_reward(raw["reward"]).astype(np.float32)
    return raw

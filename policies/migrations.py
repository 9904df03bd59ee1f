"""What earlier releases saved, in today's form.

Format 1 is that of release 714f8bf, and format 2 that of ff4d6c3. Their zips say neither, and both count as 2.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch as th

from entity_envs.spaces import Arrays
from entity_envs.spec import FORMAT as FORMAT

MOVED_MODULES = {
    "policies.team.base": "policies.team.common.algorithm",
    "policies.team.policy": "policies.team.common.policy",
    "policies.team.ppo_policy": "policies.team.ppo.policy",
    "policies.team.q_policy": "policies.team.q_learning.policy",
    "policies.team.mixers": "policies.team.q_learning.mixers",
    "policies.team.casec": "policies.team.dcg.casec",
}
"""SB3's zips are pickles, which name a class by the module that it was in."""

_COUNTERS = ("n_updates", "episodes_learned", "episodes_since_predictors")

# A change of a default adds the old value here, under the last format that had it.
_POLICY_DEFAULTS = {
    2: {
        "network": "hpn",
        "normalize_obs": False,
        "scale_actions": False,
        "scale_rewards": False,
        "deep_set": False,
        "layer_norm": False,
    }
}
_LEARNER_DEFAULTS = {2: {"anneal": False}}
_LEARNERS_OPTIONS = {2: {"in_order": False, "residual": False}}
_NETWORK_DEFAULTS: dict[int, dict[str, dict[str, Any]]] = {
    2: {
        **{name: {"row_bias": False} for name in ("dpn", "mlp", "big", "sorted", "asn")},
        "hpn": {"row_bias": False, "squash_rows": False, "initial_gain": 1.0, "relations": False},
        "geo": {"rotation": True, "mirror": True},
    }
}


def earlier_policy_defaults(written_as: int) -> dict[str, Any]:
    """Those that a file of this format was written with, where today's differ."""
    return _since(written_as, _POLICY_DEFAULTS)


def earlier_learners_options(written_as: int) -> dict[str, Any]:
    return _since(written_as, _LEARNERS_OPTIONS)


def earlier_network_defaults(written_as: int, network: str) -> dict[str, Any]:
    input_layer = network.partition("+")[0]
    return _since(written_as, {last: by_name.get(input_layer, {}) for last, by_name in _NETWORK_DEFAULTS.items()})


def _since(written_as: int, by_last_format: Mapping[int, Mapping[str, Any]]) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    for last in sorted(by_last_format, reverse=True):
        if last >= written_as:
            defaults |= by_last_format[last]
    return defaults


def upgraded_attributes(saved: dict[str, Any]) -> dict[str, Any]:
    """A zip's."""
    space = saved.get("observation_space")
    spec = getattr(space, "spec", None)
    if spec and spec.format == 2 and "parts" in vars(spec):  # ff4d6c3, whose zips hold the statistics if there are any.
        vars(space)["under_entity_normalize"] = True
    if "state_spec" not in saved:
        return saved
    # A team learner saves all its settings, so one that is missing is newer than the zip.
    return _since(1, _LEARNER_DEFAULTS) | saved


def upgraded_weights(weights: Mapping[str, th.Tensor]) -> dict[str, th.Tensor]:
    upgraded = dict(weights)
    if (moments := upgraded.pop("value_normalizer.moments", None)) is not None:
        weight, mean, mean_square = moments[0], *moments[1:].double() / moments[0]
        upgraded["value_normalizer.statistics"] = th.stack([weight, mean, mean_square - mean**2]).float()
    for name in ("normalizer", "state_normalizer"):
        if f"{name}.keeps_geometry" in upgraded:
            upgraded.setdefault(f"{name}.limits", th.tensor([10.0, 1e-8]))
    return upgraded


def with_groups_of(optimizer: th.optim.Optimizer, state: dict[str, Any]) -> dict[str, Any]:
    """An optimiser's state. The team PPO's had one group of weights, where its critic now has one of its own."""
    if len(state["param_groups"]) > 1:
        return state
    [saved] = state["param_groups"]
    n_first = len(optimizer.param_groups[0]["params"])
    groups = [saved | {"params": saved["params"][:n_first]}, saved | {"params": saved["params"][n_first:]}]
    return state | {"param_groups": groups}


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
    for key, array in rows.items():
        if key.startswith("state/") and not model.learner.read.reads_state:
            continue  # Observations that stood in for a state are now joined as they are read.
        raw[key], name = array, key.removeprefix("obs/")
        if model.policy.normalizer and f"{name}.mean" in statistics:
            raw[key] = (array * np.sqrt(statistics[f"{name}.var"]) + statistics[f"{name}.mean"]).astype(array.dtype)
    if wrapper:
        raw["reward"] = wrapper.unnormalize_reward(raw["reward"]).astype(np.float32)
    return raw

"""Opening a model saved by `model.save`, at any number of entities."""

import warnings
from pathlib import Path
from typing import Any

import torch as th
from sb3_contrib import QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from entity_envs.errors import EntityError
from entity_envs.spaces import spec_of
from policies.sb3.dqn import MaskedDQN
from policies.seeding import keeping_seed_of
from policies.transfer import check_same_features, put_weights

# Those whose policies extend another's come first.
_SB3_ALGORITHMS = (MaskedDQN, MaskablePPO, RecurrentPPO, QRDQN, TQC, CrossQ, SAC, TD3, DQN)


def load(path: str | Path, env: Any = None, device: th.device | str = "auto", **kwargs: Any) -> Any:
    """Load a model of whichever algorithm saved it. The file is a pickle: open only those you trust.

    :param env: may have other numbers of entities and agents than the model was trained with, if the
        network is size-free. Its features and action groups must have the same names. At another size
        the optimiser starts afresh.
    :param kwargs: `custom_objects`, and settings to change, as in SB3's `load`. Unless they give a `seed`,
        the worlds keep their own.
    """
    path = _zip_named(path)
    data, parameters = _read(path, device, kwargs.get("custom_objects"))
    algorithm = _algorithm_of(data)
    if env is None:
        return algorithm.load(path, None, device, **kwargs)
    env = _normalized_as_in_training(algorithm._wrap_env(env, data["verbose"]), data)
    with keeping_seed_of(env, kwargs):
        if _has_the_saved_size(env, data):
            model = algorithm.load(path, env, device, **kwargs)
            model.observation_space = env.observation_space  # It leads to the normaliser that is in use now.
            return model
        changes = {
            name: kwargs[name] for name in kwargs.keys() - {"custom_objects", "force_reset", "print_system_info"}
        }
        return _resized(algorithm, data | changes, parameters["policy"], env, device)


def _zip_named(path: Any) -> Any:
    """SB3 lets the suffix be left out, but then stumbles on a folder of that name."""
    if not (isinstance(path, str | Path) and Path(path).is_dir()):
        return path
    if not Path(f"{path}.zip").is_file():
        raise EntityError(f"{path} is a folder, not a saved model's zip. To open a run: entity_marl.Run(path)")
    return f"{path}.zip"


def _read(path: Any, device: th.device | str, custom_objects: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        data, parameters, _ = load_from_zip_file(path, custom_objects=custom_objects, device=device)
    except ValueError as error:
        raise EntityError(f"{path} can't be read as a saved model: {error}") from error
    if not data or "policy_class" not in data:
        raise EntityError(f"{path} holds no Stable-Baselines3 model.")
    return data, parameters


def _normalized_as_in_training(env: VecEnv, data: dict[str, Any]) -> VecEnv:
    """Without the normaliser that it trained under, a model plays worse and nothing fails."""
    if unwrap_vec_normalize(env):
        return env
    if normalization := getattr(data["observation_space"], "normalization", None):
        warnings.warn(
            "This model trained under EntityNormalize, so predict takes normalised observations. "
            "model.get_env() has these worlds under that normaliser, and policies.evaluate adds it by itself.",
            stacklevel=3,
        )
        return normalization.onto(env)
    # Older zips hold only this trace of one. SB3's off-policy learners leave it without one, too.
    if data.get("_last_original_obs") is not None and "replay_buffer_class" not in data:
        warnings.warn(
            "This model trained under a normaliser, which these worlds are missing. "
            "If it scaled observations, wrap them: entity_envs.EntityNormalize.load(path, worlds).",
            stacklevel=3,
        )
    return env


def _has_the_saved_size(env: Any, data: dict[str, Any]) -> bool:
    if (env.observation_space, env.action_space) != (data["observation_space"], data["action_space"]):
        return False
    # The spaces of teams of one and two are alike, and the state is no part of them.
    saved, present = (getattr(space, "spec", None) for space in (data["observation_space"], env.observation_space))
    state = getattr(getattr(env.unwrapped, "state_space", None), "spec", None)
    same_state = state is None or data.get("state_spec") in (None, state)
    return same_state and (saved is None or present is None or saved.n_agents == present.n_agents)


def _resized(algorithm: Any, data: dict[str, Any], weights: Any, env: Any, device: th.device | str) -> Any:
    policy_kwargs = dict(data["policy_kwargs"])
    extractor_kwargs = dict(policy_kwargs.get("features_extractor_kwargs") or {})
    given = policy_kwargs.pop("spec", None) or extractor_kwargs.pop("spec", None)
    if "features_extractor_kwargs" in policy_kwargs:
        policy_kwargs["features_extractor_kwargs"] = extractor_kwargs
    saved_space = data["observation_space"]
    saved_spec = getattr(saved_space, "spec", given) or spec_of(saved_space)
    check_same_features(saved_spec, spec_of(env))
    model = algorithm(policy=data["policy_class"], env=env, device=device, _init_setup_model=False)
    resized = {name: getattr(model, name) for name in ("observation_space", "action_space", "n_envs")}
    vars(model).update({**data, **resized, "policy_kwargs": policy_kwargs, "_last_obs": None})
    model._setup_model()
    carried = put_weights(model, weights, saved_spec)
    carried.require_whole_actor()
    if carried.fresh:
        warnings.warn(f"These parts depend on the size and start afresh: {', '.join(carried.fresh)}.", stacklevel=3)
    return model


def _algorithm_of(data: dict[str, Any]) -> Any:
    """Team learners record their class. SB3's don't, but the policy and the settings give it away."""
    if "algorithm_class" in data:
        return data["algorithm_class"]
    policy = data["policy_class"]
    for algorithm in _SB3_ALGORITHMS:
        if issubclass(policy, tuple(algorithm.policy_aliases.values())):
            return DDPG if (data.get("policy_delay"), data.get("target_noise_clip")) == (1, 0) else algorithm
    if "n_steps" not in data:
        raise EntityError(f"The model's policy is a {policy.__name__}: open it with its own algorithm's load.")
    return TRPO if "cg_max_steps" in data else PPO if "clip_range" in data else A2C

"""Opening a model saved by `model.save`, at any number of entities."""

import warnings
from pathlib import Path
from typing import Any

import torch as th
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.save_util import load_from_zip_file

from entity_envs.errors import EntityError
from entity_envs.spaces import spec_of
from policies.sb3.dqn import EntityDQNPolicy, MaskedDQN
from policies.transfer import carry_over, check_same_features, refuse_if_actor_left


def load(path: str | Path, env: Any = None, device: th.device | str = "auto", **kwargs: Any) -> Any:
    """Load a model of whichever algorithm saved it. The file is a pickle: open only those you trust.

    :param env: may have other numbers of entities and agents than the model was trained with, if the
        network is size-free. Its features and action groups must have the same names. At another size
        the optimiser starts afresh.
    :param kwargs: settings to change, as in SB3's `load`
    """
    data, parameters, _ = load_from_zip_file(path, device=device)
    if not data:
        raise EntityError(f"{path} holds no Stable-Baselines3 model.")
    algorithm = _algorithm_of(data)
    if env is not None:
        env = algorithm._wrap_env(env, data["verbose"])
    if env is None or (env.observation_space, env.action_space) == (
        data["observation_space"],
        data["action_space"],
    ):
        return algorithm.load(path, env, device, **kwargs)

    policy_kwargs = dict(data["policy_kwargs"])
    check_same_features(policy_kwargs.pop("spec", None) or spec_of(data["observation_space"]), spec_of(env))
    model = algorithm(policy=data["policy_class"], env=env, device=device, _init_setup_model=False)  # type: ignore[call-arg]
    resized = {name: getattr(model, name) for name in ("observation_space", "action_space", "n_envs")}
    vars(model).update({**data, **resized, "policy_kwargs": policy_kwargs, "_last_obs": None, **kwargs})
    model._setup_model()
    left = carry_over(parameters["policy"], model.policy, resized=True)  # type: ignore[arg-type]
    refuse_if_actor_left(left)
    if left:
        warnings.warn(f"These parts depend on the size and start afresh: {', '.join(left)}.", stacklevel=2)
    return model


def _algorithm_of(data: dict[str, Any]) -> type[BaseAlgorithm]:
    """Team learners record their class. SB3's don't, but the policy and the settings give it away."""
    if "algorithm_class" in data:
        return data["algorithm_class"]
    policy = data["policy_class"]
    if issubclass(policy, EntityDQNPolicy):
        return MaskedDQN
    if issubclass(policy, MaskableActorCriticPolicy):
        return MaskablePPO
    if issubclass(policy, ActorCriticPolicy):
        return PPO if "clip_range" in data else A2C
    raise EntityError(f"The model's policy is a {policy.__name__}: open it with its own algorithm's load.")

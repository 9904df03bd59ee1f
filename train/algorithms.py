"""The learners that `--algo` names, and the settings tuned for them."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.base_class import BaseAlgorithm

import policies

# Set by the run itself, or not a plain value.
_NOT_SETTINGS = {
    *("policy", "env", "policy_kwargs", "seed", "device", "verbose", "tensorboard_log", "_init_setup_model"),
    *("rollout_buffer_class", "rollout_buffer_kwargs", "replay_buffer_class", "replay_buffer_kwargs"),
    *("use_sde", "sde_sample_freq", "stats_window_size", "optimize_memory_usage"),
}


@dataclass(frozen=True)
class Algorithm:
    """A learner, with `defaults` for the keys of a config, and `tuned` ones for families of environments."""

    learner: type[BaseAlgorithm]
    policy: Any
    summary: str
    defaults: Mapping[str, Any]
    tuned: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def settings(self) -> dict[str, inspect.Parameter]:
        """What `--algo-arg` may set: the learner's own arguments, with their types and defaults."""
        parameters = inspect.signature(self.learner).parameters
        return {name: parameter for name, parameter in parameters.items() if name not in _NOT_SETTINGS}


_ON_POLICY = {"steps": 100_000, "worlds": 16, "normalize_obs": True, "normalize_reward": True, "anneal": True}
_OFF_POLICY = {
    "steps": 100_000,
    "worlds": 8,
    "normalize_obs": False,
    "normalize_reward": False,
    "anneal": False,
}
_PPO = _ON_POLICY | {
    "algo_arg": {"learning_rate": 1e-3, "n_steps": 64, "batch_size": 256, "n_epochs": 4, "ent_coef": 0.01}
}
_PPO_TUNED = {
    "mpe": {
        "steps": 80_000,
        "algo_arg": {
            "learning_rate": 2e-3,
            "n_steps": 25,
            "batch_size": 400,
            "n_epochs": 6,
            "gamma": 0.9,
            "gae_lambda": 0.8,
        },
    },
}

ALGORITHMS = {
    "ppo": Algorithm(
        PPO, policies.EntityPolicy, "SB3's PPO, one policy shared by the team", _PPO, _PPO_TUNED
    ),
    "maskable-ppo": Algorithm(
        MaskablePPO, policies.MaskableEntityPolicy, "sb3-contrib's MaskablePPO", _PPO, _PPO_TUNED
    ),
    "a2c": Algorithm(A2C, policies.EntityPolicy, "SB3's A2C", _ON_POLICY),
    "dqn": Algorithm(
        policies.MaskedDQN,
        "EntityPolicy",
        "SB3's DQN, with action masks",
        _OFF_POLICY
        | {
            "algo_arg": {
                "learning_rate": 5e-4,
                "buffer_size": 200_000,
                "batch_size": 256,
                "train_freq": 1,
                "exploration_fraction": 0.3,
            }
        },
    ),
}

"""Sizes that are refused before they are made. The system would kill the process, or it would never finish."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from stable_baselines3.common.vec_env import VecEnv
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from entity_envs import EntityError
from entity_envs.vector.vec_env import entity_vec_env
from entity_marl.settings.algorithms import find_algorithm
from entity_marl.settings.config import TrainConfig
from policies.memory import refuse_if_too_large

MAX_WEIGHTS = 100_000_000
"""In one layer."""
MAX_REPEATS = 10_000
_REPEATS = {
    *("n_layers", "blocks", "rounds", "link_rounds", "max_sum_rounds"),
    *("n_epochs", "predictor_epochs", "gradient_steps", "permuted_copies"),
}


@contextmanager
def within_limits(config: TrainConfig) -> Iterator[None]:
    """For making a model. A layer is checked before it is initialised, which is when it takes its memory."""
    for options in (config.net_arg, config.policy_arg, config.algo_arg):
        _check_repeats(options)
    with register_module_parameter_registration_hook(_check_layer):
        yield


def refuse_if_training_is_too_large(config: TrainConfig, envs: VecEnv) -> None:
    """The observations that the learner holds at once must fit in memory. A team learner's replay checks itself.

    :param envs: any number of the run's worlds. A mixture counts as its smallest variant.
    """
    assert config.worlds
    algorithm = find_algorithm(config.algo)
    sizes = algorithm.sizes(config.algo_arg)
    parts = entity_vec_env(envs).parts
    n_agents = min(part.n_agents for part in parts)
    observation = min(_bytes_in(part.observation_space) for part in parts)
    of_a_world = n_agents * observation

    n_steps = 1 if "buffer_size" in sizes else sizes.get("n_steps", 1)
    refuse_if_too_large("A rollout", n_steps * config.worlds * of_a_world, "Lower --worlds or n_steps.")
    if "buffer_size" not in sizes:
        return
    sample = of_a_world if algorithm.for_teams else observation
    refuse_if_too_large("A batch", sizes.get("batch_size", 1) * sample, "Lower batch_size.")
    if not algorithm.for_teams:
        # SB3 keeps each observation twice, and takes the memory as the buffer fills.
        filled = min(sizes["buffer_size"], (config.steps or 0) * n_agents)
        refuse_if_too_large("The replay buffer", 2 * filled * observation, "Lower buffer_size.")


def _check_repeats(options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if isinstance(value, Mapping):
            _check_repeats(value)
        elif name in _REPEATS and isinstance(value, int | float) and value > MAX_REPEATS:
            raise EntityError(f"{name} is {value:,}, and the limit is {MAX_REPEATS:,}.")


def _check_layer(module: nn.Module, name: str, weight: nn.Parameter) -> None:
    if not nn.parameter.is_lazy(weight) and weight.numel() > MAX_WEIGHTS:
        raise EntityError(
            f"A layer of the network has {weight.numel():,} weights, and the limit is {MAX_WEIGHTS:,}. "
            "Lower hidden_size, or another of the network's sizes."
        )


def _bytes_in(space: Any) -> int:
    return sum(math.prod(box.shape) * box.dtype.itemsize for box in space.values())

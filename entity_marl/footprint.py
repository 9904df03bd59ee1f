"""The memory that a run will need. Every figure is a lower bound, so that no run that fits is refused."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecEnv
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from entity_envs.spaces import EntitySpace
from entity_envs.vector.vec_env import entity_vec_env
from entity_marl.allocation import explaining_allocators
from entity_marl.settings.algorithms import find_algorithm
from entity_marl.settings.config import TrainConfig
from policies.memory import refuse_if_too_large
from policies.networks.network import EntityNetwork

_SMALLER_NETWORK = "Lower hidden_size, or another of the network's sizes."
_NEGLIGIBLE = 10**7  # bytes


class Need(NamedTuple):
    n_bytes: int
    purpose: str
    advice: str


def refuse_if_training_is_too_large(
    config: TrainConfig, envs: VecEnv, device: th.device, policy: nn.Module | None = None
) -> None:
    """Call it before the learner is made, and again with its policy. A GPU's own memory isn't estimated."""
    # SB3's learners reserve their buffer as they are made, and it must not count twice.
    needs = list(_storage(config, envs, device)) if policy is None or _is_team_learner(config) else []
    if policy is not None and device.type == "cpu":
        needs += _updates(config, _smallest_team(envs), policy)
    if needs:
        largest, total = max(needs), sum(need.n_bytes for need in needs)
        refuse_if_too_large("This run", total, f"The largest part is for {largest.purpose}. {largest.advice}")


@contextmanager
def watching_weights(config: TrainConfig) -> Iterator[None]:
    """Refuse a layer that is too large before it is initialised, which is when the system would kill the process."""

    def check(module: nn.Module, name: str, weight: nn.Parameter) -> None:
        if not nn.parameter.is_lazy(weight) and weight.nbytes > _NEGLIGIBLE:
            refuse_if_too_large("A layer of the network", weight.nbytes, _SMALLER_NETWORK)

    stored = "buffer_size" if "buffer_size" in config.algo_arg else "n_steps or --worlds"
    with (
        register_module_parameter_registration_hook(check),
        explaining_allocators(f"Lower the network's hidden_size or its other sizes, or {stored}."),
    ):
        yield


def _storage(config: TrainConfig, envs: VecEnv, device: th.device) -> Iterator[Need]:
    """A team learner's replay checks its own size."""
    assert config.worlds and config.steps
    arguments, n_agents = _sizes(config), _smallest_team(envs)
    slots = config.worlds * n_agents
    observation = min(_bytes_of(part.observation_space) for part in entity_vec_env(envs).parts)
    team = _is_team_learner(config)
    yield Need(2 * slots * observation, "the worlds' observations", "Lower --worlds.")
    if "buffer_size" not in arguments:
        if "n_steps" in arguments and (not team or device.type == "cpu"):
            copies = 2 if team else 1  # A team learner joins the steps of a rollout once it has them all.
            yield Need(copies * arguments["n_steps"] * slots * observation, "a rollout", "Lower --worlds or n_steps.")
    elif not team:
        filled = min(arguments["buffer_size"], config.steps * n_agents)
        yield Need(2 * filled * observation, "replay", "Lower buffer_size.")


def _updates(config: TrainConfig, n_agents: int, policy: nn.Module) -> Iterator[Need]:
    if not _sizes(config):
        return
    weights = sum(weight.nbytes for name, weight in policy.named_parameters() if "_target." not in name)
    moments = 1 if config.algo_arg.get("use_rms_prop") else 2
    yield Need((1 + moments) * weights, "the gradients and the optimiser", _SMALLER_NETWORK)
    samples, advice = _minibatch(config, n_agents)
    used = (module for name, module in policy.named_modules() if "_target" not in name and ".roles." not in name)
    networks = [module for module in used if isinstance(module, EntityNetwork)]
    if "buffer_size" in config.algo_arg:
        networks = networks[:1]  # A critic may have a backward pass of its own.
    kept = sum(_kept_for_backward(network, 2) - _kept_for_backward(network, 1) for network in networks)
    yield Need(samples * kept, "a minibatch", advice)


def _minibatch(config: TrainConfig, n_agents: int) -> tuple[int, str]:
    """The observations in a gradient step, and how to have fewer."""
    assert config.worlds
    arguments = _sizes(config)
    if "buffer_size" in arguments:  # A team learner draws steps or episodes of a world.
        return arguments.get("batch_size", 1) * (n_agents if _is_team_learner(config) else 1), "Lower batch_size."
    rollout = arguments.get("n_steps", 0) * config.worlds * n_agents
    if arguments.get("batch_size"):
        return min(arguments["batch_size"], rollout), "Lower batch_size."
    if arguments.get("n_minibatches"):
        return rollout // arguments["n_minibatches"], "Raise n_minibatches, or lower --worlds."
    return rollout, "Lower --worlds or n_steps."


def _kept_for_backward(network: EntityNetwork, samples: int) -> int:
    """Bytes, measured on a forward pass that leaves no trace on the network or the random numbers."""
    storages: dict[int, Any] = {}

    def note(tensor: th.Tensor) -> None:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    blank = EntitySpace(network.spec, discrete=True).zeros(1, samples)
    obs = {key: th.as_tensor(array + (array.dtype == np.int8)) for key, array in blank.items()}  # All rows are seen.
    training = network.training
    with th.random.fork_rng([]), th.autograd.graph.saved_tensors_hooks(note, lambda _: th.empty(0)):
        network.eval()(obs)
    network.train(training)
    return sum(storage.nbytes() for storage in storages.values())


def _smallest_team(envs: VecEnv) -> int:
    return min(part.n_agents for part in entity_vec_env(envs).parts)


def _is_team_learner(config: TrainConfig) -> bool:
    return find_algorithm(config.algo).for_teams


def _sizes(config: TrainConfig) -> dict[str, Any]:
    return find_algorithm(config.algo).sizes(config.algo_arg)


def _bytes_of(space: Any) -> int:
    return sum(math.prod(box.shape) * box.dtype.itemsize for box in space.values())

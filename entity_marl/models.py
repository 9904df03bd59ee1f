"""From a config to the environments and the model that it describes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import LinearSchedule, get_device
from stable_baselines3.common.vec_env import VecEnv

from entity_envs import EntityError, EntityNormalize, make_vec
from entity_envs.errors import match_name
from entity_envs.registry import canonical_id
from entity_marl.allocation import explaining_allocators
from entity_marl.footprint import refuse_if_training_is_too_large, watching_weights
from entity_marl.settings.algorithms import ALGORITHMS
from entity_marl.settings.config import TrainConfig, merged
from entity_marl.settings.values import typed_options
from policies.networks.registry import network_name, network_options, shared_options

_FRACTIONS = ("gamma", "gae_lambda", "td_lambda", "tau", "exploration_initial_eps", "exploration_final_eps")
_MAY_BE_ZERO = {
    *_FRACTIONS,
    *("ent_coef", "vf_coef", "learning_starts", "permuted_copies", "priority_exponent"),
    *("score_penalty", "sparsity_penalty", "head_penalty", "diversity_weight"),
}


def resolve(config: TrainConfig, *, recorded: bool = False) -> TrainConfig:
    """Check every name and setting, and fill in all that were left out.

    :param recorded: it is a run's own. An option that it lacks is newer than the run, so no tuned value applies.
    """
    if not config.env:
        raise EntityError("Name an environment, as in: entity-marl train mpe/simple_spread")
    config = replace(
        config,
        env=canonical_id(config.env),
        algo=match_name("learner", config.algo, ALGORITHMS),
        net=network_name(config.net),
    )
    algorithm = ALGORITHMS[config.algo]
    tuned = algorithm.tuned.get(config.env.partition("/")[0], {})
    preset = (
        algorithm.presets[match_name(f"preset of {config.algo}:", config.preset, algorithm.presets)]
        if config.preset
        else {}
    )
    network = {"net_arg": getattr(algorithm.learner, "network_defaults", {})}
    defaults = merged({"workers": 0}, network, algorithm.defaults, tuned, preset)
    settings = config.to_dict() if recorded else merged(defaults, config.to_dict())
    settings["policy_arg"] = typed_options(
        f"policy argument of {config.algo}:", settings["policy_arg"], algorithm.policy_settings()
    )
    settings["algo_arg"] = typed_options(f"argument of {config.algo}:", settings["algo_arg"], algorithm.settings())
    _check_ranges(settings["algo_arg"])
    recurrent = bool(settings["net_arg"].get("recurrent"))
    if recurrent and not algorithm.recurrent:
        able = ", ".join(name for name, other in ALGORITHMS.items() if other.recurrent)
        raise EntityError(f"{config.algo} can't train a recurrent network. These can: {able}.")
    options = network_options(config.net, recurrent)
    # A tuned option that this network lacks is dropped, but one that the user gave is an error.
    settings["net_arg"] = shared_options(config.net, settings["net_arg"]) | config.net_arg
    settings["net_arg"] = typed_options(f"option of network {config.net}:", settings["net_arg"], options)
    return TrainConfig.from_dict(settings)


def make_worlds(config: TrainConfig) -> VecEnv:
    """They give raw observations and rewards."""
    assert config.worlds is not None, "the config must be resolved"
    with explaining_allocators("Lower --worlds, or the environment's size."):
        return make_vec(
            config.env, config.worlds, config.seed, config.env_arg, config.workers or 0, config.worker_timeout
        )


def make_envs(config: TrainConfig, *, training: bool = True) -> EntityNormalize:
    return EntityNormalize(
        make_worlds(config),
        training=training,
        norm_obs=bool(config.normalize_obs),
        norm_reward=bool(config.normalize_reward),
        gamma=config.algo_arg["gamma"],
    )


def make_model(config: TrainConfig, envs: EntityNormalize) -> Any:
    """For worlds that are made for training, it is refused if training can't fit in memory."""
    th.set_num_threads(config.threads)
    if isinstance(envs.action_space, spaces.Box) and not ALGORITHMS[config.algo].box_actions:
        able = ", ".join(name for name, other in ALGORITHMS.items() if other.box_actions)
        raise EntityError(f"{config.algo} needs Discrete actions. These take a Box: {able}.")
    algorithm, arguments = ALGORITHMS[config.algo], dict(config.algo_arg)
    if isinstance(arguments.get("train_freq"), list | tuple):
        arguments["train_freq"] = _checked_frequency(arguments["train_freq"], (config.worlds or 1) * envs.n_agents)
    arguments["learning_rate"] = _scheduled(arguments["learning_rate"], config)
    arguments["policy_kwargs"] = {"network": config.net, "network_kwargs": config.net_arg, **config.policy_arg}
    device = find_device(config.device)
    if envs.training:
        refuse_if_training_is_too_large(config, envs, device)
    try:
        with watching_weights(config):
            model = algorithm.learner(algorithm.policy, envs, seed=config.seed, device=device, **arguments)
    except AssertionError as error:  # SB3 checks its arguments with assert.
        raise EntityError(f"{config.algo} refuses these settings: {error}") from error
    if envs.training:
        refuse_if_training_is_too_large(config, envs, device, model.policy)
    return model


def find_device(name: str) -> th.device:
    try:
        # SB3 would fall back to the CPU without a word.
        return get_device(name) if name == "auto" else th.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise EntityError(f"The device {name!r} can't be used: {str(error).splitlines()[0]}") from error


def _scheduled(rate: float, config: TrainConfig) -> float | Schedule:
    """SB3 calls a schedule with the share of the run that remains after collecting: at the last update, none.

    So the rate falls no further than to its mean over the last round of collecting.
    """
    assert config.steps
    least = min(_steps_per_round(config) / config.steps, 1) / 2
    falling = LinearSchedule(rate, least * rate if config.anneal else rate, 1 - least)
    if warmup := config.warmup:
        return lambda remaining: falling(remaining) * min((1 - remaining) / warmup, 1)
    return falling if config.anneal else rate


def _steps_per_round(config: TrainConfig) -> int:
    """World steps from one update to the next; roughly, where that depends on the episodes."""
    assert config.worlds
    arguments = config.algo_arg
    if "train_freq" not in arguments:
        return arguments["n_steps"] * config.worlds
    frequency = arguments["train_freq"]
    count = frequency if isinstance(frequency, int) else frequency[0]
    return count * arguments.get("steps_per_episode", config.worlds)


def _checked_frequency(frequency: Sequence[Any], slots: int) -> tuple[int, str]:
    count, unit = frequency
    if count < 1 or unit not in ("step", "episode"):
        raise EntityError(f"Wrong value {(count, unit)} for train_freq: give a count above 0, and 'step' or 'episode'.")
    if unit == "episode" and slots > 1:
        raise EntityError("train_freq can count episodes only with one agent and --worlds 1. Give a number of steps.")
    return count, unit


def _check_ranges(arguments: dict[str, Any]) -> None:
    for name, value in arguments.items():
        if type(value) not in (int, float) or (name, value) == ("gradient_steps", -1):
            continue
        if name in _FRACTIONS and not 0 <= value <= 1:
            raise EntityError(f"Wrong value {value} for {name}: it must lie between 0 and 1.")
        if value < 0 or (value == 0 and name not in _MAY_BE_ZERO):
            raise EntityError(f"Wrong value {value} for {name}: it must be above 0.")
        if value > th.finfo(th.float32).max:
            raise EntityError(f"Wrong value {value} for {name}: it is too large for float32.")

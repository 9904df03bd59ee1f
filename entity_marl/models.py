"""From a resolved config to the worlds and the model that it describes."""

import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import get_device
from stable_baselines3.common.vec_env import VecEnv

from entity_envs import EntityError, EntityNormalize, make_vec, spec_of
from entity_envs.spaces import Arrays
from entity_envs.vector.shared import split_by_team
from entity_envs.vector.vec_env import entity_vec_env
from entity_marl.allocation import explaining_allocators
from entity_marl.limits import refuse_if_training_is_too_large, within_limits
from entity_marl.settings.algorithms import ALGORITHMS, find_algorithm
from entity_marl.settings.code import Given
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.resolving import fitted_to
from entity_marl.settings.teams import SCRIPT
from policies import EntityPolicy, MaskableEntityPolicy
from policies.compiling import compile_acting
from policies.loading import keeping_seed_of
from policies.schedules import share_of_rate


def make_worlds(config: TrainConfig) -> VecEnv:
    """They give raw observations and rewards. Any other teams act at random, until `seat` gives them players."""
    assert config.worlds is not None, "the config must be resolved"
    envs, options = zip(*config.variants(), strict=True)
    factories = {id(env): _factory_of(env) for env in envs if isinstance(env, Given)}  # Two may have one name.
    scripted = config.opponent == SCRIPT and not config.self_play
    with explaining_allocators("Lower --worlds, or the environment's size."):
        return make_vec(
            [factories.get(id(env), env) for env in envs],
            config.worlds,
            config.seed,
            options,
            config.workers or 0,
            config.worker_timeout,
            teams=() if scripted else config.teams,
            all_sides=config.self_play,
            roles=config.roles,
            sides=config.sides,
            frames=config.frames,
            last_action=config.last_action,
            curriculum=config.curriculum,
            frames_in_rows=config.frames_in_rows,
        )


def _factory_of(env: Given) -> Any:
    factory: Any = partial(env.target)
    factory.__name__ = str(env)  # A variant is named as it is when the factory is imported.
    return factory


def make_envs(config: TrainConfig) -> VecEnv:
    """Worlds for one team to train on."""
    return _normalized(config, make_worlds(config))


def make_envs_of_teams(teams: Sequence[TrainConfig]) -> list[VecEnv]:
    """For each team that learns, its worlds to train on. They are views of one simulation."""
    if len(teams) == 1:
        return [make_envs(teams[0])]
    batch = entity_vec_env(make_worlds(replace(teams[0], roles=[], frames=1, last_action=False, sides=[])))
    additions = {
        team.teams[0]: {
            "roles": team.roles,
            "history": (team.frames, team.last_action),
            "sides": team.sides or (),
            "frames_in_rows": team.frames_in_rows,
        }
        for team in teams
    }
    with ExitStack() as unless_all_goes_well:
        unless_all_goes_well.callback(batch.close)
        views = split_by_team(batch, additions)
        unless_all_goes_well.pop_all()
    return [_normalized(team, view) for team, view in zip(teams, views, strict=True)]


def _normalized(config: TrainConfig, worlds: VecEnv) -> VecEnv:
    """A team learner's policy normalises by itself, and steps bare worlds faster."""
    team = find_algorithm(config.algo).for_teams
    if team and not config.normalize_reward:
        return worlds
    return EntityNormalize(
        worlds,
        norm_obs=bool(config.normalize_obs) and not team,
        norm_reward=bool(config.normalize_reward),
        gamma=config.algo_arg.get("gamma", 0.99),
    )


def make_model(config: TrainConfig, envs: VecEnv) -> Any:
    """A model to train on `make_envs`. It is refused if training can't fit in memory."""
    refuse_if_training_is_too_large(config, envs)
    model = _model(config, envs, {})
    if config.compile:
        compile_acting(model)
    return model


def make_player(config: TrainConfig, worlds: VecEnv, statistics: Arrays | None = None) -> Any:
    """A model to play on bare worlds, which keep their seed. It has no schedule, which would be saved as code."""
    policy_kwargs = {}
    if statistics and config.normalize_obs and not find_algorithm(config.algo).for_teams:
        policy_kwargs["statistics"] = statistics
    with keeping_seed_of(worlds), warnings.catch_warnings(action="ignore"):  # A learner's are about training.
        return _model(replace(config, anneal=False, warmup=0), worlds, policy_kwargs)


def _model(config: TrainConfig, envs: VecEnv, policy_kwargs: dict[str, Any]) -> Any:
    _check_actions(config.algo, envs.action_space)
    config = fitted_to(config, spec_of(envs))
    algorithm = find_algorithm(config.algo)
    arguments = dict(config.algo_arg)
    if not algorithm.for_teams and isinstance(arguments.get("train_freq"), list | tuple):
        seats = (config.worlds or 1) * entity_vec_env(envs).n_agents
        arguments["train_freq"] = _checked_frequency(arguments["train_freq"], seats)
    share = _shares_of_the_rate(config)
    if "learning_rate" in arguments and not algorithm.for_teams and (config.anneal or config.warmup):
        rate = arguments["learning_rate"]
        arguments["learning_rate"] = lambda remaining: rate * share(remaining)
    policy_kwargs["normalize_obs"] = bool(config.normalize_obs)
    policy_kwargs |= {"network": config.net, "network_kwargs": config.net_arg, **config.policy_arg}
    if algorithm.policy in (EntityPolicy, MaskableEntityPolicy):  # SB3 never shows these a reward.
        policy_kwargs.pop("scale_rewards", None)
    arguments |= {"policy_kwargs": policy_kwargs, "seed": config.seed, "device": find_device(config.device)}
    try:
        with within_limits(config), explaining_allocators():
            model: Any = algorithm.learner(algorithm.policy, envs, **arguments)
    except AssertionError as error:  # SB3 checks its arguments with assert.
        raise EntityError(f"{config.algo} refuses these settings: {error}") from error
    if algorithm.for_teams:
        model.shares_of_a_run = share
    return model


def _check_actions(algo: str, space: spaces.Space) -> None:
    taken = find_algorithm(algo).action_spaces
    if not isinstance(space, taken):
        needed = " or ".join(kind.__name__ for kind in taken)
        able = ", ".join(name for name, other in ALGORITHMS.items() if isinstance(space, other.action_spaces))
        raise EntityError(f"{algo} needs {needed} actions. These take a {type(space).__name__}: {able}.")


def find_device(name: str) -> th.device:
    try:
        # SB3 would fall back to the CPU without a word.
        return get_device(name) if name == "auto" else th.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise EntityError(f"The device {name!r} can't be used: {str(error).splitlines()[0]}") from error


def _shares_of_the_rate(config: TrainConfig) -> Schedule:
    assert config.steps
    round_share = _steps_per_round(config) / config.steps
    return partial(share_of_rate, round_share=round_share, anneal=bool(config.anneal), warmup=config.warmup or 0)


def _steps_per_round(config: TrainConfig) -> int:
    """World steps from one update to the next; roughly, where that depends on the episodes."""
    assert config.worlds
    sizes = find_algorithm(config.algo).sizes(config.algo_arg)
    if "train_freq" not in sizes:
        return sizes.get("n_steps", 1) * config.worlds
    count = sizes["train_freq"] if isinstance(sizes["train_freq"], int) else sizes["train_freq"][0]
    return count * sizes.get("steps_per_episode", config.worlds)


def _checked_frequency(frequency: Sequence[Any], seats: int) -> tuple[int, str]:
    count, unit = frequency
    if count < 1 or unit not in ("step", "episode"):
        raise EntityError(f"Wrong value {(count, unit)} for train_freq: give a count above 0, and 'step' or 'episode'.")
    if unit == "episode" and seats > 1:
        raise EntityError("train_freq can count episodes only with one agent and --worlds 1. Give a number of steps.")
    return count, unit

"""From the settings that were given to all the settings of a run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from entity_envs import EntityError
from entity_envs.errors import match_name
from entity_envs.registry import canonical_id, is_factory_id
from entity_marl.settings.algorithms import ALGORITHMS, find_algorithm
from entity_marl.settings.code import Given, listed, named
from entity_marl.settings.config import TrainConfig, merged
from entity_marl.settings.teams import with_teams
from entity_marl.settings.values import typed_options
from policies.networks.registry import needs_geometry, network_name, network_options, shared_options

_CURVE_EPISODES = 32
_MOST_EVALUATIONS = 20
_LEAST_STEPS_BETWEEN_EVALUATIONS = {"particles": 20_000, "mpe": 20_000, "exchangeable": 50_000, "smax": 50_000}
"""For the families that are fast enough to be evaluated unasked."""


def resolve(config: TrainConfig, *, recorded: bool = False) -> TrainConfig:
    """Check every name and setting, and fill in all that were left out.

    :param recorded: it is a run's own. An option that it lacks is newer than the run, so no tuned value applies.
    """
    if not config.env:
        raise EntityError("Name an environment, as in: entity-marl train mpe/simple_spread")
    algo = config.algo if is_factory_id(config.algo) else match_name("learner", config.algo, ALGORITHMS)
    config = with_teams(replace(config, env=canonical_env(config.env), algo=algo, net=network_name(config.net)))
    algorithm, family = find_algorithm(algo), config.env.partition("/")[0]
    if both := config.mix.keys() & config.env_arg.keys():
        raise EntityError(f"{both.pop()} is set by both --mix and --env-arg. Remove one.")
    if config.curriculum and (config.self_play or config.normalize_reward or not algorithm.for_teams):
        raise EntityError("A curriculum needs a team learner, such as mappo, without self-play or normalize_reward.")
    presets = algorithm.presets
    preset = presets[match_name(f"preset of {algo}:", config.preset, presets)] if config.preset else {}
    network = {"net_arg": getattr(algorithm.learner, "network_defaults", {})}
    # Its lengths must come in the data's own scale, which the normaliser finds.
    geometric = {"normalize_obs": True, **algorithm.geometric.get(family, {})} if _reads_geometry(config) else {}
    tuned = algorithm.tuned.get(family, {})
    defaults = merged({"workers": 0}, network, algorithm.of_the_class(), algorithm.defaults, tuned, geometric, preset)
    settings = config.to_dict() if recorded else _with_evaluation(merged(defaults, config.to_dict()), family)
    settings["policy_arg"] = typed_options(
        f"policy argument of {algo}:", settings["policy_arg"], algorithm.policy_settings()
    )
    settings["algo_arg"] = typed_options(f"argument of {algo}:", settings["algo_arg"], algorithm.settings())
    if settings["net_arg"].get("recurrent") and not algorithm.recurrent:
        able = ", ".join(name for name, other in ALGORITHMS.items() if other.recurrent)
        raise EntityError(f"{algo} can't train a recurrent network. These can: {able}.")
    # A tuned option that this network lacks is dropped, but one that the user gave is an error.
    settings["net_arg"] = network_arguments(
        config.net, shared_options(config.net, settings["net_arg"]) | config.net_arg
    )
    return TrainConfig.from_dict(settings)


def canonical_env(env: str) -> str:
    """The registered spelling of each id."""
    envs = list(map(canonical_id, listed(env)))
    return named(envs) if isinstance(env, Given) else ",".join(envs)


def is_fast(env: str) -> bool:
    return env.partition("/")[0] in _LEAST_STEPS_BETWEEN_EVALUATIONS


def network_arguments(net: str, given: Mapping[str, Any]) -> dict[str, Any]:
    return typed_options(f"option of network {net}:", given, network_options(net, bool(given.get("recurrent"))))


def _reads_geometry(config: TrainConfig) -> bool:
    relations = {key: value for key, value in config.net_arg.items() if key == "relations"}
    return needs_geometry(config.net, network_arguments(config.net, relations))


def _with_evaluation(settings: dict[str, Any], family: str) -> dict[str, Any]:
    """It follows from the settings and from no clock, so that a run repeats."""
    least, episodes = _LEAST_STEPS_BETWEEN_EVALUATIONS.get(family), settings["eval_episodes"]
    every = max(settings["steps"] // _MOST_EVALUATIONS, least) if least and episodes else 0
    return {"eval_every": every, "curve_episodes": min(episodes or _CURVE_EPISODES, _CURVE_EPISODES)} | settings

"""From the settings that were given to all the settings of a run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from entity_envs import EntityError
from entity_envs.errors import match_name
from entity_envs.registry import canonical_id, is_factory_id
from entity_marl.settings.algorithms import ALGORITHMS, Algorithm, find_algorithm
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
    algorithm = find_algorithm(algo)
    if both := config.mix.keys() & config.env_arg.keys():
        raise EntityError(f"{both.pop()} is set by both --mix and --env-arg. Remove one.")
    if config.curriculum and (config.self_play or config.normalize_reward or not algorithm.for_teams):
        raise EntityError("A curriculum needs a team learner, such as mappo, without self-play or normalize_reward.")

    settings = config.to_dict()
    if not recorded:
        settings = merged(_defaults(config, algorithm), settings)
        settings = _evaluation_defaults(settings) | settings

    if settings["net_arg"].get("recurrent") and not algorithm.recurrent:
        able = ", ".join(name for name, other in ALGORITHMS.items() if other.recurrent)
        raise EntityError(f"{algo} can't train a recurrent network. These can: {able}.")
    # A tuned option that this network lacks is dropped, but one that the user gave is an error.
    net_arg = shared_options(config.net, settings["net_arg"]) | config.net_arg
    settings["net_arg"] = network_arguments(config.net, net_arg)
    settings["algo_arg"] = typed_options(f"argument of {algo}:", settings["algo_arg"], algorithm.settings())
    settings["policy_arg"] = typed_options(
        f"policy argument of {algo}:", settings["policy_arg"], algorithm.policy_settings()
    )
    return TrainConfig(**settings)


def canonical_env(env: str) -> str:
    """The registered spelling of each id."""
    envs = list(map(canonical_id, listed(env)))
    return named(envs) if isinstance(env, Given) else ",".join(envs)


def is_fast(env: str) -> bool:
    return _family_of(env) in _LEAST_STEPS_BETWEEN_EVALUATIONS


def network_arguments(net: str, given: Mapping[str, Any]) -> dict[str, Any]:
    return typed_options(f"option of network {net}:", given, network_options(net, bool(given.get("recurrent"))))


def _defaults(config: TrainConfig, algorithm: Algorithm) -> dict[str, Any]:
    """The learner's own, under those tuned for the game and the network, under the preset."""
    family = _family_of(config.env)
    layers = [{"workers": 0}, algorithm.of_the_class(), algorithm.defaults, algorithm.tuned.get(family, {})]
    if needs_geometry(config.net, config.net_arg):
        # Its lengths must come in the data's own scale, which the normaliser finds.
        layers += [{"normalize_obs": True}, algorithm.geometric.get(family, {})]
    if config.preset:
        preset = match_name(f"preset of {config.algo}:", config.preset, algorithm.presets)
        layers.append(algorithm.presets[preset])
    return merged(*layers)


def _evaluation_defaults(settings: Mapping[str, Any]) -> dict[str, int]:
    """They follow from the settings and from no clock, so that a run repeats."""
    episodes = settings["eval_episodes"]
    every = 0
    if episodes and is_fast(settings["env"]):
        least = _LEAST_STEPS_BETWEEN_EVALUATIONS[_family_of(settings["env"])]
        every = max(settings["steps"] // _MOST_EVALUATIONS, least)
    return {"eval_every": every, "curve_episodes": min(episodes or _CURVE_EPISODES, _CURVE_EPISODES)}


def _family_of(env: str) -> str:
    return env.partition("/")[0]

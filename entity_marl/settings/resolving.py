"""From the settings that were given to all the settings of a run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from entity_envs import EntityError, EntitySpec
from entity_envs.errors import match_name
from entity_envs.registry import canonical_id, is_factory_id
from entity_marl.settings.algorithms import ALGORITHMS, Algorithm, find_algorithm
from entity_marl.settings.code import Given, listed, named
from entity_marl.settings.config import TrainConfig, merged
from entity_marl.settings.defaults import STEPS, worlds_for
from entity_marl.settings.teams import with_teams
from entity_marl.settings.values import typed_options
from policies.forms import refuse_imitation
from policies.networks.auto import first_with_options, networks_for
from policies.networks.registry import AUTO, network_name, network_options, options_by_spec, shared_options

_CURVE_EPISODES = 16
_MOST_EVALUATIONS = 20
_EVAL_SHARE = 0.1
_ANY_CHOICE = dict.fromkeys(["geo", "hpn", "mlp"], "")


def resolve(config: TrainConfig, *, recorded: bool = False) -> TrainConfig:
    """Check every name and setting, and fill in all that were left out, but for what `fitted_to` takes from the spec.

    :param recorded: it is a run's own. An option that it lacks is newer than the run, so no default of a run applies.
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

    if config.imitate:
        refuse_imitation(algorithm.learner)

    settings = config.to_dict()
    if not recorded:
        if config.preset and config.net == AUTO:  # A preset is about the paper's own network.
            config = replace(config, net="hpn")
        settings = merged(_defaults(config, algorithm), config.to_dict())
        settings = _following_from(settings) | settings

    if settings["net_arg"].get("recurrent") and not algorithm.recurrent:
        able = ", ".join(name for name, other in ALGORITHMS.items() if other.recurrent)
        raise EntityError(f"{algo} can't train a recurrent network. These can: {able}.")
    if config.net == AUTO:  # The given options are checked now, and the rest wait for the choice.
        checked = network_arguments(first_with_options(_ANY_CHOICE, config.net_arg), config.net_arg)
        settings["net_arg"] = {name: checked[name] for name in config.net_arg}
    else:
        # A default option that this network lacks is dropped, but one that the user gave is an error.
        net_arg = shared_options(config.net, settings["net_arg"]) | config.net_arg
        settings["net_arg"] = network_arguments(config.net, net_arg)
    settings["algo_arg"] = typed_options(f"argument of {algo}:", settings["algo_arg"], algorithm.settings())
    settings["policy_arg"] = typed_options(
        f"policy argument of {algo}:", settings["policy_arg"], algorithm.policy_settings()
    )
    return TrainConfig(**settings)


def fitted_to(config: TrainConfig, spec: EntitySpec) -> TrainConfig:
    """A resolved config, with the network and the other settings that follow from the spec."""
    if config.net == AUTO:
        net = first_with_options(networks_for(spec), config.net_arg)
        config = replace(config, net=net, net_arg=resolve(replace(config, net=net)).net_arg)
    net_arg = config.net_arg | options_by_spec(config.net, spec, config.net_arg)
    algo_arg = dict(config.algo_arg)
    if settings_class := getattr(find_algorithm(config.algo).learner, "settings_class", None):
        for name, value in settings_class.by_spec(spec).items():
            if algo_arg.get(name) is None:
                algo_arg[name] = value
    return replace(config, net_arg=net_arg, algo_arg=algo_arg)


def canonical_env(env: str) -> str:
    """The registered spelling of each id."""
    envs = list(map(canonical_id, listed(env)))
    return named(envs) if isinstance(env, Given) else ",".join(envs)


def network_arguments(net: str, given: Mapping[str, Any]) -> dict[str, Any]:
    return typed_options(f"option of network {net}:", given, network_options(net, bool(given.get("recurrent"))))


def _defaults(config: TrainConfig, algorithm: Algorithm) -> dict[str, Any]:
    """The learner's own, under the preset."""
    layers = [{"workers": 0, "steps": STEPS}, algorithm.of_the_class(), algorithm.defaults]
    if config.preset:
        preset = match_name(f"preset of {config.algo}:", config.preset, algorithm.presets)
        layers.append(algorithm.presets[preset])
    return merged(*layers)


def _following_from(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Defaults that follow from other settings, and from no clock, so that a run repeats."""
    episodes = settings["eval_episodes"]
    n_variants = len(TrainConfig(**settings).variants()) * (len(settings["teams"]) if settings["self_play"] else 1)
    following = {
        "worlds": max(worlds_for(settings["steps"]), n_variants, settings["workers"] * n_variants),
        "curve_episodes": min(episodes or _CURVE_EPISODES, _CURVE_EPISODES),
        "eval_every": 0,
    }
    if episodes and "eval_every" not in settings:
        following |= {"eval_every": max(settings["steps"] // _MOST_EVALUATIONS, 1), "eval_share": _EVAL_SHARE}
    return following

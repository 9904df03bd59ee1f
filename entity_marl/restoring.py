"""What a new config takes from a run's, and from the game that it names."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from entity_envs import EntityError
from entity_envs.defaults import default_options
from entity_envs.layers import layers
from entity_envs.registry import is_factory_id, make_game
from entity_envs.vector.batched import BatchedWorlds
from entity_envs.wrappers.parallel import EntityParallelEnv
from entity_marl.settings.code import Given, keywords_taken, listed, load
from entity_marl.settings.config import TrainConfig, merged
from entity_marl.settings.gate import admit, names_in, without_game
from entity_marl.settings.resolving import canonical_env, network_arguments, resolve
from entity_marl.settings.teams import split
from entity_marl.settings.values import environment_options, mixed_options, validated, with_underscores
from entity_marl.store.folder import RunFolder
from entity_marl.store.players import open_trained
from entity_marl.trained import Trained
from policies.networks.registry import AUTO, is_network_code, network_name, shared_options
from policies.transfer import Carried

_SHOWN = ("roles", "frames", "last_action", "frames_in_rows")
_OF_THE_CRITIC = {"critic_network", "critic_kwargs", "deep_set"}


def config_on(
    stored: TrainConfig, names: Sequence[str], env: str | None, env_arg: Mapping[str, Any], mix: Mapping[str, Any]
) -> TrainConfig:
    """A run's config, through the gate and on the caller's game. That gets those of the run's options that it takes.

    :param names: the code that the caller has named, besides `env`
    """
    env_arg = with_underscores(env_arg, depth=1)
    mix = with_underscores(mix, depth=1)
    kept = set(stored.env_arg)
    if not mix:
        kept.update(stored.mix)
    kept -= {*env_arg, *mix}
    if env:
        env = canonical_env(env)
        stored_envs = listed(stored.env)
        for other in listed(env):
            if other not in stored_envs:
                kept = _taken_by(other, kept)
        names = [*names, env]
    stored = replace(
        stored,
        env=env or stored.env,
        env_arg={key: value for key, value in stored.env_arg.items() if key in kept},
        mix={key: values for key, values in stored.mix.items() if key in kept},
    )
    config = admit(stored, names)
    env_arg = config.env_arg | environment_options(config.env, env_arg)
    return replace(config, env_arg=env_arg, mix=mixed_options(config.env, config.mix | mix))


def _taken_by(env: str, options: Collection[str]) -> set[str]:
    if is_factory_id(env):
        return keywords_taken(load(env), options)
    return set(options) & default_options(env).keys()


def resolve_teams(config: TrainConfig) -> list[TrainConfig]:
    """All the settings of each team that learns. They share the first one's worlds, and are scored as often."""
    first, *others = map(inherit, split(with_declared_teams(config)))
    first = resolve(first)
    shared = {name: getattr(first, name) for name in ("steps", "worlds", "workers", "eval_every", "eval_share")}
    return [first, *(resolve(replace(other, **shared)) for other in others)]


def with_declared_teams(config: TrainConfig) -> TrainConfig:
    """As one team, rivals would learn from the mean of their rewards. With `own_rewards` they may share a policy."""
    env, options = config.variants()[0]
    if config.teams or not is_factory_id(env):
        return config
    own_rewards = validated("own_rewards", config.algo_arg.get("own_rewards", False), bool)
    if own_rewards and not (config.self_play or config.opponent):
        return config
    with closing(make_game(env.target if isinstance(env, Given) else env, options)) as game:
        wrapped = [layer for layer in layers(game) if isinstance(layer, EntityParallelEnv | BatchedWorlds)]
        declared = wrapped[0].teams if wrapped else {}
        agents = getattr(game, "possible_agents", None)
    # Under `wrap(team=...)`, only one of them is in play.
    teams = [team for team, members in declared.items() if agents is None or set(members) & set(agents)]
    return replace(config, teams=teams) if len(teams) > 1 else config


def origin_of(config: TrainConfig) -> RunFolder:
    """The run that `init_from` names, or this team's share of it."""
    return open_trained(config.init_from or "").of(next(iter(config.teams), None))


def inherit(config: TrainConfig) -> TrainConfig:
    """Set what the weights of `init_from` rely on: their network's options, their inputs, and a gentle start."""
    if not config.init_from:
        return config
    earlier: TrainConfig = origin_of(config).config()
    if network_name(config.net) == AUTO and not is_network_code(earlier.net):
        config = replace(config, net=earlier.net)
    if network_name(config.net) != earlier.net:
        flag = shlex.join(["--net", earlier.net])
        raise EntityError(f"{config.init_from} trained the network {earlier.net!r}. Add: {flag}")
    scales = {name: earlier.policy_arg[name] is True for name in ("scale_actions", "scale_rewards")}
    # Its learner and its game play no part here, so they needn't be named.
    used = replace(without_game(earlier), algo=TrainConfig.algo, algo_arg={}, policy_arg=_critic_of(earlier, config))
    earlier = admit(used, names_in([config]))
    net_arg = network_arguments(earlier.net, earlier.net_arg)
    if config.net_arg.get("recurrent", net_arg["recurrent"]) != net_arg["recurrent"]:
        net_arg = shared_options(earlier.net, net_arg | config.net_arg)
    inherited = {
        "net_arg": net_arg,
        "policy_arg": earlier.policy_arg | scales,
        "normalize_obs": earlier.normalize_obs,
        "sides": list(origin_of(config).spec().sides),
        "warmup": 0.1,  # A new Adam moves every weight by the full rate at first, which undoes what was learnt.
    }
    settings = merged(inherited, config.to_dict())
    for key in _SHOWN:
        if getattr(config, key) == getattr(TrainConfig(), key):
            settings[key] = getattr(earlier, key)
    return TrainConfig(**settings)


def _critic_of(earlier: TrainConfig, config: TrainConfig) -> dict[str, Any]:
    """The same learner gets the same critic, unless another is asked for or that one is code."""
    is_code = is_network_code(str(earlier.policy_arg.get("critic_network")))
    if earlier.algo != config.algo or is_code or config.policy_arg.keys() & _OF_THE_CRITIC:
        return {}
    return {name: value for name, value in earlier.policy_arg.items() if name in _OF_THE_CRITIC}


def start_from(config: TrainConfig, model: Any) -> Carried:
    """Give the model those weights of `init_from` that fit it."""
    carried = Trained.read(origin_of(config), config).put_into(model)
    carried.require_some_actor()
    return carried

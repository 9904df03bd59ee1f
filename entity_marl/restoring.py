"""What a new config takes from a run's. Code that a run names is imported only if the caller names it again."""

import shlex
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from entity_envs import EntityError
from entity_envs.registry import is_factory_id
from entity_marl.settings.code import listed
from entity_marl.settings.config import TrainConfig, merged
from entity_marl.settings.resolving import canonical_env, network_arguments, resolve
from entity_marl.settings.teams import split
from entity_marl.settings.values import mixed_options
from entity_marl.store.folder import RunFolder
from entity_marl.trained import Trained
from policies.networks.registry import is_network_code, network_name, shared_options
from policies.transfer import Carried

_SHOWN = ("roles", "frames", "last_action")


def unnamed_code(what: str, flag: str, name: str) -> EntityError:
    keyword = flag.replace("-", "_")
    return EntityError(
        f"This run's {what} is your own code. To import it, add: --{flag} {name} (in Python, {keyword}=)"
    )


def config_on(
    config: TrainConfig, env: str | None, env_arg: Mapping[str, Any], mix: Mapping[str, Any] | None = None
) -> TrainConfig:
    """A run's config with the caller's environment. The run's options and mixture stay if the environment does."""
    if env is None and is_factory_id(config.env):
        raise unnamed_code("environment", "env", config.env)
    env, given = canonical_env(env or config.env), {*env_arg, *(mix or ())}
    kept = {key: value for key, value in config.env_arg.items() if key not in given}
    mixed = {} if mix else {key: values for key, values in config.mix.items() if key not in given}
    if not {*listed(env)} <= {*listed(config.env)}:
        if options := shlex.join(f"{key}={value}" for key, value in kept.items()):
            warnings.warn(
                f"{env} is made without the run's options. To keep them, add: --env-arg {options}", stacklevel=2
            )
        kept, mixed = {}, {}
    for key, value in [*kept.items(), *((key, value) for key, values in mixed.items() for value in values)]:
        if not is_factory_id(env) and isinstance(value, str) and ":" in value:
            raise unnamed_code(f"option {key}", "env-arg" if key in kept else "mix", f"{key}={value}")
    return replace(config, env=env, env_arg=kept | dict(env_arg), mix=mixed | mixed_options(env, mix or {}))


def code_in(configs: Iterable[TrainConfig]) -> list[str]:
    """The names of their learners and networks."""
    names = (name for config in configs for name in (config.algo, config.net, *config.policy_arg.values()))
    return [name for name in names if isinstance(name, str)]


def require_named(config: TrainConfig, names: Sequence[str]) -> TrainConfig:
    """A run's config, if its learner and networks are ours or among `names`."""
    for name in (config.net, *config.policy_arg.values()):
        if isinstance(name, str) and is_network_code(name) and name not in names:
            raise unnamed_code("network", "net", name)
    if not is_factory_id(config.algo):
        return config
    if config.algo not in names:
        raise unnamed_code("learner", "algo", config.algo)
    return replace(config, algo=names[names.index(config.algo)])  # The caller's name may carry its class.


def resolve_teams(config: TrainConfig) -> list[TrainConfig]:
    """All the settings of each team that learns. They take as many steps as the first, and are scored as often."""
    first, *others = map(inherit, split(config))
    first = resolve(first)
    return [first, *(resolve(replace(other, steps=first.steps, eval_every=first.eval_every)) for other in others)]


def origin_of(config: TrainConfig) -> RunFolder:
    """The run that `init_from` names, or this team's share of it."""
    return RunFolder.open(Path(config.init_from or "")).of(next(iter(config.teams), None))


def inherit(config: TrainConfig) -> TrainConfig:
    """Set what the weights of `init_from` rely on: their network's options, their inputs, and a gentle start."""
    if not config.init_from:
        return config
    earlier = origin_of(config).config()
    if network_name(config.net) != earlier.net:
        raise EntityError(f"{config.init_from} trained the network {earlier.net!r}. Add: --net {earlier.net}")
    net_arg = network_arguments(earlier.net, earlier.net_arg)
    if config.net_arg.get("recurrent", net_arg["recurrent"]) != net_arg["recurrent"]:
        net_arg = shared_options(earlier.net, net_arg | config.net_arg)
    # A new Adam moves every weight by the full rate at first, which undoes what was learnt.
    inherited = {"net_arg": net_arg, "normalize_obs": earlier.normalize_obs, "warmup": 0.1}
    unset = {key: getattr(earlier, key) for key in _SHOWN if getattr(config, key) == getattr(TrainConfig(), key)}
    return TrainConfig.from_dict(merged(inherited, config.to_dict(), unset))


def start_from(config: TrainConfig, model: Any) -> Carried:
    """Give the model those weights of `init_from` that fit it."""
    carried = Trained.read(origin_of(config), config).put_into(model)
    carried.require_some_actor()
    return carried

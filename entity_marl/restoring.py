"""Bringing a run's trained model back, on its own environment or another."""

import shlex
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from entity_envs import EntityError, EntityNormalize, spec_of
from entity_envs.registry import canonical_id, is_factory_id
from entity_marl.models import make_envs, make_model, resolve
from entity_marl.settings.config import TrainConfig, merged
from entity_marl.store.checkpoints import Checkpoints
from entity_marl.store.folder import RunFolder
from policies.networks.registry import is_network_code, network_name, shared_options
from policies.transfer import Carried, carry_over, check_same_features, is_resized


def config_on(run: RunFolder, env: str | None, env_arg: Mapping[str, Any], nets: Sequence[str] = ()) -> TrainConfig:
    """The run's config with the caller's environment. The run's options stay if the environment does.

    Code that the folder names is never imported unless the caller names it again.
    """
    config = run.config()
    if env is None and is_factory_id(config.env):
        raise EntityError(f"This run's environment is your own code. To import it, add: --env {config.env}")
    for name in (config.net, *config.policy_arg.values()):
        if isinstance(name, str) and is_network_code(name) and name not in nets:
            raise EntityError(f"This run's network is your own code. To import it, add: --net {name}")
    env = canonical_id(env or config.env)
    kept = {key: value for key, value in config.env_arg.items() if key not in env_arg}
    if kept and env != config.env:
        options = shlex.join(f"{key}={value}" for key, value in kept.items())
        warnings.warn(f"{env} is made without the run's options. To keep them, add: --env-arg {options}", stacklevel=2)
        kept = {}
    for key, value in kept.items():
        if not is_factory_id(env) and isinstance(value, str) and ":" in value:
            raise EntityError(f"This run's option {key} names code. To import it, add: --env-arg {key}={value}")
    return replace(config, env=env, env_arg=kept | dict(env_arg))


def inherit(config: TrainConfig) -> TrainConfig:
    """Set what the weights of `init_from` rely on: their network's options, the scaling of inputs, a gentle start."""
    earlier = RunFolder.open(Path(config.init_from or "")).config()
    if network_name(config.net) != earlier.net:
        raise EntityError(f"{config.init_from} trained the network {earlier.net!r}. Add: --net {earlier.net}")
    net_arg = resolve(earlier, recorded=True).net_arg
    if config.net_arg.get("recurrent", net_arg["recurrent"]) != net_arg["recurrent"]:
        net_arg = shared_options(earlier.net, net_arg | config.net_arg)
    # A new Adam moves every weight by the full rate at first, which undoes what was learnt.
    inherited = {"net_arg": net_arg, "normalize_obs": earlier.normalize_obs, "warmup": 0.1}
    return TrainConfig.from_dict(merged(inherited, config.to_dict()))


def restore(run: RunFolder, model: Any, envs: EntityNormalize) -> tuple[Carried, int]:
    """Load the run's weights and statistics. Returns what fitted the model, and the checkpoint's steps."""
    check_same_features(run.spec(), spec_of(envs))
    if (checkpoint := Checkpoints(run.checkpoint_folder).latest()) is None:
        raise EntityError(f"{run.path} has no checkpoint yet.")
    envs.set_statistics(checkpoint["normalizer"])
    carried = carry_over(checkpoint["policy"], model.policy, resized=is_resized(run.spec(), spec_of(envs)))
    return carried, checkpoint["metrics"]["steps"]


def start_from(run: RunFolder, model: Any, envs: EntityNormalize) -> Carried:
    carried, _ = restore(run, model, envs)
    carried.require_some_actor()
    return carried


def on_raw(model: Any, envs: EntityNormalize) -> Any:
    return SimpleNamespace(predict=lambda obs, *rest, **named: model.predict(envs.normalize_obs(obs), *rest, **named))


@contextmanager
def trained_model(run: RunFolder, config: TrainConfig) -> Iterator[tuple[Any, EntityNormalize, int]]:
    """The run's latest model, the worlds of `config` with their normaliser frozen, and the steps it was trained for."""
    with closing(make_envs(config, training=False)) as envs:
        model = make_model(replace(config, warmup=0), envs)  # Its schedule would be saved as code in an export.
        carried, steps = restore(run, model, envs)
        carried.require_whole_actor()
        yield model, envs, steps

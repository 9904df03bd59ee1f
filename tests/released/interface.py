"""The public interface as plain data: what a release promises, and what the code at hand offers."""

import inspect
import pkgutil
import re
from contextlib import redirect_stdout, suppress
from io import StringIO

import entity_envs
import policies
from policies.networks.registry import NETWORKS, network_options
from train.cli import COMMANDS, main

MENTIONED_IN_THE_DOCS = [
    *(f"entity_envs.exchangeable.baselines:{name}" for name in ("RandomPlay", "NearestFood", "Interceptor")),
    *(f"entity_envs.particles.baselines:{name}" for name in ("Assignment", "StandStill")),
    *(f"policies.layers.base:{name}" for name in ("InputLayer", "Head", "Rows", "Affine", "ByName", "masked_max")),
    "entity_envs.particles.simulator:ParticleSimulator",
    "entity_envs.team_env:TeamEnv",
    "entity_envs.vector.vec_env:EntityVecEnv",
    "entity_envs.vector.worlds:Worlds",
    "policies.evaluation:Evaluation",
    "policies.kernels:plain_torch",
    "policies.networks.network:EntityNetwork",
]
_OURS = ("entity_envs", "policies")


def public_names():
    exported = [f"{package.__name__}:{name}" for package in (entity_envs, policies) for name in package.__all__]
    return exported + MENTIONED_IN_THE_DOCS


def parameters_of(function):
    """{name: [kind, default]}"""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # An exception's class has no signature.
        return {}
    return {
        name: [parameter.kind.name, None if parameter.default is parameter.empty else _shown(parameter.default)]
        for name, parameter in parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def signatures():
    """Of every public function and class, and of the public methods that this project gives those classes."""
    found = {}
    for name in public_names():
        if not callable(value := pkgutil.resolve_name(name)):
            continue
        found[name] = parameters_of(value)
        for method, function in inspect.getmembers(value, inspect.isroutine) if inspect.isclass(value) else ():
            if not method.startswith("_") and (getattr(function, "__module__", None) or "").startswith(_OURS):
                found[f"{name}.{method}"] = parameters_of(function)
    return found


def flags_of(command):
    with redirect_stdout(StringIO()) as text, suppress(SystemExit):
        main([command, "--help"])
    return sorted(set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text.getvalue())))


def options_of_network(name, recurrent):
    return {key: _shown(option.default) for key, option in network_options(name, recurrent).items()}


def interface():
    return {
        "signatures": signatures(),
        "environments": entity_envs.env_ids(),
        "flags": {command: flags_of(command) for command in COMMANDS},
        "networks": {name: [options_of_network(name, recurrent) for recurrent in (False, True)] for name in NETWORKS},
        "paper_settings": policies.PAPER_SETTINGS,
    }


def _shown(value):
    return value.__name__ if inspect.isclass(value) else repr(value)

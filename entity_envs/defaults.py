"""The values that a built-in environment gives to the options that are left out."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from entity_envs.errors import EntityError, MissingDependencyError, require
from entity_envs.registry import canonical_id, is_factory_id


def default_options(env_id: str) -> dict[str, Any]:
    """Empty for a user's factory, which is not imported, and for a game that is unknown or not installed."""
    if not is_factory_id(env_id):
        with suppress(EntityError, MissingDependencyError):
            family, _, name = canonical_id(env_id).partition("/")
            return {"render_mode": None} | _READERS[family](name)
    return {}


def _defaults_of(*functions: Callable[..., Any]) -> dict[str, Any]:
    parameters = [p for function in functions for p in inspect.signature(function).parameters.values()]
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def _mpe(name: str) -> dict[str, Any]:
    from entity_envs.mpe.scenarios import SCENARIOS

    scenario = SCENARIOS[name]
    game = require(f"mpe2.{name}_v{scenario.version}", "pip install mpe2").raw_env
    return _defaults_of(game) | {"team": scenario.default_team, "others": None}


def _particles(name: str) -> dict[str, Any]:
    from entity_envs.mpe.scenarios import Sight
    from entity_envs.particles import simulator, tasks

    sight = tasks._NAVIGATION_SIGHT if name == "navigation" else Sight()
    defaults = _defaults_of(getattr(tasks, name), simulator.ParticleSimulator) | sight._asdict()
    del defaults["team"]  # It is no option here.
    return defaults


def _exchangeable(name: str) -> dict[str, Any]:
    from entity_envs.exchangeable import _TASKS

    return _defaults_of(_TASKS[name])


def _smac(name: str) -> dict[str, Any]:
    from entity_envs.smac.package import import_package

    return _defaults_of(import_package("smac").StarCraft2Env)


def _smacv2(name: str) -> dict[str, Any]:
    from entity_envs.smac.package import import_package
    from entity_envs.smacv2 import _STANDARD, make

    return _defaults_of(import_package("smacv2").StarCraft2Env, make) | _STANDARD


def _smax(name: str) -> dict[str, Any]:
    from entity_envs.smax import _import_jaxmarl

    _import_jaxmarl()
    from jaxmarl.environments.smax import SMAX, HeuristicEnemySMAX

    return _defaults_of(SMAX, HeuristicEnemySMAX)


def _grf(name: str) -> dict[str, Any]:
    from entity_envs.grf.env import Football

    return _defaults_of(Football)


_READERS = {
    "mpe": _mpe,
    "particles": _particles,
    "exchangeable": _exchangeable,
    "smac": _smac,
    "smacv2": _smacv2,
    "smax": _smax,
    "grf": _grf,
}

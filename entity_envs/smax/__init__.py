"""The battles of SMAX (jaxmarl) in entity form. JAX is imported when one is made."""

import io
import sys
from typing import Any

from platformdirs import user_cache_path

from entity_envs.errors import match_name, require
from entity_envs.smax.options import checked
from entity_envs.smax.specs import MAPS, TEAMS
from entity_envs.vector.simulated import SimulatedEnv, Simulator

VERSION = 1
SCRIPTED = MAPS
SIDES_ALIKE = True
_INSTALL = "pip install '.[smax]' in a clone, or pip install jaxmarl==0.2.0"


def names() -> list[str]:
    return list(MAPS)


def teams(name: str) -> dict[str, list[str]]:
    return {team: [prefix] for team, prefix in TEAMS.items()}


def make(name: str, /, **options: Any) -> SimulatedEnv:
    """One world of a map. It takes `render_mode` and the options of jaxmarl's `HeuristicEnemySMAX`."""
    return SimulatedEnv(make_worlds(name, 1, **options), f"smax/{name}")


def make_worlds(name: str, n_worlds: int, /, **options: Any) -> Simulator:
    """Worlds of a map that step in one jitted call."""
    return _simulator(name, n_worlds, None, options)


def make_side(name: str, n_worlds: int, team: str, /, **options: Any) -> Simulator:
    """Worlds of one team, in which the caller moves the other."""
    return _simulator(name, n_worlds, match_name("team", team, TEAMS), options)


def _simulator(name: str, n_worlds: int, team: str | None, options: dict[str, Any]) -> Simulator:
    name = match_name("smax map", name, MAPS)
    options = checked(options, scripted=team is None)
    render_mode = options.pop("render_mode", None)
    _import_jaxmarl()
    from entity_envs.smax.simulator import SmaxSimulator

    return SmaxSimulator(name, options, n_worlds, render_mode, team)


def _import_jaxmarl() -> None:
    # It prints, and half-way through points both streams at the process's own, which defeats
    # `redirect_stdout` and would cut a notebook off from its output.
    streams = sys.stdout, sys.__stdout__, sys.stderr
    sys.stdout = sys.__stdout__ = io.StringIO()  # type: ignore[misc, assignment]
    try:
        require("jaxmarl.environments.smax", _INSTALL)
    finally:
        sys.stdout, sys.__stdout__, sys.stderr = streams  # type: ignore[misc]
    config = sys.modules["jax"].config
    if config.jax_compilation_cache_dir is None:  # A map's step takes many seconds to compile.
        config.update("jax_compilation_cache_dir", str(user_cache_path("entity-marl") / "jax"))

"""Particle worlds with mpe2's physics, all stepped at once. Numba is imported when one is made."""

from typing import Any

from entity_envs.errors import EntityError, keywords_of, match_name, refuse_unknown
from entity_envs.mpe.options import checked
from entity_envs.mpe.scenarios import Sight
from entity_envs.vector.simulated import SimulatedEnv, Simulator

VERSION = 1
SCRIPTED = ("simple_tag",)
_NAMES = ("simple_spread", "simple_tag", "navigation", "predator_prey")
_SHARED_OPTIONS = ("max_cycles", "continuous_actions", "render_mode")
_MPE_ONLY_OPTIONS = ("team", "others", "dynamic_rescaling", "benchmark_data", "curriculum")


def names() -> list[str]:
    return list(_NAMES)


def teams(name: str) -> dict[str, list[str]]:
    return {"predators": ["adversary"], "prey": ["agent"]} if name == "simple_tag" else {}


def make(name: str, /, **options: Any) -> SimulatedEnv:
    """One world of a task."""
    return SimulatedEnv(make_worlds(name, 1, **options), f"particles/{name}")


def make_worlds(name: str, n_worlds: int, /, **options: Any) -> Simulator:
    """Worlds of a task that step as arrays."""
    return _simulator(name, n_worlds, None, options)


def make_side(name: str, n_worlds: int, team: str, /, **options: Any) -> Simulator:
    """Worlds of one team, in which the caller moves the other."""
    return _simulator(name, n_worlds, team, options)


def _simulator(name: str, n_worlds: int, team: str | None, options: dict[str, Any]) -> Simulator:
    from entity_envs.particles import tasks
    from entity_envs.particles.simulator import ParticleSimulator

    name = match_name("particles task", name, _NAMES)
    build = getattr(tasks, name)
    known = [*keywords_of(build), *_SHARED_OPTIONS]
    if "sight" in known:
        known.remove("sight")
        known += Sight._fields
    for option in _MPE_ONLY_OPTIONS:
        if option in options:
            raise EntityError(f"particles/{name} doesn't support {option!r}: only mpe/ environments do.")
    refuse_unknown(f"option of particles/{name}", options, known)
    options = checked(options)
    if options.get("render_mode") == "human":
        raise EntityError(f"particles/{name} doesn't support render_mode 'human': use 'rgb_array'.")

    shared = {key: options.pop(key) for key in _SHARED_OPTIONS if key in options}
    if sight := {key: options.pop(key) for key in Sight._fields if key in options}:
        options["sight"] = sight
    if team is None:
        return ParticleSimulator(build(**options), n_worlds, **shared, team=next(iter(teams(name)), ""))
    games = {each: build(each, **options) for each in teams(name)}
    if not games:
        raise EntityError(f"particles/{name} has no teams to choose from.")
    team = match_name("team", team, games)
    return ParticleSimulator(games.pop(team), n_worlds, **shared, others=games, team=team)

"""The four tasks. A function's name is the task's, and its keyword parameters are the task's own options.

`navigation` and `predator_prey` have the sizes of PIC (Liu, Yeh and Schwing, arXiv:1911.00025).
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from entity_envs.errors import EntityError
from entity_envs.mpe.scenarios import Sight
from entity_envs.mpe.specs import spread_specs, tag_specs
from entity_envs.particles.bodies import Bodies
from entity_envs.particles.games import Chase, Cover, Escape, Game
from entity_envs.particles.sight import Pool

COVER_THRUST = 5.0

_NAVIGATION_HALF_WIDTHS = {3: [3.0], 6: [1.5], 15: [2.2], 30: [3.0], 100: [5.0], 200: [7.0]}
_NAVIGATION_SIGHT = Sight(num_agent_neighbors=5, num_landmark_neighbors=6)
_LANDMARK_GAP = 0.675
_UNSPACED_SIZE = 6
"""The one size at which PIC lets landmarks overlap."""

_PREDATOR_PREY_COUNTS = {
    # Prey, obstacles; then the obstacles, allies and prey that a predator sees.
    3: [1, 2, 2, 2, 1],
    6: [2, 3, 3, 5, 2],
    15: [5, 5, 3, 6, 3],
    30: [10, 10, 5, 5, 5],
    100: [30, 20, 5, 5, 5],
}
_PREDATOR_PREY_LENGTHS = {
    # The half-width; then the radii of a predator, a prey and an obstacle.
    3: [1.0, 0.075, 0.05, 0.2],
    6: [1.5, 0.075, 0.05, 0.2],
    15: [1.0, 0.02, 0.01, 0.1],
    30: [1.0, 0.01, 0.005, 0.05],
    100: [1.0, 0.01, 0.005, 0.05],
}


def simple_spread(
    N: int = 3,
    local_ratio: float = 0.5,
    terminate_on_success: bool = False,
    sight: Mapping[str, Any] | None = None,
) -> Cover:
    seen = Sight(**sight or {})
    bodies = _cover_bodies(N)
    return Cover(
        *spread_specs(N, seen),
        bodies,
        _pools(seen, {"landmarks": bodies["landmarks"]}, {"allies": bodies["agents"]}),
        "agent",
        terminate_on_success,
        distance_cost=1 - local_ratio,
        own_contact_cost=local_ratio,
    )


def navigation(N: int = 6, terminate_on_success: bool = False, sight: Mapping[str, Any] | None = None) -> Cover:
    (half_width,) = _interpolate(_NAVIGATION_HALF_WIDTHS, N)
    return replace(
        simple_spread(N, 0, terminate_on_success, {**_NAVIGATION_SIGHT._asdict(), **(sight or {})}),
        bodies=_cover_bodies(N, half_width, gap=0.0 if N == _UNSPACED_SIZE else _LANDMARK_GAP),
        team_contact_cost=1.0,
    )


def simple_tag(
    team: str = "predators",
    /,
    num_adversaries: int = 3,
    num_good: int = 1,
    num_obstacles: int = 2,
    terminate_on_success: bool = False,
    sight: Mapping[str, Any] | None = None,
) -> Game:
    seen = Sight(**sight or {})
    bodies = _chase_bodies(num_adversaries, num_good, num_obstacles)
    predators, prey, obstacles = bodies.values()
    specs = tag_specs(num_adversaries, num_good, num_obstacles, seen, team=team)
    if team == "prey":
        pools = _pools(seen, {"obstacles": obstacles}, {"allies": prey, "predators": predators})
        bodies = {"opponents": predators, "agents": prey, "obstacles": obstacles}
        return Escape(*specs, bodies, pools, "agent", terminate_on_success)
    pools = _pools(seen, {"obstacles": obstacles}, {"allies": predators, "prey": prey})
    return Chase(*specs, bodies, pools, "adversary", terminate_on_success)


def predator_prey(N: int = 3, terminate_on_success: bool = False) -> Chase:
    n_prey, n_obstacles, *counts_seen = map(round, _interpolate(_PREDATOR_PREY_COUNTS, N))
    bodies = _chase_bodies(N, n_prey, n_obstacles, *_interpolate(_PREDATOR_PREY_LENGTHS, N))
    predators, prey, obstacles = bodies.values()
    spec, state_spec = tag_specs(N, n_prey, n_obstacles, half_width=prey.half_width)
    # Unlike in mpe2, each group has a cap of its own, so that a crowd of allies can't hide the prey.
    groups, pools = {}, []
    members = {"obstacles": obstacles, "allies": predators, "prey": prey}
    for name, cap in zip(members, counts_seen, strict=True):
        groups[name] = replace(spec.groups[name], slots=min(spec.groups[name].slots, cap), stable=False)
        pools.append(Pool({name: members[name].span}, cap))
    spec = replace(spec, groups=groups)
    return Chase(spec, state_spec, bodies, pools, "adversary", terminate_on_success, distance_cost=0.1)


def _cover_bodies(count: int, half_width: float = 1.0, gap: float = 0.0) -> dict[str, Bodies]:
    return {
        "agents": Bodies(0, count, 0.15, half_width, thrust=COVER_THRUST),
        "landmarks": Bodies(count, count, 0.05, half_width, solid=False, gap=gap),
    }


def _chase_bodies(
    n_predators: int,
    n_prey: int,
    n_obstacles: int,
    half_width: float = 1.0,
    predator_radius: float = 0.075,
    prey_radius: float = 0.05,
    obstacle_radius: float = 0.2,
) -> dict[str, Bodies]:
    return {
        "agents": Bodies(0, n_predators, predator_radius, half_width, thrust=3.0, top_speed=1.0),
        "opponents": Bodies(n_predators, n_prey, prey_radius, half_width, thrust=4.0, top_speed=1.3),
        "obstacles": Bodies(n_predators + n_prey, n_obstacles, obstacle_radius, 0.9 * half_width),
    }


def _pools(sight: Sight, landmarks: Mapping[str, Bodies], agents: Mapping[str, Bodies]) -> list[Pool]:
    """mpe2 has one cap for all landmarks, and one for the agents of all teams."""
    return [
        Pool({name: kind.span for name, kind in groups.items()}, cap, sight.radius, sight.knn_mode == "compact")
        for groups, cap in [(landmarks, sight.num_landmark_neighbors), (agents, sight.num_agent_neighbors)]
    ]


def _interpolate(table: Mapping[int, Sequence[float]], size: int) -> list[float]:
    """The table's row for a team's size, linear between its sizes."""
    if size > max(table):
        raise EntityError(f"N must be a whole number from 1 to {max(table)}, not {size}.")
    return [float(np.interp(size, list(table), column)) for column in zip(*table.values(), strict=True)]

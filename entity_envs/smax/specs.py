"""The maps, and the names of what their units see and do."""

from dataclasses import replace

from entity_envs.geometry import Geometry
from entity_envs.spec import EntitySpec, Group, Invariant, Targeted

MAPS = (
    "3m",
    "8m",
    "25m",
    "5m_vs_6m",
    "10m_vs_11m",
    "27m_vs_30m",
    "2s3z",
    "3s5z",
    "3s5z_vs_3s6z",
    "3s_vs_5z",
    "6h_vs_8z",
    "smacv2_5_units",
    "smacv2_10_units",
    "smacv2_20_units",
)
TEAMS = {"allies": "ally", "enemies": "enemy"}
"""How the names of each team's agents start."""
UNIT_TYPES = ("marine", "marauder", "stalker", "zealot", "zergling", "hydralisk")

_TYPE_FLAGS = tuple(f"is_{unit_type}" for unit_type in UNIT_TYPES)
UNIT_FEATURES = ("health", "x", "y", "cooldown", *_TYPE_FLAGS)
"""An agent's own features, and a row of the state."""
SEEN_FEATURES = ("health", "dx", "dy", "last_move_x", "last_move_y", "attacking", "cooldown", *_TYPE_FLAGS)
"""Another unit, as an agent sees it."""
MOVES = {"north": (0, 1), "east": (1, 0), "south": (0, -1), "west": (-1, 0)}
FIRST_ATTACK = len(MOVES) + 1


def observation_spec(n_allies: int, n_enemies: int, square: bool = True) -> EntitySpec:
    return EntitySpec(
        own=UNIT_FEATURES,
        groups={"allies": Group(n_allies - 1, SEEN_FEATURES), "enemies": Group(n_enemies, SEEN_FEATURES)},
        actions=[
            Invariant("move", 4, list(MOVES)),
            Invariant("stop"),
            Targeted("attack", "enemies"),
        ],
        n_agents=n_allies,
        geometry=replace(
            _map_geometry(square),
            offset=("dx", "dy"),
            vectors=[("last_move_x", "last_move_y")],
            directions={"move": list(MOVES.values())},
        ),
    )


def state_spec(n_allies: int, n_enemies: int, square: bool = True) -> EntitySpec:
    return EntitySpec(
        groups={"allies": Group(n_allies, UNIT_FEATURES), "enemies": Group(n_enemies, UNIT_FEATURES)},
        team="allies",
        geometry=_map_geometry(square),
    )


def _map_geometry(square: bool) -> Geometry:
    """Positions are shares of the width and of the height, so only on a square map do they turn as a vector."""
    return Geometry(position=("x", "y"), walls=[(0, 1), (0, 1)], fixed=[] if square else [(1, 0), (0, 1)], mirror=True)

"""Names for the columns of SMAC's flat vectors, worked out from an environment's attributes."""

from dataclasses import dataclass
from typing import Any

from entity_envs.errors import EntityError

DIRECTIONS = {"north": (0, 1), "south": (0, -1), "east": (1, 0), "west": (-1, 0)}
_CORNERS = {"north_east": (0.5, 0.5), "south_west": (-0.5, -0.5), "south_east": (0.5, -0.5), "north_west": (-0.5, 0.5)}
AROUND = {**DIRECTIONS, **_CORNERS}
"""Where the game samples the terrain."""

_V1_TYPES = {
    "stalkers_and_zealots": ("stalker", "zealot"),
    "colossi_stalkers_zealots": ("colossus", "stalker", "zealot"),
    "MMM": ("marauder", "marine", "medivac"),
    "bane": ("baneling", "zergling"),
}
_ALLY_TYPES = _V1_TYPES | {
    "protoss_gen": ("stalker", "zealot", "colossus"),
    "terran_gen": ("marine", "marauder", "medivac"),
    "zerg_gen": ("zergling", "hydralisk", "baneling"),
}
_ENEMY_TYPES = _ALLY_TYPES | {"stalkers_and_zealots": ("zealot", "stalker")}


@dataclass(frozen=True)
class Columns:
    """The blocks of an observation and the rows of the state, without last actions and timesteps."""

    move: list[str]
    enemy: list[str]
    ally: list[str]
    own: list[str]
    state_ally: list[str]
    state_enemy: list[str]


def is_v2(game: Any) -> bool:
    return hasattr(game, "obs_starcraft")


def only_if(condition: Any, *names: str) -> list[str]:
    return list(names) if condition else []


def columns_of(game: Any) -> Columns:
    """Name the columns, and check their number against the environment's own size functions."""
    v2 = is_v2(game)
    if v2:
        _refuse_unsupported(game)
    ally_types, enemy_types = _type_names(game, _ALLY_TYPES), _type_names(game, _ENEMY_TYPES)
    ally_shield = only_if(game.shield_bits_ally, "shield")
    enemy_shield = only_if(game.shield_bits_enemy, "shield")
    capabilities = [
        *only_if(v2 and game.stochastic_attack, "attack_probability"),
        *only_if(v2 and game.stochastic_health, "health_level"),
    ]
    facing = only_if(v2 and game.conic_fov, "facing_x", "facing_y")
    offset = ["distance", "dx", "dy"]
    columns = Columns(
        move=[
            *(f"can_move_{direction}" for direction in DIRECTIONS),
            *only_if(game.obs_pathing_grid, *(f"walkable_{point}" for point in AROUND)),
            *only_if(game.obs_terrain_height, *(f"height_{point}" for point in (*AROUND, "here"))),
        ],
        enemy=["attackable", *offset, *only_if(game.obs_all_health, "health", *enemy_shield), *enemy_types],
        ally=[
            "visible",
            *offset,
            *only_if(game.obs_all_health, "health", *ally_shield),
            *capabilities,
            *ally_types,
        ],
        own=[
            *only_if(game.obs_own_health, "health", *ally_shield),
            *capabilities,
            *only_if(v2 and game.obs_own_pos, "x", "y"),
            *facing,
            *ally_types,
        ],
        state_ally=["health", "cooldown", "x", "y", *ally_shield, *capabilities, *facing, *ally_types],
        state_enemy=["health", "x", "y", *enemy_shield, *enemy_types],
    )
    _check_sizes(game, columns)
    return columns


def _type_names(game: Any, table: dict[str, tuple[str, ...]]) -> list[str]:
    types = table.get(game.map_type, ())
    if len(types) == game.unit_type_bits:
        return [f"is_{unit_type}" for unit_type in types]
    if "medivac" in types:
        raise EntityError(
            f"unit_type_bits={game.unit_type_bits} is not supported with map_type={game.map_type!r}: "
            f"Medivacs are recognised by the last of {len(types)} type bits."
        )
    return [f"is_type_{bit}" for bit in range(game.unit_type_bits)]


def _refuse_unsupported(game: Any) -> None:
    if not game.obs_starcraft:
        raise EntityError("obs_starcraft=False is not supported: it leaves no entities to observe.")
    if game.map_type in _V1_TYPES:
        raise EntityError(
            f"map_name={game.map_name!r} is not supported in SMACv2, which misreads its unit types. "
            f"Use smac/{game.map_name}."
        )


def _check_sizes(game: Any, columns: Columns) -> None:
    last_action = game.n_actions if game.obs_last_action else 0
    unused = int(game.obs_timestep_number and not is_v2(game))  # v1 ends the own block with a constant 0
    expected = {
        "get_obs_move_feats_size": len(columns.move),
        "get_obs_enemy_feats_size": (game.n_enemies, len(columns.enemy)),
        "get_obs_ally_feats_size": (game.n_agents - 1, len(columns.ally) + last_action),
        "get_obs_own_feats_size": len(columns.own) + unused,
        "get_ally_num_attributes": len(columns.state_ally),
        "get_enemy_num_attributes": len(columns.state_enemy),
    }
    for method, size in expected.items():
        reported = getattr(game, method)()
        if (tuple(reported) if isinstance(size, tuple) else reported) != size:
            raise unknown_layout(f"{method}() is {reported}", size)


def unknown_layout(found: str, expected: Any) -> EntityError:
    return EntityError(
        f"{found}, but the environment's settings call for {expected}. "
        "Its layout is not that of oxwhirl's SMAC or SMACv2: declare it with entity_envs.wrap."
    )

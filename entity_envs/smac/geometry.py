"""Which of SMAC's features and actions turn with the map. North is +y."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from entity_envs.geometry import Geometry, Point, Vector
from entity_envs.smac.actions import Actions
from entity_envs.smac.columns import AROUND, DIRECTIONS
from entity_envs.spec import EntitySpec


def with_geometry(spec: EntitySpec, game: Any, actions: Actions, edges: tuple[float, float]) -> EntitySpec:
    """Declare the vectors that the spec has.

    :param edges: the least and the greatest of its `x`, and of its `y`
    """
    present = {name for names in spec.features.values() for name in names}
    vectors: list[Vector] = [
        _named("can_move", DIRECTIONS),
        _named("walkable", AROUND),
        _named("height", AROUND),
        ("facing_x", "facing_y"),
        _named("last", DIRECTIONS),
        _named("last_look", actions.looks),
    ]
    headings: dict[str, Sequence[Point]] = {"move": list(DIRECTIONS.values()), "look": list(actions.looks.values())}
    # SMACv2's own maps are open squares. Others have terrain and routes that no feature shows, and any shape.
    open_square = game.map_name.startswith("10gen_")
    geometry = Geometry(
        offset=("dx", "dy") if "dx" in present else (),
        vectors=[vector for vector in vectors if present & set(vector)],
        directions={name: each for name, each in headings.items() if name in spec.action_slices},
        position=("x", "y") if "x" in present else (),
        walls=[edges, edges] if "x" in present else (),
        fixed=() if open_square else [(1, 0), (0, 1)],
        mirror=True,
    )
    return replace(spec, geometry=geometry)


def _named(prefix: str, directions: Mapping[str, Point]) -> Vector:
    return {f"{prefix}_{name}": direction for name, direction in directions.items()}

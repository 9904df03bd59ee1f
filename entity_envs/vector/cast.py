"""Who the agents of a batch are. It is saved with a model, so that the model can play in a user's own loop."""

from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np
from gymnasium import spaces

from entity_envs.hybrid import Hybrid
from entity_envs.spaces import Choices, boxes_in, choices_of, hybrid_of
from entity_envs.spec import EntitySpec
from entity_envs.vector.worlds import WorldsInfo

Cast = dict[str, Any]
"""Plain values, which JSON can hold:

- "team": the name of the team in the seats
- "teams": by team, the names of its agents
- "role_of": by agent, its role, if the team has roles
- "roles": the game's own "spec" and "action_space", where the batch's differ: by role, or under "" for all
- "padded": whether the policy met a mixture's variants padded to one size
- "walls_differ": whether those variants have other walls
- "game": what a run trained on, if it was one: its "env", "env_arg", "teams", "opponent" and "steps"
"""


def with_cast(whole: WorldsInfo, variants: list[WorldsInfo]) -> Any:
    """A copy of the observation space that has a `cast`. A policy finds it there, and SB3 saves it."""
    space: Any = copy(whole.observation_space)
    space.cast = _cast_of(variants)
    return space


def _cast_of(infos: list[WorldsInfo]) -> Cast:
    teams: dict[str, list[str]] = {}
    role_of: dict[str, str] = {}
    roles = {}
    walls = set()
    for info in infos:
        for team, its_info in info.teams.items():
            teams[team] = list(dict.fromkeys([*teams.get(team, ()), *map(str, its_info.agents)]))
        role_of |= {str(agent): role for agent, role in info.role_of.items()}
        for role, (space, action_space) in info.game_spaces.items():
            roles[role] = {"spec": space.spec.to_dict(), "action_space": describe_actions(action_space)}
        if geometry := info.observation_space.spec.geometry:
            walls.add((geometry.walls, geometry.centre))
    return {
        "team": infos[0].team,
        "teams": teams,
        "role_of": role_of,
        "roles": roles,
        "padded": len(infos) > 1,
        "walls_differ": len(walls) > 1,
    }


def describe_actions(space: Any) -> dict[str, Any] | None:
    """A Box, or those of a hybrid, as plain values. None for choices, which follow from the spec."""
    if isinstance(space, Choices):
        return None
    if isinstance(space, Hybrid):
        return {"boxes": list(map(describe_actions, boxes_in(space)))}
    # As text, because JSON has no infinity.
    return {"low": space.low.astype(str).tolist(), "high": space.high.astype(str).tolist(), "dtype": space.dtype.name}


def action_space_from(described: Mapping[str, Any] | None, spec: EntitySpec) -> Any:
    if described is None:
        return choices_of(spec)
    if "boxes" in described:
        return hybrid_of(spec, [action_space_from(box, spec) for box in described["boxes"]])
    low, high = (np.array(described[bound]).astype(described["dtype"]) for bound in ("low", "high"))
    return spaces.Box(low, high, dtype=described["dtype"])

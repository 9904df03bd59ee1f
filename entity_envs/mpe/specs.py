"""The specs of a scenario, from its row of the table and its counts of bodies. They need no mpe2."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from entity_envs.geometry import Geometry, Point
from entity_envs.mpe import features as f
from entity_envs.mpe.actions import TeamActions
from entity_envs.mpe.features import Field
from entity_envs.mpe.scenarios import SCENARIOS, Rows, Scenario, Sight
from entity_envs.spec import EntitySpec, Group

Counts = Mapping[str, int]
"""The number of bodies of each kind."""

_FULL_SIGHT = Sight()
_OFFSET = ("dx", "dy")


def spread_specs(
    n_agents: int = 3, sight: Sight = _FULL_SIGHT, *, continuous: bool = False
) -> tuple[EntitySpec, EntitySpec]:
    """The specs of simple_spread's observation and state."""
    counts = {"agent": n_agents, "landmark": n_agents}
    return specs(SCENARIOS["simple_spread"], "agents", counts, sight, continuous=continuous)


def tag_specs(
    n_predators: int = 3,
    n_prey: int = 1,
    n_obstacles: int = 2,
    sight: Sight = _FULL_SIGHT,
    *,
    team: str = "predators",
    continuous: bool = False,
    half_width: float = 1.0,
) -> tuple[EntitySpec, EntitySpec]:
    """The specs of simple_tag's observation and state."""
    counts = {"adversary": n_predators, "agent": n_prey, "landmark": n_obstacles}
    return specs(replace(SCENARIOS["simple_tag"], edge=half_width), team, counts, sight, continuous=continuous)


def specs(
    scenario: Scenario, team: str, counts: Counts, sight: Sight, *, continuous: bool
) -> tuple[EntitySpec, EntitySpec]:
    """The specs of a team's observation and of the state."""

    def count(rows: Rows) -> int:
        return sum(counts.get(kind, 0) for kind in rows.kinds)

    def seen(rows: Rows) -> Group:
        # An agent has no row for itself.
        slots = count(rows) - all(kind in rows.kinds for kind in scenario.teams[team])
        is_agents = rows.kinds[0] in scenario.agent_kinds
        cap = sight.num_agent_neighbors if is_agents else sight.num_landmark_neighbors
        is_sorted = sight.knn_mode == "compact" and bool(cap or sight.radius or scenario.always_sorted)
        if cap and is_sorted:
            slots = min(slots, cap)
        return Group(slots, [*_OFFSET, *f.names_of(rows.fields)], stable=not is_sorted)

    actions = TeamActions(scenario, team, continuous=continuous)
    observation = EntitySpec(
        own=own_names(scenario, team),
        groups={name: seen(rows) for name, rows in seen_groups(scenario, team).items()},
        actions=actions.groups,
    )
    state = EntitySpec(
        own=f.names_of(scenario.world_state),
        groups={
            name: Group(count(rows), f.names_of([f.POSITION, *rows.fields]))
            for name, rows in state_groups(scenario, team).items()
        },
        team="agents",
    )
    return _with_geometry(observation, scenario, actions.directions), _with_geometry(state, scenario, {})


def _with_geometry(spec: EntitySpec, scenario: Scenario, directions: Mapping[str, Sequence[Point]]) -> EntitySpec:
    """Declare those of mpe2's vectors that the spec has, unless nothing in it has a place."""
    present = {name for names in spec.features.values() for name in names}
    offset, position, *vectors = (
        names if names[0] in present else ()
        for names in (_OFFSET, f.POSITION.names, f.VELOCITY.names, f.GOAL_OFFSET.names)
    )
    if not offset and not position:
        return spec
    walls = [(-scenario.edge, scenario.edge)] * 2 if scenario.edge else []
    vectors = [vector for vector in vectors if vector]
    return replace(
        spec, geometry=Geometry(offset, vectors, directions, position, walls=walls, fixed=scenario.fixed, mirror=True)
    )


def role_flags(kinds: Iterable[str]) -> list[Field]:
    """A flag for each kind, where there is more than one."""
    flags = [f.is_kind(kind) for kind in kinds]
    return flags if len(flags) > 1 else []


def own_names(scenario: Scenario, team: str) -> list[str]:
    """The own features of all of the team's roles."""
    roles = scenario.teams[team]
    fields = [field for role in roles.values() for field in role.own]
    return list(dict.fromkeys(f.names_of([*fields, *role_flags(roles)])))


def seen_groups(scenario: Scenario, team: str) -> dict[str, Rows]:
    """The groups of all of the team's roles."""
    return {name: rows for role in scenario.teams[team].values() for name, rows in role.groups.items()}


def state_groups(scenario: Scenario, team: str) -> dict[str, Rows]:
    members = list(scenario.teams[team])
    sides = {"agents": members, "opponents": [kind for kind in scenario.agent_kinds if kind not in members]}
    agents = {
        name: Rows(kinds, [f.VELOCITY, *role_flags(kinds), *scenario.agent_state])
        for name, kinds in sides.items()
        if kinds
    }
    return {**agents, **scenario.landmarks}

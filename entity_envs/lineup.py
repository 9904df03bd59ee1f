"""Which agents a name stands for, be it a team's or a role's."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from entity_envs.errors import EntityError

Lineup = Mapping[str, Sequence[Any]]
"""Agents, by the name of their team or role."""

OTHERS = "others"
"""The team of the agents that no name stands for."""


def starts_name(prefix: str, agent: Any) -> bool:
    """Whether the agent's name starts so. A number is never cut in two, so boat_1 doesn't start boat_10."""
    name = str(agent)
    return name.startswith(prefix) and not (prefix[-1:].isdigit() and name[len(prefix) :][:1].isdigit())


def name_for(agent: Any, names: Collection[Any], agents: Collection[Any], known: Lineup) -> Any:
    """Among `names`: the agent's own, its team's among the `known`, or the longest that starts its own. Else None."""
    if agent in names:
        return agent
    if teams := [name for name in names if agent in known.get(name, ())]:
        return teams[0]
    prefixes = [name for name in names if isinstance(name, str) and name not in agents and name not in known]
    return max((prefix for prefix in prefixes if starts_name(prefix, agent)), key=len, default=None)


def lineup_of(kind: str, names: Sequence[str], agents: Sequence[Any], known: Lineup) -> dict[Any, list[Any]]:
    """The agents that each name stands for. Those that are left over come last, under None."""
    lineup: dict[Any, list[Any]] = {name: [] for name in names}
    for agent in agents:
        lineup.setdefault(name_for(agent, names, agents, known), []).append(agent)
    if empty := [name for name, members in lineup.items() if not members]:
        choices = f"one of {', '.join(map(str, known))}, or " if known else ""
        raise EntityError(
            f"The {kind} {empty[0]!r} has none of the agents {list(agents)}. Give {choices}the start of their names."
        )
    return lineup


def sides_in(
    teams: Sequence[str], agents: list[Any], known: Lineup, role_of: Mapping[Any, str]
) -> dict[str, list[Any]]:
    """The agents of each team, or of one if none is named. Those left over stay in the teams that the game knows."""
    if not teams:
        return {"": agents}
    lineup = lineup_of("team", teams, agents, known)
    for agent in lineup.pop(None, ()):
        team = next((name for name in known if agent in known[name]), role_of.get(agent, OTHERS))
        lineup.setdefault(team, []).append(agent)
    if len(lineup) < 2:
        raise EntityError(
            f"All of {agents} are in the team {teams[0]!r}, so it has no opponent. "
            "For several teams, wrap the whole game: without team= and others=."
        )
    return lineup

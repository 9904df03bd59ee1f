"""Which agents a name stands for, be it a team's or a role's."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from entity_envs.errors import EntityError

Lineup = Mapping[str, Sequence[Any]]
"""Agents, by the name of their team or role."""


def name_for(agent: Any, names: Collection[Any], agents: Collection[Any], known: Lineup) -> Any:
    """Among `names`: the agent's own, its team's among the `known`, or the longest that starts its own. Else None."""
    if agent in names:
        return agent
    if teams := [name for name in names if agent in known.get(name, ())]:
        return teams[0]
    prefixes = [name for name in names if isinstance(name, str) and name not in agents and name not in known]
    return max(filter(str(agent).startswith, prefixes), key=len, default=None)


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

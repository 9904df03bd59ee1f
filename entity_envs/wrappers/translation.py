"""What `wrap` was told about a game of several agents, and what of it holds for each agent and team."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from entity_envs.errors import EntityError
from entity_envs.lineup import Lineup, name_for
from entity_envs.spec import EntitySpec
from entity_envs.wrappers.actions import ToAction
from entity_envs.wrappers.translator import StateReader, ToEntities, Translator


@dataclass(frozen=True)
class Translation:
    """The arguments of `wrap`. A dict's keys are agents, teams, or the starts of agents' names.

    :param agents: all of the game's
    :param teams: the agents of each team that was named
    """

    agents: Sequence[Any]
    spec: EntitySpec | Mapping[Any, EntitySpec]
    to_entities: ToEntities | Mapping[Any, ToEntities]
    to_action: ToAction | Mapping[Any, ToAction] | None
    state_spec: EntitySpec | Mapping[Any, EntitySpec] | None
    to_state: ToEntities | Mapping[Any, ToEntities] | None
    teams: Lineup
    sides_alike: bool

    def __post_init__(self) -> None:
        spec, to_state = self.state_spec, self.to_state
        if isinstance(spec, Mapping) and isinstance(to_state, Mapping) and spec.keys() != to_state.keys():
            raise EntityError(f"state_spec has the keys {list(spec)}, but to_state has {list(to_state)}.")

    def roles(self, agents: Sequence[Any]) -> dict[Any, str]:
        """Each agent's key in the dict of specs. Empty if there is one spec."""
        if not isinstance(self.spec, Mapping):
            return {}
        return {agent: str(self._key(agent, "spec")) for agent in agents}

    def translators(self, agents: Sequence[Any], action_space_of: Callable[[Any], Any]) -> list[Translator]:
        """One for each set of these agents that have all in common."""
        role_of = self.roles(agents)
        alike: dict[tuple[Any, ...], dict[Any, int]] = {}
        game_spaces = []
        for index, agent in enumerate(agents):
            game_space = action_space_of(agent)
            if game_space not in game_spaces:
                game_spaces.append(game_space)
            functions = id(self._entry(agent, "to_entities")), id(self._entry(agent, "to_action"))
            alike.setdefault((role_of.get(agent), game_spaces.index(game_space), functions), {})[agent] = index

        translators = []
        first_of_role: dict[str | None, Translator] = {}
        for (role, space_index, _), ids in alike.items():
            agent = next(iter(ids))
            translator = Translator(
                ids,
                replace(self._entry(agent, "spec"), n_agents=len(agents)),
                game_spaces[space_index],
                self._entry(agent, "to_entities"),
                self._entry(agent, "to_action"),
            )
            first = first_of_role.setdefault(role, translator)
            if translator.actions.space != first.actions.space:
                raise EntityError(
                    f"{agent} has actions {translator.actions.space}, but {first.agents[0]} has {first.actions.space}. "
                    "Give spec as a dict by team or role, "
                    "or name the team that learns with team=, and a policy for the rest with others=."
                )
            translators.append(translator)
        return translators

    def state_readers(self, lineup: Lineup) -> dict[str, StateReader | None]:
        """By team. A dict needs an entry for the first, and any other that has none has no state."""
        readers: dict[str, StateReader | None] = dict.fromkeys(lineup)
        if self.state_spec is None:
            return readers
        tables = [each for each in (self.state_spec, self.to_state) if isinstance(each, Mapping)]
        for index, (team, members) in enumerate(lineup.items()):
            if index and tables and name_for(members[0], tables[0], self.agents, self.teams) is None:
                continue
            spec = self._entry(members[0], "state_spec")
            if len(lineup) > 1 and not tables:
                # In a state that all teams share, only its name can tell which group is this one.
                is_ours = team in spec.groups and spec.groups[team].slots == len(members)
                spec = replace(spec, team=team if is_ours else None)
            readers[team] = StateReader(spec, self._entry(members[0], "to_state"))
        return readers

    def _entry(self, agent: Any, argument: str) -> Any:
        value = getattr(self, argument)
        return value[self._key(agent, argument)] if isinstance(value, Mapping) else value

    def _key(self, agent: Any, argument: str) -> Any:
        key = name_for(agent, getattr(self, argument), self.agents, self.teams)
        if key is None:
            raise EntityError(f"{argument} has no entry for {agent}, its team, or the start of its name.")
        return key

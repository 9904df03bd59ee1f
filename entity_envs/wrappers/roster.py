"""Who is in play in a PettingZoo game, and whether the game keeps PettingZoo's rules about that."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from entity_envs.errors import EntityError

_ALL_AGENTS = "__all__"  # RLlib's key for the end of the episode.


def possible_agents_of(env: Any) -> list[Any]:
    agents = getattr(env, "possible_agents", None)
    if agents is None or isinstance(agents, str) or len(agents) == 0:
        raise EntityError(
            f"{type(env).__name__} needs possible_agents: a list, set before the first reset, "
            "of every agent that can ever be in play. Each gets a slot."
        )
    if repeated := [agent for agent, count in Counter(agents).items() if count > 1]:
        raise EntityError(f"possible_agents lists {repeated[0]!r} twice.")
    return list(agents)


def refuse_unless_by_agent(**results: Any) -> None:
    for name, values in results.items():
        if not isinstance(values, Mapping):
            raise EntityError(f"The game's {name} are a {type(values).__name__}, not a dict by agent.")


class Roster:
    """Follows a game's agents through an episode. It raises where the game's meaning can't be told.

    `breach` is the first broken rule that still leaves a likely meaning. Play goes on, and `check` reports it.
    `cut_short` holds the agents that the last step truncated, and didn't terminate.
    `waiting` holds those in play that it gave no observation, and `has_waits` says whether any ever was.
    """

    def __init__(self, game: Any) -> None:
        self._game = game
        self._possible = set(possible_agents_of(game))
        self.playing: list[Any] = []
        self.steps = 0
        self.has_waits = False
        self.breach: str | None = None
        self.cut_short: set[Any] = set()
        self.waiting: set[Any] = set()
        self._left: set[Any] = set()

    def start(self, raw: Mapping) -> None:
        self.playing, self.steps, self._left = self._listed(), 0, set()
        self._note_waiting(raw)
        if not self.playing:
            raise EntityError("The game's agents are empty after reset, which must put some in play again.")

    def update(self, raw: Mapping, rewards: Mapping, terminations: Mapping, truncations: Mapping) -> None:
        self.steps += 1
        done = {agent for flags in (terminations, truncations) for agent, flag in flags.items() if flag}
        # Some games leave finished agents in their list.
        before, self.playing = self.playing, [agent for agent in self._listed() if agent not in done]
        self._note_waiting(raw)
        strangers = [agent for agent in rewards if agent not in self._possible]
        if strangers and (unpaid := [agent for agent in before if agent not in rewards]):
            raise EntityError(
                f"The game pays {strangers[0]!r}, which is not in possible_agents, and not {unpaid[0]!r}."
            )
        if self.breach is None and (breach := next(self._breaches(before, raw, rewards, terminations, truncations), 0)):
            self.breach = f"At step {self.steps}, {breach}."
        self._left |= done
        self.cut_short = {agent for agent in done if not terminations.get(agent)}
        if _ALL_AGENTS in done:
            if _ALL_AGENTS in self.cut_short:
                self.cut_short.update(self.playing)
            self.playing = []
            self.waiting = set()

    def _note_waiting(self, raw: Mapping) -> None:
        self.waiting = set(self.playing) - raw.keys()
        self.has_waits = self.has_waits or bool(self.waiting)

    def _listed(self) -> list[Any]:
        if (agents := getattr(self._game, "agents", None)) is None:
            raise EntityError("The game has no agents: reset must set that list to those in play.")
        for agent in agents:
            if agent not in self._possible:
                raise EntityError(f"{agent!r} is in the game's agents, but not in its possible_agents.")
        if len(set(agents)) < len(agents):
            self.breach = self.breach or f"The game's agents list {Counter(agents).most_common(1)[0][0]!r} twice."
        return list(agents)

    def _breaches(
        self, before: list[Any], raw: Mapping, rewards: Mapping, terminations: Mapping, truncations: Mapping
    ) -> Iterator[str]:
        playing = set(self.playing)
        for agent in before:
            if agent not in playing and not (terminations.get(agent) or truncations.get(agent)):
                yield f"{agent!r} left the game's agents without a termination or a truncation"
            is_cut_short = not playing and truncations.get(agent) and not terminations.get(agent)
            if is_cut_short and agent not in raw and not self.has_waits:
                yield f"{agent!r} was truncated without a last observation, from which learners estimate the rest"
        for agent in playing & self._left:
            yield f"{agent!r} is in play again after its termination or truncation"
        for name, values in (("rewards", rewards), ("terminations", terminations), ("truncations", truncations)):
            for agent in before:
                if agent not in values and not self.has_waits:
                    yield f"the game's {name} lack {agent!r}, which was in play"
            for key in values.keys() - self._possible - {_ALL_AGENTS}:
                yield f"the game's {name} hold {key!r}, which is not in possible_agents"
        if playing and (terminations.get(_ALL_AGENTS) or truncations.get(_ALL_AGENTS)):
            yield f"{_ALL_AGENTS!r} ends the episode, but PettingZoo needs a flag for each agent"

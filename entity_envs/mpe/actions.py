"""One action space for a team whose members may move, speak, or do both."""

from collections.abc import Callable, Iterable
from functools import partial
from string import ascii_uppercase

import numpy as np

from entity_envs.mpe.features import kind_of
from entity_envs.mpe.scenarios import Role, Scenario
from entity_envs.spec import EntitySpec, Invariant

MOVES = ("none", "left", "right", "down", "up")
DIRECTIONS = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]], np.float64)
"""Of the five moves."""


class TeamActions:
    """The team's action `groups` with their `directions`, and the span of them that mpe2 takes from each kind of agent.

    Discrete actions have a group for each way of acting. A Box holds the move and then the message.
    """

    def __init__(self, scenario: Scenario, team: str, *, continuous: bool) -> None:
        words = list(ascii_uppercase[: scenario.words])
        labels = {
            "move": list(MOVES),
            "say": words,
            "move_and_say": [f"{move}, {word}" for word in words for move in MOVES],
        }
        used = {kind: _groups_of(role, continuous) for kind, role in scenario.teams[team].items()}
        self.continuous = continuous
        self.groups = [
            Invariant(name, len(labels[name]), labels[name])
            for name in labels
            if any(name in names for names in used.values())
        ]
        directions = {"move": DIRECTIONS.tolist(), "move_and_say": DIRECTIONS.tolist() * len(words)}
        self.directions = {group.name: directions[group.name] for group in self.groups if group.name in directions}
        spec = EntitySpec(actions=self.groups)
        self.size = spec.n_actions
        self._spans = {
            kind: slice(spec.action_slices[names[0]].start, spec.action_slices[names[-1]].stop)
            for kind, names in used.items()
        }

    def span(self, agent: str) -> slice:
        return self._spans[kind_of(agent)]

    def mask(self, agent: str) -> np.ndarray:
        mask = np.zeros(self.size, np.int8)
        mask[self.span(agent)] = 1
        return mask

    def translators(self, agents: Iterable[str]) -> dict[str, Callable[[int], int]] | None:
        """For each agent, the function from the team's discrete action to mpe2's."""
        if self.continuous:
            return None
        by_kind = {kind: partial(_within, span) for kind, span in self._spans.items()}
        return {agent: by_kind[kind_of(agent)] for agent in agents}


def _groups_of(role: Role, continuous: bool) -> list[str]:
    parts = ["move"] * role.moves + ["say"] * role.speaks
    return parts if continuous else ["_and_".join(parts)]


def _within(span: slice, action: int) -> int:
    """Another role's action counts as the agent's first, so that sampling with no mask works."""
    return action - span.start if span.start <= action < span.stop else 0

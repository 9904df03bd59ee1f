"""Our action groups, and the game's numbers for them.

The game has one range of target actions: enemy t for a fighter, agent t for a Medivac.
We keep attacks and heals apart, so that each follows the rows of one group.
"""

import math
from typing import Any

import numpy as np

from entity_envs.smac.columns import DIRECTIONS
from entity_envs.spec import ActionGroup, Invariant, Targeted

NO_OP = 0


class Actions:
    """The invariant actions, an attack per enemy row and, if `heals`, a heal per ally row.

    `to_game[agent, action]` is the game's number for an action. `looks` gives the direction of each look.
    """

    def __init__(self, game: Any, *, heals: bool) -> None:
        n_agents, first_target = game.n_agents, game.n_actions_no_attack
        labels = ["no_op", "stop", *DIRECTIONS]
        self.groups: list[ActionGroup] = [
            Invariant("no_op"),
            Invariant("stop"),
            Invariant("move", len(DIRECTIONS), list(DIRECTIONS)),
        ]
        n_looks = first_target - len(labels)
        self.looks = {f"{angle:g}": _heading(angle) for angle in (360 * look / n_looks for look in range(n_looks))}
        if self.looks:
            self.groups.append(Invariant("look", n_looks, list(self.looks)))
            labels += [f"look_{angle}" for angle in self.looks]
        self.last_action_features = [f"last_{label}" for label in (*labels, "target")]

        self.groups.append(Targeted("attack", "enemies"))
        self._attacks = slice(first_target, first_target + game.n_enemies)
        self.to_game = np.tile(np.arange(self._attacks.stop), (n_agents, 1))
        self._agents = np.arange(n_agents)[:, None]
        if heals:
            self.groups.append(Targeted("heal", "allies"))
            rows = np.arange(n_agents - 1)
            self.to_game = np.hstack([self.to_game, first_target + rows + (rows >= self._agents)])

        # With more allies than enemies, SMAC v1 has no number for healing the last ones.
        self._exists = self.to_game < game.n_actions
        self._columns = np.where(self._exists, self.to_game, NO_OP)

    def mask(self, available: np.ndarray, medivac: np.ndarray) -> np.ndarray:
        """The game's mask [agents, its actions] and who is a Medivac [agents] -> [agents, our actions]."""
        mask = available[self._agents, self._columns] & self._exists
        mask[medivac, self._attacks] = 0
        mask[~medivac, self._attacks.stop :] = 0
        return mask

    def without_target_index(self, one_hot: np.ndarray) -> np.ndarray:
        """Last actions [..., the game's actions] -> [..., `last_action_features`].

        The index of a target would tie a feature to the order of the slots.
        """
        first = self._attacks.start
        return np.concatenate([one_hot[..., :first], one_hot[..., first:].sum(-1, keepdims=True)], -1)


def _heading(degrees: float) -> tuple[float, float]:
    return round(math.cos(math.radians(degrees)), 12), round(math.sin(math.radians(degrees)), 12)

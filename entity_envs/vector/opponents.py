"""Worlds whose other teams are played by policies, each in one call for all worlds."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from entity_envs.arrays import all_on_host
from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays, take
from entity_envs.vector.playing import RANDOM as RANDOM
from entity_envs.vector.playing import TeamPlayer, team_player
from entity_envs.vector.worlds import Worlds, WorldsStep, WorldsWrapper


class Opponent:
    """Plays one team in some of the worlds.

    :param worlds: the indices of those that it is given
    :ivar in_charge: for each of them, whether the present episode is its to play
    """

    def __init__(self, player: TeamPlayer, worlds: np.ndarray) -> None:
        self.player = player
        self.worlds = worlds
        self.in_charge = np.zeros(len(worlds), bool)

    def act(self, obs: Arrays, starts: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> None:
        """Fill in the `actions` of the worlds that it is in charge of. Arrays cover all worlds."""
        chosen = self.player.act(take(obs, self.worlds), starts[self.worlds], rng)
        chosen = chosen.reshape(len(self.worlds), *actions.shape[1:])
        actions[self.worlds[self.in_charge]] = chosen[self.in_charge]

    def snapshot(self) -> dict[str, Any]:
        return self.player.snapshot() | {"worlds": self.worlds, "in_charge": self.in_charge.copy()}

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        self.player.restore(snapshot)
        self.in_charge[:] = snapshot.get("in_charge", True)


class Against(WorldsWrapper):
    """Any other team that is given no actions is played by its opponents: at random, until `set_opponents`."""

    def __init__(self, inner: Worlds) -> None:
        super().__init__(inner)
        self._opponents: dict[str, list[Opponent]] = {team: [] for team in self.info.others}
        self._leaving: dict[str, list[Opponent]] = {team: [] for team in self.info.others}
        self._obs: dict[str, Arrays] = {}
        self._starts = np.ones(self.n_worlds, bool)
        self._rng = np.random.default_rng()
        self.set_opponents(RANDOM)

    def set_opponents(self, players: Any) -> None:
        """They take over in each world when an episode starts there."""
        by_team = players if isinstance(players, Mapping) else dict.fromkeys(self.info.others, players)
        for team, info in self.info.others.items():
            if team not in by_team:
                continue
            each = by_team[team] if isinstance(by_team[team], list | tuple) else [by_team[team]]
            if not each:
                raise EntityError(f"The list of opponents for {team!r} is empty.")
            arriving = []
            for index, player in enumerate(each[: self.n_worlds]):
                arriving.append(Opponent(team_player(player, info), np.arange(index, self.n_worlds, len(each))))
            self._leaving[team] += self._opponents[team]
            self._opponents[team] = arriving
            self._hand_over(team)

    @property
    def opponents_are_changing(self) -> bool:
        return any(self._leaving.values())

    def reset_teams(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> dict[str, Arrays]:
        if seeds[0] is not None:
            self._rng = np.random.default_rng([seeds[0], 1])
        self._starts = np.ones(self.n_worlds, bool)
        self._obs = self.inner.reset_teams(seeds, options)
        return self._obs

    def step_teams(self, actions: Mapping[str, Any], with_state: Collection[str] = ()) -> dict[str, WorldsStep]:
        if not self._obs:
            raise EntityError("No episode is under way: call reset() before step().")
        theirs = {team: self._act(team) for team in self.info.others if team not in actions}
        steps = self.inner.step_teams({**actions, **theirs}, with_state)
        self._obs = {team: step.obs for team, step in steps.items()}
        self._starts = steps[self.info.team].ended
        return steps

    def snapshot(self) -> Any:
        inner = self.inner.snapshot()
        if inner is None:
            return None
        return {
            "inner": inner,
            "starts": self._starts,
            "rng": self._rng.bit_generator.state,
            "opponents": {team: [one.snapshot() for one in each] for team, each in self._opponents.items()},
            "leaving": {team: [one.snapshot() for one in each] for team, each in self._leaving.items()},
        }

    def restore(self, snapshot: Any) -> None:
        """Set the same opponents first. One that was leaving becomes a copy of the first, with its own weights."""
        self.inner.restore(snapshot["inner"])
        self._obs = self.inner.observe_teams()
        self._starts = np.array(snapshot["starts"])
        self._rng.bit_generator.state = snapshot["rng"]
        for team, each in self._opponents.items():
            leaving = snapshot.get("leaving", {}).get(team, [])
            self._leaving[team] = [Opponent(each[0].player.copy(), np.array(saved["worlds"])) for saved in leaving]
            for opponent, saved in zip(self._leaving[team] + each, leaving + snapshot["opponents"][team], strict=True):
                opponent.restore(saved)

    def _act(self, team: str) -> np.ndarray:
        self._hand_over(team)
        space = self.info.others[team].action_space
        obs = all_on_host(self._obs[team])
        actions = np.zeros((*obs["own"].shape[:2], *(space.shape or ())), space.dtype)
        for opponent in self._leaving[team] + self._opponents[team]:
            if opponent.in_charge.any():
                opponent.act(obs, self._starts, actions, self._rng)
        return actions

    def _hand_over(self, team: str) -> None:
        """Give the latest opponents the worlds in which an episode starts."""
        for opponent in self._opponents[team]:
            opponent.in_charge |= self._starts[opponent.worlds]
        for opponent in self._leaving[team]:
            opponent.in_charge &= ~self._starts[opponent.worlds]
        self._leaving[team] = [opponent for opponent in self._leaving[team] if opponent.in_charge.any()]

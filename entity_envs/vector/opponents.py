"""Worlds whose other teams are played by policies, each in one call for all worlds."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from entity_envs.arrays import all_on_host
from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays, random_actions, take
from entity_envs.spec import EntitySpec
from entity_envs.vector.additions import Additions
from entity_envs.vector.worlds import Worlds, WorldsInfo, WorldsStep, WorldsWrapper

RANDOM = "random"


class Opponent:
    """Plays one team in some of the worlds, with the roles, history and sides that its player was trained with.

    :param player: "random", or anything with SB3's `predict`. An entity policy is fitted to the team's size.
    :param worlds: the indices of those that it is given
    :ivar in_charge: for each of them, whether the present episode is its to play
    """

    def __init__(self, player: Any, info: WorldsInfo, worlds: np.ndarray) -> None:
        if player != RANDOM and not hasattr(player, "predict"):
            raise EntityError(f'An opponent is "random", or has a predict method, as a model does. Got {player!r}.')
        policy = getattr(player, "policy", player)
        space = getattr(policy, "observation_space", None)
        self.worlds = worlds
        self.in_charge = np.zeros(len(worlds), bool)
        self._additions = Additions.like(getattr(space, "spec", None) or EntitySpec(), info)
        self._info = self._additions.info
        self._player = player
        self._memory = None
        if hasattr(policy, "playing"):
            self._player = policy.playing(self._info.observation_space, info.action_space)
        elif hasattr(space, "normalization"):
            raise EntityError("This opponent needs its EntityNormalize, which only an entity policy brings along.")

    def act(self, obs: Arrays, starts: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> None:
        """Fill in the `actions` of the worlds that it is in charge of. Arrays cover all worlds."""
        info = self._info
        starts = starts[self.worlds]
        obs = self._additions.show(take(obs, self.worlds), starts)
        if self._player == RANDOM:
            chosen = random_actions(obs, info.observation_space.spec, info.action_space, rng)
        else:
            n_seats = len(starts) * len(info.agents)
            per_seat = {key: array.reshape(n_seats, *array.shape[2:]) for key, array in obs.items()}
            greedy = not getattr(self._player, "stochastic", True)  # Or a Q-learner would explore.
            starts_per_seat = starts.repeat(len(info.agents))
            chosen, self._memory = self._player.predict(per_seat, self._memory, starts_per_seat, deterministic=greedy)
        chosen = np.reshape(chosen, (len(starts), *actions.shape[1:])).astype(actions.dtype)
        self._additions.remember(chosen)
        actions[self.worlds[self.in_charge]] = chosen[self.in_charge]

    def snapshot(self) -> dict[str, Any]:
        return {"memory": self._memory, "additions": self._additions.snapshot()}

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        self.in_charge[:] = True
        self._memory = snapshot["memory"]
        self._additions.restore(snapshot["additions"])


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
                arriving.append(Opponent(player, info, np.arange(index, self.n_worlds, len(each))))
            self._leaving[team] += self._opponents[team]
            self._opponents[team] = arriving
            self._hand_over(team)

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

    def observe_others(self) -> dict[str, Arrays]:
        return {team: self._obs[team] for team in self.info.others}

    def snapshot(self) -> Any:
        """It holds no players. After a `restore`, the latest opponents play all worlds."""
        inner = self.inner.snapshot()
        if inner is None:
            return None
        opponents = {team: [opponent.snapshot() for opponent in each] for team, each in self._opponents.items()}
        return {"inner": inner, "starts": self._starts, "rng": self._rng.bit_generator.state, "opponents": opponents}

    def restore(self, snapshot: Any) -> None:
        self.inner.restore(snapshot["inner"])
        self._obs = self.inner.observe_teams()
        self._starts = np.array(snapshot["starts"])
        self._rng.bit_generator.state = snapshot["rng"]
        for team, each in self._opponents.items():
            self._leaving[team] = []
            for opponent, saved in zip(each, snapshot["opponents"][team], strict=True):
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

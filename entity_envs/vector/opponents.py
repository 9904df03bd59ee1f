"""Worlds whose other teams are played by policies, each in one call for all worlds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from entity_envs.arrays import on_host
from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays, random_actions, take
from entity_envs.spec import EntitySpec
from entity_envs.vector.additions import Additions
from entity_envs.vector.worlds import Worlds, WorldsInfo, WorldsStep, WorldsWrapper

RANDOM = "random"


class Opponent:
    """Plays one team in some of the worlds, with the roles, history and sides that its player was trained with.

    :param player: "random", or anything with SB3's `predict`. An entity policy is fitted to the team's size.
    """

    def __init__(self, player: Any, info: WorldsInfo, worlds: np.ndarray) -> None:
        if player != RANDOM and not hasattr(player, "predict"):
            raise EntityError(f'An opponent is "random", or has a predict method, as a model does. Got {player!r}.')
        policy = getattr(player, "policy", player)
        space = getattr(policy, "observation_space", None)
        self._additions = Additions.like(getattr(space, "spec", None) or EntitySpec(), info)
        self._info, self._worlds, self._player, self._memory = self._additions.info, worlds, player, None
        if hasattr(policy, "playing"):
            self._player = policy.playing(self._info.observation_space, info.action_space)
        elif hasattr(space, "normalization"):
            raise EntityError("This opponent needs its EntityNormalize, which only an entity policy brings along.")

    def act(self, obs: Arrays, starts: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> None:
        """Fill in its worlds' `actions`. Arrays cover all worlds."""
        info, starts = self._info, starts[self._worlds]
        obs = self._additions.show(take(obs, self._worlds), starts)
        if self._player == RANDOM:
            chosen = random_actions(obs, info.observation_space.spec, info.action_space, rng)
        else:
            by_slot = {
                key: array.reshape(len(starts) * len(info.agents), *array.shape[2:]) for key, array in obs.items()
            }
            greedy = not getattr(self._player, "stochastic", True)  # Or a Q-learner would explore.
            starts_by_slot = starts.repeat(len(info.agents))
            chosen, self._memory = self._player.predict(by_slot, self._memory, starts_by_slot, deterministic=greedy)
        actions[self._worlds] = np.reshape(chosen, (len(starts), *actions.shape[1:]))
        self._additions.remember(actions[self._worlds])

    def snapshot(self) -> dict[str, Any]:
        return {"memory": self._memory, "additions": self._additions.snapshot()}

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        self._memory = snapshot["memory"]
        self._additions.restore(snapshot["additions"])


class Against(WorldsWrapper):
    """The other teams play at random until `set_opponents` says otherwise."""

    def __init__(self, inner: Worlds) -> None:
        super().__init__(inner)
        self._opponents: dict[str, list[Opponent]] = {}
        self._rng, self._starts = np.random.default_rng(), np.ones(self.n_worlds, bool)
        self.set_opponents(RANDOM)

    def set_opponents(self, players: Any) -> None:
        by_team = players if isinstance(players, Mapping) else dict.fromkeys(self.info.others, players)
        for team, given in ((team, by_team[team]) for team in self.info.others if team in by_team):
            each, worlds = list(given) if isinstance(given, list | tuple) else [given], np.arange(self.n_worlds)
            if not each:
                raise EntityError(f"The list of opponents for {team!r} is empty.")
            self._opponents[team] = [
                Opponent(player, self.info.others[team], worlds[index :: len(each)])
                for index, player in enumerate(each[: self.n_worlds])
            ]

    def reset(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> Arrays:
        if seeds[0] is not None:
            self._rng = np.random.default_rng([seeds[0], 1])
        self._starts = np.ones(self.n_worlds, bool)
        return self.inner.reset(seeds, options)

    def step(self, actions: np.ndarray, with_state: bool = False) -> WorldsStep:
        theirs = {}
        for team, obs in self.observe_others().items():
            info, obs = self.info.others[team], {key: on_host(array) for key, array in obs.items()}
            shape = (self.n_worlds, len(info.agents), *(info.action_space.shape or ()))
            theirs[team] = np.zeros(shape, info.action_space.dtype)
            for opponent in self._opponents[team]:
                opponent.act(obs, self._starts, theirs[team], self._rng)
        self.move_others(theirs)
        step = self.inner.step(actions, with_state)
        self._starts = step.ended
        return step

    def snapshot(self) -> Any:
        if (inner := self.inner.snapshot()) is None:
            return None
        opponents = {team: [opponent.snapshot() for opponent in each] for team, each in self._opponents.items()}
        return {"inner": inner, "starts": self._starts, "rng": self._rng.bit_generator.state, "opponents": opponents}

    def restore(self, snapshot: Any) -> None:
        self.inner.restore(snapshot["inner"])
        self._starts, self._rng.bit_generator.state = np.array(snapshot["starts"]), snapshot["rng"]
        for team, each in self._opponents.items():
            for opponent, saved in zip(each, snapshot["opponents"][team], strict=True):
                opponent.restore(saved)

"""A trained policy that plays by itself: in a user's own loop, as an opponent, or to be scored."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch as th

from entity_envs.errors import EntityError
from entity_envs.spaces import EntitySpace
from entity_envs.spec import EntitySpec
from entity_envs.vector.additions import Additions
from entity_envs.vector.embedding import Embedding
from entity_envs.vector.playing import TeamPlayer
from entity_envs.vector.worlds import WorldsInfo
from policies.player import folder as player_folder
from policies.player.seating import Seating
from policies.sb3.base import BaseEntityPolicy
from policies.transfer import check_same_features, policy_of

Play = Literal["greedy", "sampled"]


class Player:
    """It keeps its policy's memory, history, roles and statistics, and plays at any size that the network fits.

    :ivar play: "greedy" takes the best actions, and "sampled" draws them
    :ivar score: a line about how well it plays, for the README that `save` writes
    """

    def __init__(self, policy: BaseEntityPolicy, play: Play = "greedy", score: str | None = None) -> None:
        if play not in ("greedy", "sampled"):
            raise EntityError(f'A player\'s play is "greedy" or "sampled", not {play!r}.')
        self.policy = policy
        self.play = play
        self.score = score
        self._env: Any = None
        self._seating: Seating | None = None
        self._team_player: TeamPlayer | None = None
        self._starting = True

    @classmethod
    def of(cls, model: Any, play: Play | None = None) -> Self:
        """The player of a model, or of its policy. They share their weights.

        :param play: by default the way that a run's model tested better in, and else greedy
        """
        policy = policy_of(model)
        if not isinstance(policy, BaseEntityPolicy):
            raise EntityError(f"A Player needs an entity policy, and this is a {type(policy).__name__}.")
        return cls(policy, play or getattr(model, "play", "greedy"))

    @classmethod
    def load(cls, folder: str | Path, device: th.device | str = "cpu") -> Self:
        """Open what `save` wrote. It runs no code, so a network of your own must have been imported.

        :param folder: or "shipped/spread", "shipped/battles" or "shipped/football"
        """
        return cls(*player_folder.read(player_folder.located(folder), th.device(device)))

    def save(self, folder: str | Path) -> None:
        """Write the actor's weights as safetensors, its settings as JSON, and a README."""
        player_folder.write(Path(folder), self.policy, self.play, self.score)

    def reset(self, env: Any = None) -> None:
        """An episode begins.

        :param env: the wrapped game. Only a game whose walls differ from those of training needs it, and only once.
        """
        self._starting = True
        if env is not None and env is not self._env:
            self._env = env
            self._seating = None

    def act(self, observations: Mapping[Any, Any]) -> Any:
        """A wrapped Gymnasium game's observation -> its action, or a `ParallelEnv`'s dict by agent -> their actions.

        Where a game has several teams, it gives actions for the agents of its own.
        """
        if self._seating and self._starting and not self._seating.fits(observations):  # It is another game.
            self._seating = None
            self._env = None
        if self._seating is None:
            self._seating = Seating(self.policy, observations, self._env)
            self._team_player = self.for_team(self._seating.info)
        assert self._team_player is not None
        self._team_player.deterministic = self._is_greedy()
        actions = self._team_player.act(self._seating.stacked(observations), np.array([self._starting]))
        self._starting = False
        return self._seating.unstacked(actions)

    def for_team(self, info: WorldsInfo, deterministic: bool | None = None) -> TeamPlayer:
        """To play a team in a batch of worlds.

        :meta private:
        """
        policy, trained_on = self.policy, self.policy.raw_spec
        additions = Additions.like(trained_on, info)
        space = additions.info.observation_space
        check_same_features(trained_on, space.spec)
        if deterministic is None:
            deterministic = self._is_greedy()
        # SB3's own learners met a mixture's variants padded to the largest, and with its walls.
        if policy.cast.get("padded") and holds(trained_on, space.spec):
            padded = EntitySpace(trained_on, discrete="action_mask" in space.spaces)
            return TeamPlayer(policy, additions, deterministic, Embedding(space, padded, ""))
        return TeamPlayer(policy.fitted_to(space, info.action_space), additions, deterministic)

    def _is_greedy(self) -> bool:
        return self.play == "greedy" or not self.policy.stochastic


def holds(large: EntitySpec, small: EntitySpec) -> bool:
    """Whether a spec with the same features has no more slots or agents."""
    has_the_slots = all(group.slots <= large.groups[name].slots for name, group in small.groups.items())
    return has_the_slots and (small.n_agents or 1) <= (large.n_agents or 1)

"""One team's player in a batch of worlds. Everything that acts outside training does so through it."""

import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from entity_envs.errors import EntityError
from entity_envs.random_play import random_actions
from entity_envs.spaces import Arrays
from entity_envs.spec import EntitySpec
from entity_envs.vector.additions import Additions
from entity_envs.vector.embedding import Embedding
from entity_envs.vector.worlds import WorldsInfo

RANDOM = "random"


class TeamPlayer:
    """Shows a team's observations to a policy as they were shown in training, and keeps its memory.

    :param policy: "random", or anything with SB3's `predict`
    :param additions: the roles, history and side that the policy expects, and that the worlds lack
    :param padding: into the mixture's spec that the policy was trained on, if that is larger
    :ivar shown: the latest observations, as the policy got them
    """

    def __init__(
        self, policy: Any, additions: Additions, deterministic: bool, padding: Embedding | None = None
    ) -> None:
        self.policy = policy
        self.shown: Arrays = {}
        self.deterministic = deterministic
        self._additions = additions
        self._padding = padding
        self._memory = None

    def act(self, obs: Arrays, starts: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """Observations [worlds, agents, ...] -> actions [worlds, agents, ...]

        :param starts: [worlds], true where an episode begins
        :param rng: for random play (default: one that follows NumPy's global seed)
        """
        actions = self.choose(obs, starts, rng)
        self.remember(actions)
        return actions

    def remember(self, actions: np.ndarray) -> None:
        self._additions.remember(actions)

    def choose(self, obs: Arrays, starts: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """The first half of `act`, for a team that may then do something else."""
        info = self._additions.info
        self.shown = self._additions.show(obs, starts)
        if isinstance(self.policy, str):
            spec = info.observation_space.spec
            rng = rng or np.random.default_rng(np.random.randint(2**31))
            return random_actions(self.shown, spec, info.action_space, rng)
        if self._padding:
            self.shown = self._padding.padded(self.shown)

        n_worlds, n_agents = len(starts), len(info.agents)
        per_seat = {key: array.reshape(n_worlds * n_agents, *array.shape[2:]) for key, array in self.shown.items()}
        actions, self._memory = self.policy.predict(
            per_seat, self._memory, starts.repeat(n_agents), deterministic=self.deterministic
        )
        shape = info.action_space.shape or ()
        if np.size(actions) != n_worlds * n_agents * math.prod(shape) or np.shape(actions)[:1] != (
            n_worlds * n_agents,
        ):
            raise EntityError(
                f"For {n_worlds * n_agents} observations a policy gives actions {(n_worlds * n_agents, *shape)}, "
                f"but this one gave {np.shape(actions)}."
            )
        actions = np.reshape(actions, (n_worlds, n_agents, *shape))

        if self._padding:
            actions = self._padding.own_actions(actions, info.action_space)
        return actions

    def forget(self) -> None:
        self.restore({"memory": None, "additions": {}})

    def copy(self) -> "TeamPlayer":
        """With weights of its own."""
        return deepcopy(self)

    def snapshot(self) -> dict[str, Any]:
        """With the weights, since in self-play they are nowhere else."""
        weights = self.policy.state_dict() if hasattr(self.policy, "state_dict") else None
        return {"memory": self._memory, "additions": self._additions.snapshot(), "weights": weights}

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        self._memory = snapshot["memory"]
        self._additions.restore(snapshot["additions"])
        if snapshot.get("weights"):
            self.policy.load_state_dict(snapshot["weights"])


def team_player(player: Any, info: WorldsInfo, deterministic: bool | None = None) -> TeamPlayer:
    """Seat "random", a `policies.Player`, a model, a function, or anything else with SB3's `predict`.

    :param deterministic: by default a `Player` plays its own way, and a model samples if its policy is stochastic
    """
    if hasattr(player, "for_team"):
        return player.for_team(info, deterministic)
    policy = getattr(player, "policy", player)
    if deterministic is None:
        deterministic = getattr(player, "play", None) == "greedy" or not getattr(policy, "stochastic", True)
    if hasattr(policy, "player"):
        return policy.player(player).for_team(info, deterministic)
    if not hasattr(player, "predict") and callable(player):
        player = _Function(player)
    if not hasattr(player, "predict") and player != RANDOM:
        raise EntityError(
            f'A player is "random" or a function, or has a predict method, as a model does. Got {player!r}.'
        )
    space = getattr(player, "observation_space", None)
    if normalization := getattr(space, "normalization", None):
        player = _Normalizing(player, normalization.normalizer())
    return TeamPlayer(player, Additions.like(getattr(space, "spec", None) or EntitySpec(), info), deterministic)


class _Function:
    """From a batch of observations [seats, ...] to a batch of actions."""

    def __init__(self, act: Callable[[Arrays], Any]) -> None:
        self._act = act

    def predict(self, obs: Arrays, *others: Any, **keywords: Any) -> tuple[Any, None]:
        return self._act(obs), None


class _Normalizing:
    """SB3's own policies have no normaliser, so the one that they trained under goes in front."""

    def __init__(self, model: Any, normalizer: Any) -> None:
        self._model = model
        self._normalizer = normalizer

    def predict(self, obs: Arrays, *others: Any, **keywords: Any) -> Any:
        return self._model.predict(self._normalizer.normalize_arrays(obs), *others, **keywords)

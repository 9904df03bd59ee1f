"""Where lessons come from: recorded episodes, or a teacher that labels the learner's own observations."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch as th

from entity_envs.arrays import all_on_host
from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays, boxes_in, concatenate, take
from entity_envs.vector.additions import Additions
from entity_envs.vector.embedding import Embedding
from entity_envs.vector.playing import team_player
from entity_envs.vector.worlds import WorldsInfo
from policies.imitation.episodes import Episodes, Recording, first_illegal
from policies.imitation.lessons import Lessons, Stretches, joined
from policies.team.common.experience import TensorDict, View
from policies.team.common.rollout import stacked

MOST_BYTES = 2**29
"""Of recorded episodes that are held at once. Of more, a random share is."""
_ROUNDS_KEPT = 8


def lessons_in(episodes: Episodes, policy: Any) -> Lessons:
    """Every episode is checked. They get the history, roles and side that the policy expects."""
    if not len(episodes):
        raise EntityError(f"{episodes.folder} holds no episodes.")
    info = Additions.like(policy.raw_spec, episodes.info).info
    differences = policy.raw_spec.differences(info.observation_space.spec)
    if boxes_in(info.action_space) != boxes_in(policy.action_space):
        differences.append(f"actions are {info.action_space}, not {policy.action_space}")
    if differences:
        raise EntityError(f"The episodes in {episodes.folder} are of another game, whose {'; '.join(differences)}.")

    parts, n_bytes = [], 0
    for file in np.random.default_rng(0).permutation(np.array(episodes.files())):
        episode = episodes.read(file)
        if n_bytes < MOST_BYTES:
            obs = _with_alive(_as_shown(episode, Additions.like(policy.raw_spec, episodes.info)))
            steps = len(episode.actions)
            parts.append(
                Stretches(
                    obs, _as_a_learners(episode.actions, obs, info), th.arange(steps) == 0, th.tensor([steps]), None
                )
            )
            n_bytes += sum(tensor.nbytes for tensor in obs.values())
    return Lessons(policy.fitted_to(info.observation_space, info.action_space), joined(parts))


def _as_shown(episode: Recording, additions: Additions) -> Arrays:
    if not additions.history:
        return additions.show(take(episode.obs, slice(len(episode.actions))), np.zeros(len(episode.actions), bool))
    shown = []
    for step, actions in enumerate(episode.actions):
        shown.append(additions.show(take(episode.obs, [step]), np.array([step == 0])))
        additions.remember(actions[None])
    return concatenate(shown)


def _as_a_learners(actions: np.ndarray, obs: TensorDict, info: WorldsInfo) -> th.Tensor:
    """[n, agents] or [n, agents, columns]. An agent out of play may have been given anything, and gets zeros."""
    columns = th.as_tensor(actions).reshape(*actions.shape[:2], -1)
    columns = th.where(obs["alive"] != 0, columns, 0)
    if boxes_in(info.action_space):
        return columns.float()
    return columns.long().reshape(actions.shape)


def _with_alive(obs: Arrays) -> TensorDict:
    """A game for one agent has no such key."""
    tensors = {key: th.from_numpy(array) for key, array in obs.items()}
    return {"alive": th.ones(*obs["own"].shape[:2], 1, dtype=th.int8)} | tensors


class Teacher:
    """Says what it would do at each of the learner's steps, and keeps that for the last few rounds.

    :param player: anything that `policies.evaluate` takes
    :param info: of the learner's team. The teacher sees the game's own observations, without the learner's history.
    """

    def __init__(self, player: Any, info: WorldsInfo) -> None:
        self._info = info.before_additions or info
        self._bare = Embedding(self._info.observation_space, info.observation_space, "")
        self._player = team_player(player, self._info)
        self._steps: list[TensorDict] = []
        self._first_memory: th.Tensor | None = None
        self._rounds: list[Stretches] = []

    def advise(self, view: View, starts: th.Tensor, memory: th.Tensor | None) -> th.Tensor:
        """Actions [worlds, agents, ...], as a learner has them.

        :param memory: the actor's [worlds, agents, n], before this step
        """
        shown = all_on_host(view.obs)
        obs = self._bare.cropped({key: shown[key] for key in self._info.observation_space})
        actions = self._player.choose(obs, starts.cpu().numpy())
        if fault := first_illegal(obs, actions, self._info):
            raise EntityError(f"In the teacher's advice, {fault[1]}")
        advice = _as_a_learners(actions, _with_alive(shown), self._info)
        if not self._steps:
            self._first_memory = None if memory is None else memory.cpu()
        self._steps.append(
            {key: th.from_numpy(array) for key, array in shown.items()} | {"(advice)": advice, "(starts)": starts.cpu()}
        )
        return advice

    def start_episodes(self) -> None:
        """Every world has been reset, and there may be another number of them."""
        self._end_round()
        self._player.forget()

    def watch(self, actions: np.ndarray) -> None:
        """What the team then did."""
        self._player.remember(actions)

    def lessons(self, policy: Any) -> Lessons:
        """At the end of a round."""
        self._end_round()
        return Lessons(policy, joined(self._rounds))

    def _end_round(self) -> None:
        if not self._steps:
            return
        obs = {key: tensor.transpose(0, 1).flatten(0, 1) for key, tensor in stacked(self._steps).items()}
        advice, starts = obs.pop("(advice)"), obs.pop("(starts)")
        lengths = th.full((len(starts) // len(self._steps),), len(self._steps))
        self._rounds = [*self._rounds, Stretches(obs, advice, starts, lengths, self._first_memory)][-_ROUNDS_KEPT:]
        self._steps = []

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self._steps,
            "first_memory": self._first_memory,
            "rounds": [tuple(each) for each in self._rounds],
            "player": self._player.snapshot() | {"weights": None},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._steps = list(state["steps"])
        self._first_memory = state["first_memory"]
        self._rounds = [Stretches(*each) for each in state["rounds"]]
        self._player.restore(state["player"])

"""Imitation beside PPO: the actor first clones, and then goes on by reinforcement while the imitation fades.

With a teacher the cloning is DAgger (Ross et al., 2011), and the fading is kickstarting (Schmitt et al., 2018).
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch as th

from entity_envs.vector.worlds import WorldsInfo
from policies.imitation.episodes import Episodes
from policies.imitation.lessons import Lessons
from policies.imitation.sources import Teacher, lessons_in
from policies.team.common.experience import View
from policies.team.common.learner import Figures

_ROUNDS_WITH_A_TEACHER = 3
_ROUNDS_FOR_THE_CRITIC = 2
_MOST_PASSES = 100
_CLONING_RATE = 5e-3
_DEVIATION = 0.3
"""Of numbers, in halves of their range. At the usual 1, sampled play would be nothing like the clone's."""


class Imitation:
    """In its first rounds only the critic learns by reinforcement, since the advantages of a new one are noise.

    After the cloning the observations' statistics stay as they are. If they moved, so would what the clone does.

    :param source: `Episodes`, or a player that can be a `Teacher`
    """

    def __init__(self, learner: Any, source: Any, info: WorldsInfo) -> None:
        self._learner = learner
        self._rounds = 0
        self._teacher = None
        self._lessons: Lessons
        if isinstance(source, Episodes):
            self._lessons = lessons_in(source, learner.policy)
        else:
            self._teacher = Teacher(source, info)
        self._is_new = True

    @property
    def is_cloning(self) -> bool:
        return self._rounds < (_ROUNDS_WITH_A_TEACHER if self._teacher else _ROUNDS_FOR_THE_CRITIC)

    @property
    def weight(self) -> float:
        """Of the imitation in PPO's loss."""
        done = 1 - self._learner.progress_remaining
        return max(1 - done / self._learner.settings.imitation_lasts, 0) ** 2

    @property
    def has_faded(self) -> bool:
        return not (self.is_cloning or self.weight)

    def begin(self) -> None:
        """Before the first step. Recorded episodes are cloned now."""
        learner, policy = self._learner, self._learner.policy
        if not self._is_new:
            return
        self._is_new = False
        if policy.distribution.log_std is not None:
            policy.distribution.log_std.data.copy_(policy.actions.make_log_std(math.log(_DEVIATION)))
        if self._teacher:
            return
        if learner.lead is learner:
            if policy.normalizer and not any(each.moments[0].any() for each in policy.normalizer.features.values()):
                policy.count({key: tensor.to(policy.device) for key, tensor in self._lessons.stretches.obs.items()})
            list(self._clone(learner.settings.cloning_steps))
        learner.keeps_statistics = True

    def advise(self, view: View, starts: th.Tensor, memory: th.Tensor | None) -> th.Tensor | None:
        """Let any teacher see this step. In the first round it plays, and then these are its actions."""
        if not self._is_watching:
            return None
        assert self._teacher is not None
        advice = self._teacher.advise(view, starts, memory)
        return self._learner.on_device(advice) if self._rounds == 0 else None

    def watch(self, actions: th.Tensor) -> None:
        if self._is_watching and self._teacher:
            space = self._learner.policy.actions
            self._teacher.watch(space.as_array(space.for_env(actions)))

    def start_episodes(self) -> None:
        if self._teacher:
            self._teacher.start_episodes()

    def end_round(self) -> Iterator[Figures]:
        """Before PPO's gradient steps."""
        learner, was_cloning = self._learner, self.is_cloning
        if self._teacher and (was_cloning or self.weight):
            self._lessons = self._teacher.lessons(learner.policy)
        self._rounds += 1
        if self._teacher and was_cloning:
            yield from self._clone(math.ceil(learner.settings.cloning_steps * learner.share / _ROUNDS_WITH_A_TEACHER))
            learner.keeps_statistics = not self.is_cloning

    def loss(self) -> th.Tensor:
        return self._lessons.loss(self._learner.rng)

    def state_dict(self) -> dict[str, Any] | None:
        """None once it has faded."""
        if self.has_faded:
            return None
        return {"rounds": self._rounds, "is_new": self._is_new, "teacher": self._teacher and self._teacher.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._is_new = state["is_new"]
        self._rounds = state["rounds"]
        if self._teacher and state["teacher"]:
            self._teacher.load_state_dict(state["teacher"])

    @property
    def _is_watching(self) -> bool:
        return self._teacher is not None and not self.has_faded

    def _clone(self, n_steps: int) -> Iterator[Figures]:
        """With a rate of its own, which falls to 0."""
        learner, policy = self._learner, self._learner.policy
        [n_steps] = learner.ranks.largest(min(n_steps, math.ceil(_MOST_PASSES * self._lessons.minibatches_in_a_pass)))
        group = policy.optimizer.param_groups[0]
        for step in range(n_steps):
            usual_rate, group["lr"] = group["lr"], _CLONING_RATE * min((step + 1) / 20, 1) * (1 - step / n_steps)
            with th.enable_grad():
                loss = self.loss()
                learner.descend(loss, [policy.actor], 1.0)
            group["lr"] = usual_rate
            yield {"imitation_loss": loss}

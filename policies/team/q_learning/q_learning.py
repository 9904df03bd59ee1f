"""IQL, VDN, QMIX and QPLEX: one learner, with different mixers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar

import torch as th
from gymnasium import spaces

from entity_envs.random_play import random_legal_actions
from policies.team.common.experience import View, merge_axes
from policies.team.common.off_policy import OffPolicyAlgorithm, OffPolicyLearner, ReplaySettings
from policies.team.common.replay import EpisodeBatch, EpisodeReplay
from policies.team.common.returns import lambda_returns
from policies.team.common.settings import Count, CountOrZero, Fraction, Positive, Span
from policies.team.q_learning import mixers
from policies.team.q_learning.policy import TeamQPolicy, packed_scores

PAPER_SETTINGS = {
    "learning_rate": 1e-3,
    "buffer_size": 5000,
    "batch_size": 128,
    "train_freq": 8,
    "gradient_steps": 1,
    "gamma": 0.99,
    "td_lambda": 0.6,
    "target_update_interval": 200,
    "exploration_steps": 100_000,
    "exploration_initial_eps": 1.0,
    "exploration_final_eps": 0.05,
    "max_grad_norm": 10.0,
}
"""Table 5 of Hao et al. (2023)."""


@dataclass(frozen=True)
class QSettings(ReplaySettings):
    batch_size: Count = 32
    """Episodes in an update."""
    train_freq: Count = 8
    """Episodes between rounds of updates."""
    gradient_steps: Count = 1
    """Updates in a round."""
    gamma: Fraction = 0.99
    """The discount."""
    td_lambda: Fraction = 0.6
    """0 gives one-step targets, and 1 whole returns."""
    target_update_interval: Span = 200
    """Episodes between copies to the target networks."""
    exploration_steps: Span = 100_000
    """Steps of a world over which epsilon falls to its final value."""
    exploration_initial_eps: Fraction = 1.0
    """The chance of a random action at first."""
    exploration_final_eps: Fraction = 0.05
    """That chance in the end."""
    max_grad_norm: Positive = 10.0
    """Gradients are clipped to this length."""
    permuted_copies: CountOrZero = 0
    """Extra updates on copies of each batch, with its entities and agents reordered."""
    learning_starts: CountOrZero | None = None
    """Episodes stored before the first update; by default, `batch_size`."""


class QLearner(OffPolicyLearner):
    """Double Q-learning with TD(lambda) targets on whole episodes. Agents are recurrent by default.

    An agent out of play has a Q-value of 0. A time limit is bootstrapped through.
    """

    policy: TeamQPolicy
    settings_class: ClassVar[type[QSettings]] = QSettings
    policy_class: ClassVar[type[TeamQPolicy]] = TeamQPolicy
    action_spaces = (spaces.Discrete,)
    network_defaults: ClassVar[dict[str, Any]] = {"recurrent": True}
    episodes_learned = 0.0
    """Since the targets were last copied."""
    algorithm: "TeamQLearning | None" = None
    """It has the last word on the `exploration_rate`, for which a subclass may have a schedule of its own."""

    @property
    def exploration_rate(self) -> float:
        settings, steps = self.settings, self.world_steps
        progress = steps / settings.exploration_steps if steps < settings.exploration_steps else 1
        return settings.exploration_initial_eps + progress * (
            settings.exploration_final_eps - settings.exploration_initial_eps
        )

    def act(self, view: View, starts: th.Tensor) -> th.Tensor:
        obs = self.read.obs(view.obs)
        with self._network_noise():
            greedy = self.by_world(self.policy.choose(self.scores(obs, starts), merge_axes(obs, 0), deterministic=True))
        random = random_legal_actions(view.obs["action_mask"].cpu().numpy(), self.rng)
        explores = self.rng.random(random.shape) < (self.lead.algorithm or self).exploration_rate
        return th.where(self.on_device(explores), self.on_device(random), greedy)

    def learn_from(self, replay: EpisodeReplay) -> dict[str, Any]:
        return self.fit(replay.batch_of(replay.sample_episodes(self.settings.batch_size, self.rng)))

    def fit(self, raw: EpisodeBatch) -> dict[str, Any]:
        """A gradient step on each permuted copy, then one on the batch itself, whose figures are returned."""
        with self._network_noise():
            for batch in chain((permutation.of_episodes(raw) for permutation in self.permutations()), [raw]):
                figures = self.losses(self.read_batch(batch))
                self.descend(figures["loss"], [self.policy.online()], self.settings.max_grad_norm)
        lead = self.lead
        lead.episodes_learned += self.settings.train_freq / self.settings.gradient_steps
        if lead.episodes_learned >= self.settings.target_update_interval - 1e-6:  # A sum of thirds may fall just short.
            lead.episodes_learned = 0
            self.policy.update_targets()
        return {**figures, "rollout/exploration_rate": (self.lead.algorithm or self).exploration_rate}

    def read_batch(self, raw: EpisodeBatch) -> EpisodeBatch:
        obs = self.read.obs(raw.obs)
        if self.read.reads_state:
            state = self.read.state(raw.state)
        else:
            state = self.read.stand_in(
                {key: raw.unpack(packed) for key, packed in obs.items() if self.policy.state_spec}
            )
        return raw._replace(obs=obs, state=state, reward=self.read.rewards(raw.reward))

    def losses(self, batch: EpisodeBatch) -> dict[str, th.Tensor]:
        """The "loss" to descend, and other figures to log."""
        return {"loss": self._td_loss(batch, packed_scores(self.policy.actor, batch))[0]}

    def _td_loss(self, batch: EpisodeBatch, scores: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Half the mean squared TD error, and each episode's mean squared error."""
        errors, counted = self._td_errors(batch, *self.policy.team_values(batch, scores))
        totals, counts = errors.square().sum((0, 2)), counted.sum((0, 2))
        return totals.sum() / (2 * counts.sum().clamp(min=1)), totals / counts.clamp(min=1)

    def _td_errors(
        self, batch: EpisodeBatch, values: th.Tensor, target_values: th.Tensor
    ) -> tuple[th.Tensor, th.Tensor]:
        """Errors [time, episodes, 1 or agents], which are 0 except where the second result is true."""
        in_play = batch.unpack(batch.obs["alive"].squeeze(-1)) != 0
        valued = in_play if values.shape == in_play.shape else in_play.any(-1, keepdim=True)
        goes_on = th.cat([batch.is_step[1:], th.zeros_like(batch.is_step[:1])]).unsqueeze(-1)
        returns = lambda_returns(
            batch.reward.view(len(batch.reward), -1)[batch.rows],
            next_values=(target_values * valued)[batch.rows + 1],
            discounts=self.settings.gamma * ~batch.terminated[batch.rows].unsqueeze(-1),
            # The dead have no value to bootstrap from, so the team's later reward is passed back whole.
            traces=th.where(valued[batch.rows + 1], self.settings.td_lambda, 1) * goes_on,
        )
        counted = batch.is_step.unsqueeze(-1) & valued[batch.rows]
        return th.where(counted, values[batch.rows] - returns, 0), counted

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"episodes_learned": self.episodes_learned}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.episodes_learned = state["episodes_learned"]

    @contextmanager
    def _network_noise(self) -> Iterator[None]:
        """While epsilon falls, a network with noise of its own explores too. Outside this block it never does."""
        self.policy.actor.set_exploring(self.world_steps < self.settings.exploration_steps)
        try:
            yield
        finally:
            self.policy.actor.set_exploring(False)


class TeamQLearning(OffPolicyAlgorithm):
    """A Q-learner with the mixer `mixer_class`, if its policy takes one."""

    learner_class: ClassVar[type[QLearner]] = QLearner
    mixer_class: ClassVar[type[Any] | None] = None
    reads_state = True

    @property
    def exploration_rate(self) -> float:
        return self.learner.exploration_rate

    def _setup_model(self) -> None:
        super()._setup_model()
        self.learner.algorithm = self

    def _policy_arguments(self) -> dict[str, Any]:
        return {"mixer_class": self.mixer_class} if self.mixer_class else {}


@dataclass(frozen=True)
class IQLSettings(QSettings):
    own_rewards: bool = False
    """Each agent learns from what the game pays it, in place of the team's mean."""


class IQL(TeamQLearning):
    """Independent Q-learning: each agent fits the team's return, or its own, by itself."""

    settings_class = IQLSettings
    mixer_class = mixers.Mixer
    reads_state = False


class VDN(TeamQLearning):
    """The team's value is the sum of the agents' (Sunehag et al., 2018)."""

    mixer_class = mixers.SumMixer
    reads_state = False


class QMIX(TeamQLearning):
    """The team's value rises with each agent's, in a way that depends on the state (Rashid et al., 2018)."""

    mixer_class = mixers.MonotonicMixer


class SetQMIX(TeamQLearning):
    """QMIX with a mixer for any order and number of agents, so that the whole learner moves to another size."""

    mixer_class = mixers.SetMixer


class QPLEX(TeamQLearning):
    """Duplex duelling (Wang et al., 2021), which can fit team values that aren't monotonic."""

    mixer_class = mixers.DuplexMixer

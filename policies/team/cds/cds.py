"""CDS (Li et al., 2021) on QMIX: agents share a network, and are rewarded for differing."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch as th

from entity_envs.errors import EntityError
from policies.team.cds.agent_heads import NetworkWithAgentHeads, of_own_head
from policies.team.cds.diversity import Predictors, Transitions, action_diversity, observation_diversity
from policies.team.common.learner import Figures
from policies.team.common.policy import frozen_copy
from policies.team.common.replay import EpisodeBatch, EpisodeReplay
from policies.team.common.settings import Count, CountOrZero, Fraction, Scheduled, Span, Weight
from policies.team.q_learning.mixers import Mixer
from policies.team.q_learning.policy import TeamQPolicy
from policies.team.q_learning.q_learning import QMIX, QLearner, QSettings

_PREDICTOR_MINIBATCH = 256


class CDSPolicy(TeamQPolicy):
    actor: NetworkWithAgentHeads

    def build(  # type: ignore[override]
        self, mixer_class: type[Mixer], mixer_kwargs: Mapping[str, Any] | None = None, predictor_size: Count = 128
    ) -> None:
        """:param predictor_size: width of the two hidden layers of the models of the next observation"""
        if self.n_agents < 2:
            raise EntityError("CDS needs a team of at least two agents.")
        self.actor = NetworkWithAgentHeads(self.actor, self.n_agents)
        super().build(mixer_class, mixer_kwargs)
        self.predictors = Predictors(self.spec, self.actor.size, self.n_agents, predictor_size)
        self.predictors_target = frozen_copy(self.predictors)

    def update_targets(self) -> None:
        super().update_targets()
        self.predictors_target.load_state_dict(self.predictors.state_dict())

    def transitions(self, batch: EpisodeBatch, features: th.Tensor) -> Transitions:
        return Transitions.of(batch, features.detach(), self.spec)


@dataclass(frozen=True)
class CDSSettings(QSettings):
    """Its authors' defaults for football."""

    learning_rate: Scheduled = 5e-4
    batch_size: Count = 8
    train_freq: Count = 1
    td_lambda: Fraction = 0.0
    exploration_steps: Span = 50_000
    diversity_weight: Weight = 0.05
    """Weight of the diversity reward beside the game's."""
    head_penalty: Weight = 0.1
    """Weight in the loss of the mean absolute output of the agents' own heads."""
    priority_exponent: Weight = 0.3
    """An episode is drawn in proportion to its mean squared TD error to this power."""
    predictor_interval: Span = 16
    """Episodes between fits of the models of the next observation."""
    predictor_epochs: CountOrZero = 25
    """Passes of such a fit over one batch of episodes."""


class CDSLearner(QLearner):
    policy: CDSPolicy
    settings_class = CDSSettings
    policy_class = CDSPolicy
    forms = frozenset()
    episodes_since_predictors = 0.0

    def update(self) -> list[Figures]:
        assert self.replay is not None
        figures = super().update()
        self.replay.settle_priorities()
        return figures

    def learn_from(self, replay: EpisodeReplay) -> dict[str, Any]:
        settings = self.settings
        self.episodes_since_predictors += settings.train_freq / settings.gradient_steps
        if self.episodes_since_predictors >= settings.predictor_interval:
            self.episodes_since_predictors = 0.0
            self._fit_predictors(
                self.read_batch(replay.batch_of(replay.sample_episodes(settings.batch_size, self.rng)))
            )
        episodes = replay.sample_by_priority(settings.batch_size, settings.priority_exponent, self.rng)
        figures = self.fit(replay.batch_of(episodes))
        replay.propose_priorities(episodes, figures.pop("episode_errors"))
        return figures

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"episodes_since_predictors": self.episodes_since_predictors}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.episodes_since_predictors = state["episodes_since_predictors"]

    def losses(self, batch: EpisodeBatch) -> dict[str, th.Tensor]:
        actor, obs, alive = self.policy.actor, batch.obs, batch.obs["alive"] != 0
        encoding = actor.encode_packed(obs, batch.batch_sizes)
        shared, by_head = actor.shared.scores(encoding, obs), actor.agent_heads(encoding.agent)
        own = of_own_head(by_head, obs)
        bonus = self._diversity(batch, encoding.agent, shared.unsqueeze(1) + by_head)
        rewarded = batch._replace(reward=batch.reward + self.settings.diversity_weight * bonus)
        td_loss, episode_errors = self._td_loss(rewarded, shared + own)
        head_size = (own.abs() * alive).mean(-1).sum() / alive.sum().clamp(min=1)
        return {
            "loss": td_loss + self.settings.head_penalty * head_size,
            "head_size": head_size,
            "diversity": (bonus[batch.rows] * batch.is_step).sum() / batch.is_step.sum(),
            "episode_errors": episode_errors,
        }

    @th.no_grad()
    def _diversity(self, batch: EpisodeBatch, features: th.Tensor, q_by_head: th.Tensor) -> th.Tensor:
        """Each row's mean over agents, [n]. An agent out of play has one legal action, and so adds 0."""
        steps = self.policy.transitions(batch, features)
        foreseen = observation_diversity(self.policy.predictors_target(steps))
        return batch.unpack(action_diversity(q_by_head, batch.obs).index_add(0, steps.entries, foreseen)).mean(1)

    def _fit_predictors(self, batch: EpisodeBatch) -> None:
        with th.no_grad():
            steps = self.policy.transitions(batch, self.policy.actor.encode_packed(batch.obs, batch.batch_sizes).agent)
        for _ in range(self.settings.predictor_epochs):
            order = self.on_device(self.rng.permutation(len(steps.entries)))
            for start in range(0, len(order), _PREDICTOR_MINIBATCH):
                chosen = order[start : start + _PREDICTOR_MINIBATCH]
                errors = self.policy.predictors(Transitions(*(part[chosen] for part in steps)))
                self.descend(errors.mean(), [self.policy.predictors], self.settings.max_grad_norm)


class CDS(QMIX):
    """QMIX with a head for each agent, a reward for diversity, and episodes drawn by their TD error."""

    learner_class = CDSLearner

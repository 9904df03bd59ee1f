"""MADDPG (Lowe et al., 2017) with one actor and a critic over the set of agents (Liu et al., 2020)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.utils import polyak_update
from torch.nn import functional as F

from policies.team.common.experience import View, merge_axes
from policies.team.common.off_policy import OffPolicyAlgorithm, OffPolicyLearner, ReplaySettings
from policies.team.common.replay import EpisodeReplay, StepBatch
from policies.team.common.settings import Count, CountOrZero, Fraction, Positive, Scheduled, Weight
from policies.team.maddpg.policy import MADDPGPolicy


@dataclass(frozen=True)
class MADDPGSettings(ReplaySettings):
    learning_rate: Scheduled = 2e-3
    steps_per_episode: Count = 25
    learning_starts: CountOrZero = 64
    """Episodes stored before the first update."""
    batch_size: Count = 256
    """Steps of a world in an update."""
    train_freq: Count = 4
    """Episodes between rounds of updates."""
    gradient_steps: Count = 2
    """Updates in a round."""
    gamma: Fraction = 0.95
    """The discount."""
    tau: Fraction = 0.01
    """How far the targets move toward the networks at each update."""
    score_penalty: Weight = 1e-3
    """Weight of the mean squared score in the actor's loss, which keeps it from saturating."""
    max_grad_norm: Positive = 0.5
    """It applies to the actor and the critic apart."""
    permuted_copies: CountOrZero = 0
    """Extra updates on copies of each batch, with its entities and agents reordered."""


class MADDPGLearner(OffPolicyLearner):
    policy: MADDPGPolicy
    settings: MADDPGSettings
    settings_class = MADDPGSettings
    policy_class = MADDPGPolicy
    forms = frozenset()
    network_defaults: ClassVar[dict[str, Any]] = {"layer_norm": True}

    def act(self, view: View, starts: th.Tensor) -> th.Tensor:
        obs = self.read.obs(view.obs)
        return self.by_world(self.policy.choose(self.scores(obs, starts), merge_axes(obs, 0), deterministic=False))

    def learn_from(self, replay: EpisodeReplay) -> dict[str, Any]:
        policy, raw = self.policy, replay.sample_steps(self.settings.batch_size, self.rng)
        outcome = raw.outcome | {"reward": self.read.rewards(raw.outcome["reward"])}
        batch = StepBatch(self.read.obs(raw.obs), outcome, self.read.obs(raw.next_obs))
        for permutation in self.permutations():
            self.fit(permutation.of_steps(batch))
        figures = self.fit(batch)
        polyak_update(policy.actor.parameters(), policy.actor_target.parameters(), self.settings.tau)
        polyak_update(policy.critic.parameters(), policy.critic_target.parameters(), self.settings.tau)
        return figures

    def fit(self, batch: StepBatch) -> dict[str, th.Tensor]:
        """One gradient step of the critic, then one of the actor."""
        policy, actions, settings = self.policy, self.policy.actions, self.settings
        obs, step, next_obs = batch

        with th.no_grad():
            next_actions = actions.differentiable(policy.actor_target(next_obs)[0], next_obs)
            target = step["reward"] + settings.gamma * ~step["terminated"] * policy.critic_target(
                next_obs, next_actions
            )
        critic_loss = F.mse_loss(policy.critic(obs, actions.encoded(step["actions"], obs)), target)
        self.descend(critic_loss, [policy.critic], settings.max_grad_norm)

        scores, _ = policy.actor(obs)
        value = policy.critic(obs, actions.differentiable(scores, obs)).mean()
        actor_loss = settings.score_penalty * (scores.square() * obs["alive"]).mean() - value
        self.descend(actor_loss, [policy.actor], settings.max_grad_norm)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}


class MADDPG(OffPolicyAlgorithm):
    """One actor, which climbs the team's Q-value through all agents' actions at once."""

    learner_class = MADDPGLearner

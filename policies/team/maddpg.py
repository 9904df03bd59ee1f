"""MADDPG (Lowe et al., 2017) with one actor and a critic over the set of agents (Liu et al., 2020)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.utils import polyak_update
from torch.nn import functional as F

from entity_envs.errors import EntityError
from policies.masking import mask_scores
from policies.networks.network import Tensors
from policies.networks.registry import shared_options
from policies.sb3.actor_critic import INITIAL_SCORE_GAIN
from policies.team.critics import JointCritic
from policies.team.off_policy import OffPolicyTeamAlgorithm, ReplaySettings
from policies.team.policy import TeamPolicy
from policies.team.q_policy import frozen_copy
from policies.team.replay import EpisodeReplay, StepBatch
from policies.team.settings import Count, CountOrZero, Fraction, Positive, Scheduled, Weight

_WIDEST_BOUND = 1e9


class MADDPGPolicy(TeamPolicy):
    """Actions are one-hot, or in a Box scaled to [-1, 1]; `for_env` scales them back."""

    def build(
        self,
        critic_network: str | None = None,
        critic_kwargs: Mapping[str, Any] | None = None,
        noise: Weight = 0.3,
    ) -> None:
        """
        :param critic_network: by default the actor's network
        :param critic_kwargs: the critic's options, where they differ from the actor's
        :param noise: the deviation of exploration in a Box. Discrete actions are sampled from the softmax.
        """
        critic_network = critic_network or self.network
        options = shared_options(critic_network, self.network_kwargs) | {"agent_id": False} | dict(critic_kwargs or {})
        self.critic = JointCritic(critic_network, self.spec, options)
        if self.actor.recurrent or self.critic.network.recurrent:
            raise EntityError("MADDPG learns from single steps, so it can't train a recurrent network.")
        self.noise = noise
        self.discrete = isinstance(self.action_space, spaces.Discrete)
        if (
            isinstance(box := self.action_space, spaces.Box)
            and max(-float(box.low.min()), box.high.max()) > _WIDEST_BOUND
        ):
            raise EntityError(
                f"MADDPG spreads its actions over the whole of {box}, whose bounds only stand for infinity. "
                "Give the game the bounds that make sense in it."
            )
        self.actor.scale_output(INITIAL_SCORE_GAIN)
        self.actor_target, self.critic_target = frozen_copy(self.actor), frozen_copy(self.critic)

    def choose(self, scores: th.Tensor, obs: Tensors, deterministic: bool) -> th.Tensor:
        if self.discrete:
            noisy = scores if deterministic else scores + _gumbel_like(scores)
            return mask_scores(noisy, obs["action_mask"]).argmax(-1)
        return scores.tanh() if deterministic else (scores.tanh() + self.noise * th.randn_like(scores)).clamp(-1, 1)

    def differentiable_actions(self, scores: th.Tensor, obs: Tensors) -> th.Tensor:
        """[..., actions]. Discrete ones are sampled one-hots with the gradient of a Gumbel softmax."""
        if not self.discrete:
            return scores.tanh()
        soft = mask_scores(scores + _gumbel_like(scores), obs["action_mask"]).softmax(-1)
        return self.encode(soft.argmax(-1)) + soft - soft.detach()

    def encode(self, actions: th.Tensor) -> th.Tensor:
        """Stored actions as the critic takes them."""
        return F.one_hot(actions.long(), self.spec.n_actions).float() if self.discrete else actions

    def for_env(self, actions: th.Tensor) -> Any:
        if self.discrete:
            return super().for_env(actions)
        box: Any = self.action_space
        low, high = box.low.astype(np.result_type(box.dtype, np.float32)), box.high
        return super().for_env(
            th.as_tensor(low + (actions.cpu().numpy().reshape(-1, *box.shape) + 1) / 2 * (high - low))
        )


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


class MADDPG(OffPolicyTeamAlgorithm):
    """The actor climbs the team's Q-value through all agents' actions at once."""

    policy: MADDPGPolicy
    settings_class = MADDPGSettings
    team_policy = MADDPGPolicy
    reads_state = False
    network_defaults: ClassVar[dict[str, Any]] = {"layer_norm": True}

    def _explore(self, obs: dict[str, th.Tensor], episode_start: th.Tensor) -> th.Tensor:
        return self.policy.act(obs, None, episode_start, deterministic=False)[0]

    def _update(self, replay: EpisodeReplay) -> dict[str, th.Tensor]:
        batch = replay.sample_steps(self.settings.batch_size, self._rng)
        for permutation in self._permutations():
            self._fit(permutation.of_steps(batch))
        figures = self._fit(batch)
        polyak_update(self.policy.actor.parameters(), self.policy.actor_target.parameters(), self.settings.tau)
        polyak_update(self.policy.critic.parameters(), self.policy.critic_target.parameters(), self.settings.tau)
        return figures

    def _fit(self, batch: StepBatch) -> dict[str, th.Tensor]:
        """One gradient step of the critic, then one of the actor."""
        policy = self.policy
        obs, step, next_obs = batch

        with th.no_grad():
            next_actions = policy.differentiable_actions(policy.actor_target(next_obs)[0], next_obs)
            target = step["reward"] + self.settings.gamma * ~step["terminated"] * policy.critic_target(
                next_obs, next_actions
            )
        critic_loss = F.mse_loss(policy.critic(obs, policy.encode(step["actions"])), target)
        self._descend(critic_loss, [policy.critic], self.settings.max_grad_norm)

        scores, _ = policy.actor(obs)
        value = policy.critic(obs, policy.differentiable_actions(scores, obs)).mean()
        actor_loss = self.settings.score_penalty * (scores.square() * obs["alive"]).mean() - value
        self._descend(actor_loss, [policy.actor], self.settings.max_grad_norm)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}


def _gumbel_like(scores: th.Tensor) -> th.Tensor:
    return -th.empty_like(scores).exponential_().clamp(min=1e-20).log()

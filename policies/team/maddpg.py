"""MADDPG (Lowe et al., 2017) with one actor and a critic over the set of agents (Liu et al., 2020)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import polyak_update
from torch.nn import functional as F

from entity_envs.errors import EntityError
from policies.masking import mask_scores
from policies.networks.network import Tensors
from policies.networks.registry import shared_options
from policies.sb3.actor_critic import INITIAL_SCORE_GAIN
from policies.team.critics import JointCritic
from policies.team.off_policy import OffPolicyTeamAlgorithm
from policies.team.policy import TeamPolicy
from policies.team.q_policy import frozen_copy
from policies.team.replay import EpisodeReplay, StepBatch


class MADDPGPolicy(TeamPolicy):
    """Actions are one-hot, or in a Box scaled to [-1, 1]; `for_env` scales them back."""

    def build(
        self,
        critic_network: str | None = None,
        critic_kwargs: Mapping[str, Any] | None = None,
        noise: float = 0.3,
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
        return self.unscale_action(actions.cpu().numpy().reshape(-1, *(self.action_space.shape or ())))


class MADDPG(OffPolicyTeamAlgorithm):
    """The actor climbs the team's Q-value through all agents' actions at once.

    :param buffer_size: episodes that replay keeps
    :param steps_per_episode: their mean length, which fixes the memory reserved. If they are longer, fewer are kept.
    :param half_precision: store features as float16
    :param learning_starts: episodes stored before the first update
    :param batch_size: steps of a world in an update
    :param train_freq: episodes between rounds of updates
    :param gradient_steps: updates in a round
    :param tau: how far the targets move toward the networks at each update
    :param score_penalty: weight of the mean squared score in the actor's loss, which keeps it from saturating
    :param permuted_copies: extra updates on copies of each batch, with its entities and agents reordered
    """

    policy: MADDPGPolicy
    team_policy = MADDPGPolicy
    reads_state = False
    network_defaults: ClassVar[dict[str, Any]] = {"layer_norm": True}

    def __init__(
        self,
        policy: Any,
        env: Any,
        learning_rate: float | Schedule = 2e-3,
        buffer_size: int = 5000,
        steps_per_episode: int = 25,
        half_precision: bool = False,
        learning_starts: int = 64,
        batch_size: int = 256,
        train_freq: int = 4,
        gradient_steps: int = 2,
        gamma: float = 0.95,
        tau: float = 0.01,
        score_penalty: float = 1e-3,
        max_grad_norm: float = 0.5,
        permuted_copies: int = 0,
        _init_setup_model: bool = True,
        **common: Any,
    ) -> None:
        super().__init__(
            policy,
            env,
            learning_rate,
            buffer_size,
            steps_per_episode,
            half_precision,
            learning_starts,
            train_freq,
            gradient_steps,
            permuted_copies,
            **common,
        )
        self.batch_size = batch_size
        self.gamma = gamma
        self.tau = tau
        self.score_penalty = score_penalty
        self.max_grad_norm = max_grad_norm
        if _init_setup_model:
            self._setup_model()

    def _explore(self, obs: dict[str, th.Tensor], episode_start: th.Tensor) -> th.Tensor:
        return self.policy.act(obs, None, episode_start, deterministic=False)[0]

    def _update(self, replay: EpisodeReplay) -> dict[str, th.Tensor]:
        batch = replay.sample_steps(self.batch_size, self._rng)
        for permutation in self._permutations():
            self._fit(permutation.of_steps(batch))
        figures = self._fit(batch)
        polyak_update(self.policy.actor.parameters(), self.policy.actor_target.parameters(), self.tau)
        polyak_update(self.policy.critic.parameters(), self.policy.critic_target.parameters(), self.tau)
        return figures

    def _fit(self, batch: StepBatch) -> dict[str, th.Tensor]:
        """One gradient step of the critic, then one of the actor."""
        policy = self.policy
        obs, step, next_obs = batch

        with th.no_grad():
            next_actions = policy.differentiable_actions(policy.actor_target(next_obs)[0], next_obs)
            target = step["reward"] + self.gamma * ~step["terminated"] * policy.critic_target(next_obs, next_actions)
        critic_loss = F.mse_loss(policy.critic(obs, policy.encode(step["actions"])), target)
        self._descend(critic_loss, [policy.critic], self.max_grad_norm)

        scores, _ = policy.actor(obs)
        value = policy.critic(obs, policy.differentiable_actions(scores, obs)).mean()
        actor_loss = self.score_penalty * (scores.square() * obs["alive"]).mean() - value
        self._descend(actor_loss, [policy.actor], self.max_grad_norm)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}


def _gumbel_like(scores: th.Tensor) -> th.Tensor:
    return -th.empty_like(scores).exponential_().clamp(min=1e-20).log()

"""IPPO (de Witt et al., 2020) and MAPPO (Yu et al., 2022)."""

from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import Schedule
from torch.nn import functional as F

from entity_envs.errors import EntityError
from policies.team.base import TeamAlgorithm, View, merge_axes
from policies.team.ppo_policy import TeamPPOPolicy
from policies.team.returns import lambda_returns
from policies.team.rollout import Chunks, Minibatch, RolloutStep

_HUBER_DELTA = 10.0


class MAPPO(TeamAlgorithm):
    """PPO with one actor for the team, and a critic that also reads the global state.

    Feed-forward by default; `policy_kwargs={"network_kwargs": {"recurrent": True}}` gives both a GRU.
    Agents out of play take no part in an update. Their value is the mean of their living teammates', which
    is how the team's later reward reaches their earlier actions.

    :param n_steps: steps of each world in a rollout
    :param n_minibatches: gradient steps in an epoch
    :param n_epochs: passes over each rollout
    :param chunk_length: steps that a recurrent network is unrolled for; it must divide `n_steps`
    :param normalize_values: train the critic on returns scaled by their moving mean and deviation
    :param max_grad_norm: applies to the actor and the critic apart

    The other arguments are those of SB3's PPO.
    """

    policy: TeamPPOPolicy
    team_policy = TeamPPOPolicy
    network_defaults: ClassVar[dict[str, Any]] = {"layer_norm": True}

    def __init__(
        self,
        policy: Any,
        env: Any,
        learning_rate: float | Schedule = 1e-3,
        n_steps: int = 50,
        n_minibatches: int = 4,
        n_epochs: int = 4,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        clip_range: float = 0.2,
        ent_coef: float = 0.01,
        max_grad_norm: float = 10.0,
        chunk_length: int = 10,
        normalize_values: bool = True,
        _init_setup_model: bool = True,
        **common: Any,
    ) -> None:
        super().__init__(policy, env, learning_rate, **common)
        self.n_steps = n_steps
        self.n_minibatches = n_minibatches
        self.n_epochs = n_epochs
        self.gamma = gamma
        self.gae_lambda = gae_lambda
        self.clip_range = clip_range
        self.ent_coef = ent_coef
        self.max_grad_norm = max_grad_norm
        self.chunk_length = chunk_length
        self.normalize_values = normalize_values
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        super()._setup_model()
        recurrent = self.policy.actor.recurrent or self.policy.critic.network.recurrent
        self._unroll = self.chunk_length if recurrent else 1
        if self.n_steps % self._unroll:
            raise EntityError(f"chunk_length ({self.chunk_length}) must divide n_steps ({self.n_steps}).")

    def _start_episodes(self) -> None:
        networks = (self.policy.actor, self.policy.critic.network)
        self._hidden = [th.zeros(self.n_envs, net.backbone.state_size, device=self.device) for net in networks]

    def _collect(self, callback: BaseCallback) -> bool:
        self._rollout: list[RolloutStep] = []
        for _ in range(self.n_steps):
            obs, state = map(self._tensors, self._view)
            in_play = self._view.obs["alive"][..., 0] != 0
            slots, starts = merge_axes(obs, 0), th.as_tensor(self._last_episode_starts, device=self.device)
            hidden = self._hidden
            scores, actor_hidden = self.policy.score_step(slots, hidden[0], starts)
            distribution = self.policy.distribution(scores, slots)
            actions = distribution.sample()
            values, critic_hidden = self._values(self._view, hidden[1], starts)
            self._hidden = [actor_hidden, critic_hidden]

            outcome = self._step_worlds(actions, callback)
            final_values = th.zeros_like(values)
            reward, terminated, ended = (
                th.as_tensor(a, device=self.device) for a in (outcome.reward, outcome.terminated, outcome.ended)
            )
            if outcome.final and (outcome.ended & ~outcome.terminated).any():
                of_ended = critic_hidden[ended.repeat_interleave(self.policy.n_agents)]
                final_values[ended] = self._values(outcome.final, of_ended, None)[0]
            per_slot = {"actions": actions, "log_probs": distribution.log_prob(actions), "starts": starts}
            per_slot |= {"actor_hidden": hidden[0], "critic_hidden": hidden[1]}
            per_agent = {key: value.unflatten(0, values.shape) for key, value in per_slot.items()}
            self._rollout.append(
                RolloutStep(obs, state, per_agent, in_play, values, final_values, reward, terminated, ended)
            )
            if outcome.stop:
                return False
        return True

    def _values(self, view: View, hidden: th.Tensor, starts: th.Tensor | None) -> tuple[th.Tensor, th.Tensor]:
        """Values [worlds, agents] in the rewards' own scale, and the critic's next hidden state."""
        obs, state = ({key: value[None] for key, value in self._tensors(part).items()} for part in view)
        alive = obs["alive"][0, ..., 0] != 0
        worlds = th.arange(alive.numel(), device=self.device) // self.policy.n_agents
        values, hidden = self.policy.critic(
            merge_axes(obs, 1), state, worlds, hidden, None if starts is None else starts[None]
        )
        values = th.where(alive, self.policy.value_normalizer.denormalize(values.view_as(alive)), 0)
        of_the_living = values.sum(1, keepdim=True) / alive.sum(1, keepdim=True).clamp(min=1)
        return th.where(alive, values, of_the_living), hidden

    @th.no_grad()
    def _estimate_returns(self) -> tuple[th.Tensor, th.Tensor]:
        """Lambda-returns and values, both [time, worlds, agents]."""

        def over_time(name: str) -> th.Tensor:
            return th.stack([getattr(step, name) for step in self._rollout])

        values, ended = over_time("values"), over_time("ended").unsqueeze(-1)
        starts = self._rollout[-1].ended.repeat_interleave(self.policy.n_agents)
        following = th.cat([values[1:], self._values(self._view, self._hidden[1], starts)[0][None]])
        returns = lambda_returns(
            over_time("reward").unsqueeze(-1),
            next_values=th.where(ended, over_time("final_values"), following),
            discounts=self.gamma * ~over_time("terminated").unsqueeze(-1),
            traces=self.gae_lambda * ~ended,
        )
        return returns, values

    def train(self) -> None:
        returns, values = self._estimate_returns()
        if self.normalize_values:
            self.policy.value_normalizer.update(returns)
        alive = th.stack([step.obs["alive"].squeeze(-1) for step in self._rollout]) != 0
        centred = returns - values - _mean_over(alive, returns - values)
        advantages = centred / (_mean_over(alive, centred.square()).sqrt() + 1e-8)
        targets = self.policy.value_normalizer.normalize(returns)
        chunks = Chunks(self._rollout, self._unroll, advantages=advantages, targets=targets)

        figures = []
        for _ in range(self.n_epochs):
            for batch in chunks.shuffled(self.n_minibatches, self._rng):
                figures.append(self._losses(batch))
                loss = figures[-1]["policy_loss"] + figures[-1]["value_loss"] - self.ent_coef * figures[-1]["entropy"]
                self._descend(
                    loss, [self.policy.actor, self.policy.distribution, self.policy.critic], self.max_grad_norm
                )
        if figures:
            self._record(figures)

    def _losses(self, batch: Minibatch) -> dict[str, th.Tensor]:
        obs, taken, state, chunk_of_slot = batch
        values, _ = self.policy.critic(obs, state, chunk_of_slot, taken["critic_hidden"][0], taken["starts"])
        scores, _ = self.policy.actor(obs, taken["actor_hidden"][0], taken["starts"])

        obs, taken = merge_axes(obs, 0), merge_axes(taken, 0)  # [samples, ...]
        alive, advantages = obs["alive"].squeeze(-1) != 0, taken["advantages"]
        distribution = self.policy.distribution(scores.flatten(0, 1), obs)
        log_ratio = th.where(alive, distribution.log_prob(taken["actions"]) - taken["log_probs"], 0)
        ratio = log_ratio.exp()
        surrogate = th.min(ratio * advantages, ratio.clamp(1 - self.clip_range, 1 + self.clip_range) * advantages)
        value_errors = F.huber_loss(values.flatten(), taken["targets"], reduction="none", delta=_HUBER_DELTA)
        return {
            "policy_loss": -_mean_over(alive, surrogate),
            "value_loss": _mean_over(alive, value_errors),
            "entropy": _mean_over(alive, distribution.entropy()),
            "approx_kl": _mean_over(alive, (ratio - 1 - log_ratio).detach()),
        }


class IPPO(MAPPO):
    """MAPPO whose critic reads only the agent's own observation."""

    reads_state = False


def _mean_over(included: th.Tensor, values: th.Tensor) -> th.Tensor:
    return th.where(included, values, 0).sum() / included.sum().clamp(min=1)

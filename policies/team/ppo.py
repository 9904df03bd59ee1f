"""IPPO (de Witt et al., 2020) and MAPPO (Yu et al., 2022)."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import torch as th
from pydantic import FiniteFloat
from stable_baselines3.common.callbacks import BaseCallback
from torch.nn import functional as F

from entity_envs.errors import EntityError
from policies.team.base import TeamAlgorithm, View, merge_axes
from policies.team.ppo_policy import TeamPPOPolicy
from policies.team.returns import lambda_returns
from policies.team.rollout import Chunks, Minibatch, RolloutStep
from policies.team.settings import Count, Fraction, Positive, Scheduled, Settings, Weight

_HUBER_DELTA = 10.0


@dataclass(frozen=True)
class PPOSettings(Settings):
    n_steps: Count = 50
    """Steps of each world in a rollout."""
    n_minibatches: Count = 4
    """Gradient steps in an epoch."""
    n_epochs: Count = 4
    """Passes over each rollout."""
    gamma: Fraction = 0.99
    """The discount."""
    gae_lambda: Fraction = 0.95
    """0 gives one-step targets, and 1 whole returns."""
    clip_range: Scheduled = 0.2
    """How far an action's probability may move in an update, as a share. It may be a schedule."""
    ent_coef: FiniteFloat = 0.01
    """Weight of the entropy."""
    max_grad_norm: Positive = 10.0
    """It applies to the actor and the critic apart."""
    chunk_length: Count = 10
    """Steps that a recurrent network is unrolled for. It must divide `n_steps`."""
    normalize_values: bool = True
    """Train the critic on returns scaled by their moving mean and deviation."""
    _: KW_ONLY
    batch_size: Count | None = None
    """Slots in a minibatch, as in SB3. It takes the place of `n_minibatches`, and a team is never split."""
    vf_coef: Weight = 1.0
    """Weight of the critic's loss."""
    clip_range_vf: Scheduled | None = None
    """How far a value may move in an update, in the critic's own scale."""
    normalize_advantage: bool = True
    """Centre and scale the advantages of each rollout."""
    target_kl: Positive | None = None
    """An update stops once the policy has moved by 1.5 times this divergence."""


class MAPPO(TeamAlgorithm):
    """PPO with one actor for the team, and a critic that also reads the global state.

    Feed-forward by default; `policy_kwargs={"network_kwargs": {"recurrent": True}}` gives both a GRU.
    Agents out of play take no part in an update. Their value is the mean of their living teammates', which
    is how the team's later reward reaches their earlier actions.
    """

    policy: TeamPPOPolicy
    settings: PPOSettings
    settings_class = PPOSettings
    team_policy = TeamPPOPolicy
    network_defaults: ClassVar[dict[str, Any]] = {"layer_norm": True}

    def _setup_model(self) -> None:
        super()._setup_model()
        recurrent = self.policy.actor.recurrent or self.policy.critic.network.recurrent
        self._unroll = self.settings.chunk_length if recurrent else 1
        if self.settings.n_steps % self._unroll:
            raise EntityError(
                f"chunk_length ({self.settings.chunk_length}) must divide n_steps ({self.settings.n_steps})."
            )

    def _start_episodes(self) -> None:
        networks = (self.policy.actor, self.policy.critic.network)
        self._hidden = [th.zeros(self.n_envs, net.backbone.state_size, device=self.device) for net in networks]

    def _collect(self, callback: BaseCallback) -> bool:
        self._rollout: list[RolloutStep] = []
        for _ in range(self.settings.n_steps):
            obs, state = map(self._tensors, self._view)
            valued = _valued(th.as_tensor(self._view.obs["alive"][..., 0] != 0)).numpy()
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
                RolloutStep(obs, state, per_agent, valued, values, final_values, reward, terminated, ended)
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
        valued = _valued(alive)
        values = th.where(valued, self.policy.value_normalizer.denormalize(values.view_as(alive)), 0)
        return th.where(valued, values, values.sum(1, keepdim=True) / valued.sum(1, keepdim=True)), hidden

    def _over_time(self, name: str) -> th.Tensor:
        return th.stack([getattr(step, name) for step in self._rollout])

    @th.no_grad()
    def _estimate_returns(self) -> tuple[th.Tensor, th.Tensor]:
        """Lambda-returns and values, both [time, worlds, agents]."""
        values, ended = self._over_time("values"), self._over_time("ended").unsqueeze(-1)
        starts = self._rollout[-1].ended.repeat_interleave(self.policy.n_agents)
        following = th.cat([values[1:], self._values(self._view, self._hidden[1], starts)[0][None]])
        # While nobody is in play no action adds noise, so what the team gets later is passed back whole.
        nobody_next = ~self._over_time("alive").any(-1, keepdim=True).roll(-1, 0)
        returns = lambda_returns(
            self._over_time("reward").unsqueeze(-1),
            next_values=th.where(ended, self._over_time("final_values"), following),
            discounts=self.settings.gamma * ~self._over_time("terminated").unsqueeze(-1),
            traces=th.where(nobody_next, 1, self.settings.gae_lambda) * ~ended,
        )
        return returns, values

    def train(self) -> None:
        settings, normalizer = self.settings, self.policy.value_normalizer
        returns, values = self._estimate_returns()
        if settings.normalize_values:
            normalizer.update(returns)
        alive, advantages = self._over_time("alive"), returns - values
        if settings.normalize_advantage:
            centred = advantages - _mean_over(alive, advantages)
            advantages = centred / (_mean_over(alive, centred.square()).sqrt() + 1e-8)
        scaled = {"targets": normalizer.normalize(returns), "values": normalizer.normalize(values)}
        chunks = Chunks(self._rollout, self._unroll, advantages=advantages, valued=_valued(alive), **scaled)
        n_minibatches = (
            math.ceil(alive.numel() / settings.batch_size) if settings.batch_size else settings.n_minibatches
        )

        figures = []
        for batch in (batch for _ in range(settings.n_epochs) for batch in chunks.shuffled(n_minibatches, self._rng)):
            figures.append(losses := self._losses(batch))
            if settings.target_kl and losses["approx_kl"] > 1.5 * settings.target_kl:
                break
            loss = (
                losses["policy_loss"] + settings.vf_coef * losses["value_loss"] - settings.ent_coef * losses["entropy"]
            )
            self._descend(
                loss, [self.policy.actor, self.policy.distribution, self.policy.critic], settings.max_grad_norm
            )
        self._record(figures)

    def _losses(self, batch: Minibatch) -> dict[str, th.Tensor]:
        obs, taken, state, chunk_of_slot = batch
        values, _ = self.policy.critic(obs, state, chunk_of_slot, taken["critic_hidden"][0], taken["starts"])
        scores, _ = self.policy.actor(obs, taken["actor_hidden"][0], taken["starts"])

        obs, taken, values = merge_axes(obs, 0), merge_axes(taken, 0), values.flatten()  # [samples, ...]
        alive, advantages = obs["alive"].squeeze(-1) != 0, taken["advantages"]
        distribution = self.policy.distribution(scores.flatten(0, 1), obs)
        log_ratio = th.where(alive, distribution.log_prob(taken["actions"]) - taken["log_probs"], 0)
        ratio, clip = log_ratio.exp(), self._now(self.settings.clip_range)
        surrogate = th.min(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)
        if self.settings.clip_range_vf is not None:
            reach = self._now(self.settings.clip_range_vf)
            values = values.clamp(taken["values"] - reach, taken["values"] + reach)
        value_errors = F.huber_loss(values, taken["targets"], reduction="none", delta=_HUBER_DELTA)
        return {
            "policy_loss": -_mean_over(alive, surrogate),
            "value_loss": _mean_over(taken["valued"], value_errors),
            "entropy": _mean_over(alive, distribution.entropy()),
            "approx_kl": _mean_over(alive, (ratio - 1 - log_ratio).detach()),
        }

    def _now(self, setting: Scheduled) -> float:
        return setting(self._current_progress_remaining) if callable(setting) else setting


class IPPO(MAPPO):
    """MAPPO whose critic reads only the agent's own observation."""

    reads_state = False


def _valued(alive: th.Tensor) -> th.Tensor:
    """The agents [..., agents] whose values the critic learns: the living, or all while nobody is in play."""
    return alive | ~alive.any(-1, keepdim=True)


def _mean_over(included: th.Tensor, values: th.Tensor) -> th.Tensor:
    return th.where(included, values, 0).sum() / included.sum().clamp(min=1)

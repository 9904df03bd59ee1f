"""IPPO (de Witt et al., 2020) and MAPPO (Yu et al., 2022)."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from pydantic import FiniteFloat
from torch.nn import functional as F

from entity_envs.errors import EntityError
from policies.team.common.algorithm import TeamAlgorithm
from policies.team.common.experience import Step, View, merge_axes
from policies.team.common.learner import Figures, Learner
from policies.team.common.returns import lambda_returns
from policies.team.common.rollout import Chunks, Minibatch, RolloutStep
from policies.team.common.settings import Count, Fraction, Positive, Scheduled, Settings, Weight
from policies.team.ppo.policy import TeamPPOPolicy

_HUBER_DELTA = 10.0
_SLOTS_AT_ONCE = 2000  # Their activations stay in the cache.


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
    anneal: bool = True
    batch_size: Count | None = None
    """Seats in a minibatch, as in SB3. It takes the place of `n_minibatches`, and a team is never split."""
    vf_coef: Weight = 1.0
    """Weight of the critic's loss."""
    clip_range_vf: Scheduled | None = None
    """How far a value may move in an update, in the critic's own scale."""
    normalize_advantage: bool = True
    """Centre and scale the advantages of each rollout."""
    target_kl: Positive | None = None
    """An update stops once the policy has moved by 1.5 times this divergence."""
    own_rewards: bool = False
    """Each agent learns from what the game pays it, in place of the team's mean."""


class PPOLearner(Learner):
    """Agents out of play take no part in an update. Their value is the mean of their living teammates', which
    is how the team's later reward reaches their earlier actions. With their own rewards, it is 0.
    """

    policy: TeamPPOPolicy
    settings: PPOSettings
    settings_class = PPOSettings
    policy_class = TeamPPOPolicy
    action_spaces = (spaces.Discrete, spaces.MultiDiscrete, spaces.Box)
    network_defaults: ClassVar[dict[str, Any]] = {"layer_norm": True}

    def __init__(self, policy: TeamPPOPolicy, settings: PPOSettings, rng: np.random.Generator) -> None:
        super().__init__(policy, settings, rng)
        self.rollout: list[RolloutStep] = []
        self.critic_memory: th.Tensor | None = None
        self._recurrent = policy.actor.recurrent or policy.critic.network.recurrent
        if self._recurrent and settings.n_steps % settings.chunk_length:
            raise EntityError(f"chunk_length ({settings.chunk_length}) must divide n_steps ({settings.n_steps}).")

    def prepare(self) -> None:
        self.rollout = []

    def start_episodes(self) -> None:
        if self.rollout:  # It goes on, and what it holds so far ends as at a time limit.
            last = self.rollout[-1]
            final_values = th.where(last.ended.unsqueeze(-1), last.final_values, self._following_values())
            self.rollout[-1] = last._replace(final_values=final_values, ended=th.ones_like(last.ended))
        self.memory = self.critic_memory = None

    def act(self, view: View, starts: th.Tensor) -> th.Tensor:
        seen = self.read(view)
        memories = {"actor_memory": self.memory, "critic_memory": self.critic_memory}
        distribution = self.policy.distribution(self.scores(seen.obs, starts), merge_axes(seen.obs, 0))
        actions = distribution.sample()
        values = None
        if self.policy.critic.network.recurrent:  # Any other waits for the whole rollout, which takes far fewer calls.
            values, self.critic_memory = self._values(seen, starts)
        taken = {"actions": actions, "log_probs": distribution.log_prob(actions), "starts": self.by_slot(starts)}
        for (name, before), after in zip(memories.items(), (self.memory, self.critic_memory), strict=True):
            if after is not None:
                taken[name] = th.zeros_like(after) if before is None else before
        self._acted = seen, {name: self.by_world(tensor) for name, tensor in taken.items()}, values
        return self.by_world(actions)

    def observe(self, step: Step) -> None:
        seen, taken, values = self._acted
        final_values = taken["log_probs"].new_zeros(taken["log_probs"].shape)
        if (cut_off := np.flatnonzero(step.ended & ~step.terminated)).size:
            final = self.read(step.final)
            worlds = slice(None) if values is not None or cut_off.size == len(final_values) else self.on_device(cut_off)
            final_values[worlds] = self._values(
                View(*({key: x[worlds] for key, x in part.items()} for part in final)), None
            )[0]
        valued = _valued(step.view.obs["alive"].squeeze(-1) != 0)
        paid = self.read.rewards(step.own_rewards if self.own_rewards else step.rewards)
        reward = paid if self.own_rewards else paid.mean(1, keepdim=True)
        flags = map(self.on_device, (step.terminated, step.ended))
        self.rollout.append(RolloutStep(*seen, taken, valued, values, final_values, reward, *flags))
        self._following = step.following

    def update_due(self) -> bool:
        return len(self.rollout) >= self.settings.n_steps

    def update(self) -> Iterator[Figures]:
        settings, policy = self.settings, self.policy
        returns, values = self.estimate_returns()
        alive, advantages = self._over_time("alive"), returns - values
        explained = 1 - _variance_over(alive, advantages) / _variance_over(alive, returns).clamp(min=1e-12)
        # Here the other variants of a mixture estimate their returns too, before any weight has moved.
        yield {"explained_variance": explained.clamp(min=-1)}
        if settings.normalize_values:
            policy.value_normalizer.update(returns)
        if settings.normalize_advantage:
            advantages = (advantages - _mean_over(alive, advantages)) / (
                _variance_over(alive, advantages).sqrt() + 1e-8
            )
        targets, values = map(policy.value_normalizer.normalize, (returns, values))
        length = settings.chunk_length if self._recurrent else 1
        chunks = Chunks(
            self.rollout, length, advantages=advantages, targets=targets, values=values, valued=_valued(alive)
        )
        self.rollout = []

        n_minibatches = max(round(settings.n_minibatches * self.share), 1)
        if settings.batch_size:
            n_minibatches = math.ceil(alive.numel() / settings.batch_size)
        parts = [list(part.parameters()) for part in (policy.actor, policy.distribution, policy.critic)]
        for batch in (batch for _ in range(settings.n_epochs) for batch in chunks.shuffled(n_minibatches, self.rng)):
            losses = self.losses(batch)
            if settings.target_kl and losses["approx_kl"] > 1.5 * settings.target_kl:
                yield losses
                return
            loss = (
                losses["policy_loss"] + settings.vf_coef * losses["value_loss"] - settings.ent_coef * losses["entropy"]
            )
            self.descend(loss, parts, settings.max_grad_norm)
            yield losses

    @th.no_grad()
    def estimate_returns(self) -> tuple[th.Tensor, th.Tensor]:
        """Lambda-returns and values, both [time, worlds, agents]."""
        values, ended = self._rollout_values(), self._over_time("ended").unsqueeze(-1)
        following = th.cat([values[1:], self._following_values()[None]])
        # While nobody is in play no action adds noise, so what the team gets later is passed back whole.
        alive = self._over_time("alive")
        nobody_next = ~(alive if self.own_rewards else alive.any(-1, keepdim=True)).roll(-1, 0)
        returns = lambda_returns(
            self._over_time("reward"),
            next_values=th.where(ended, self._over_time("final_values"), following),
            discounts=self.settings.gamma * ~self._over_time("terminated").unsqueeze(-1),
            traces=th.where(nobody_next, 1, self.settings.gae_lambda) * ~ended,
        )
        return returns, values

    def losses(self, batch: Minibatch) -> dict[str, th.Tensor]:
        obs, taken, state, chunk_of_slot = batch
        first = {name: tensor[0] for name, tensor in taken.items()}
        values, _ = self.policy.critic(obs, state, chunk_of_slot, first.get("critic_memory"), taken["starts"])
        scores, _ = self.policy.actor(obs, first.get("actor_memory"), taken["starts"])

        obs, taken, values = merge_axes(obs, 0), merge_axes(taken, 0), values.flatten()  # [samples, ...]
        alive, advantages = obs["alive"].squeeze(-1) != 0, taken["advantages"]
        distribution = self.policy.distribution(scores.flatten(0, 1), obs)
        log_ratio = th.where(alive, distribution.log_prob(taken["actions"]) - taken["log_probs"], 0)
        ratio, clip = log_ratio.exp(), self.now(self.settings.clip_range)
        clipped = ratio.clamp(1 - clip, 1 + clip)
        if self.settings.clip_range_vf is not None:
            reach = self.now(self.settings.clip_range_vf)
            values = values.clamp(taken["values"] - reach, taken["values"] + reach)
        value_errors = F.huber_loss(values, taken["targets"], reduction="none", delta=_HUBER_DELTA)
        by_sample = {
            "policy_loss": -th.min(ratio * advantages, clipped * advantages),
            "entropy": distribution.entropy(),
            "approx_kl": ratio.detach() - 1 - log_ratio.detach(),
            "clip_fraction": (ratio != clipped).to(ratio.dtype),
        }
        means = th.where(alive, th.stack(list(by_sample.values())), 0).sum(1) / alive.sum().clamp(min=1)
        figures = dict(zip(by_sample, means.unbind(), strict=True))
        return figures | {"value_loss": _mean_over(taken["valued"], value_errors)}

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        state["episodes"]["critic_memory"] = self.critic_memory
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.critic_memory = self.on_device(state["episodes"]["critic_memory"])

    def _values(self, seen: View, starts: th.Tensor | None) -> tuple[th.Tensor, th.Tensor | None]:
        """Values [worlds, agents] in the rewards' own scale, and the critic's next memory."""
        obs, state = ({key: value[None] for key, value in part.items()} for part in seen)
        valued = _valued(seen.obs["alive"].squeeze(-1) != 0)
        worlds = self.by_slot(th.arange(len(valued)))
        starts = None if starts is None else self.by_slot(starts)[None]
        values, memory = self.policy.critic(merge_axes(obs, 1), state, worlds, self.critic_memory, starts)
        values = th.where(valued, self.policy.value_normalizer.denormalize(values.view_as(valued)), 0)
        of_the_dead = 0 if self.own_rewards else values.sum(1, keepdim=True) / valued.sum(1, keepdim=True)
        return th.where(valued, values, of_the_dead), memory

    def _rollout_values(self) -> th.Tensor:
        """[time, worlds, agents]"""
        if self.policy.critic.network.recurrent:
            return self._over_time("values")
        values, at_once = [], math.ceil(_SLOTS_AT_ONCE / self.rollout[0].alive.numel())
        for start in range(0, len(self.rollout), at_once):
            parts = zip(*(step[:2] for step in self.rollout[start : start + at_once]), strict=True)
            seen = View(*({key: th.cat([each[key] for each in part]) for key in part[0]} for part in parts))
            values.append(self._values(seen, None)[0])
        return th.cat(values).unflatten(0, (len(self.rollout), -1))

    @th.no_grad()
    def _following_values(self) -> th.Tensor:
        """Of the view after the rollout's last step. Where an episode ended there, they aren't used."""
        return self._values(self.read(self._following), None)[0]

    def _over_time(self, name: str) -> th.Tensor:
        return th.stack([getattr(step, name) for step in self.rollout])


class IPPO(TeamAlgorithm):
    """PPO with one actor for the team, and a critic that reads the agent's own observation.

    Feed-forward by default; `policy_kwargs={"network_kwargs": {"recurrent": True}}` gives both a GRU.
    """

    learner_class = PPOLearner


class MAPPO(TeamAlgorithm):
    """IPPO whose critic also reads the global state."""

    learner_class = PPOLearner
    reads_state = True


def _valued(alive: th.Tensor) -> th.Tensor:
    """The agents [..., agents] whose values the critic learns: the living, or all while nobody is in play."""
    return alive | ~alive.any(-1, keepdim=True)


def _mean_over(included: th.Tensor, values: th.Tensor) -> th.Tensor:
    return th.where(included, values, 0).sum() / included.sum().clamp(min=1)


def _variance_over(included: th.Tensor, values: th.Tensor) -> th.Tensor:
    return _mean_over(included, (values - _mean_over(included, values)).square())

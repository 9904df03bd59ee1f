"""IPPO (de Witt et al., 2020) and MAPPO (Yu et al., 2022)."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from torch.nn import functional as F

from entity_envs.hybrid import Hybrid
from entity_envs.vector.playing import RANDOM
from entity_envs.vector.vec_env import entity_vec_env
from policies.defaults import Defaults
from policies.forms import FORMS
from policies.imitation.episodes import Episodes
from policies.imitation.imitation import Imitation
from policies.layers.hearing import CHOSEN, TAKEN
from policies.networks.network import Tensors
from policies.team.common.algorithm import TeamAlgorithm
from policies.team.common.experience import Step, View, merge_axes
from policies.team.common.learner import Figures
from policies.team.common.returns import lambda_returns
from policies.team.common.rollout import Chunks, Minibatch, RolloutLearner, RolloutStep, chunk_length_for, stacked_view
from policies.team.ppo.policy import TeamPPOPolicy
from policies.team.ppo.settings import PPOSettings
from policies.team.ppo.steering import steered
from policies.team.ppo.values import ValueEstimator, valued_agents
from policies.team.ppo.waiting import Waits

_HUBER_DELTA = 10.0


class PPOLearner(RolloutLearner):
    """Agents out of play take no part in an update."""

    policy: TeamPPOPolicy
    settings: Any
    settings_class = PPOSettings
    policy_class = TeamPPOPolicy
    action_spaces = (spaces.Discrete, spaces.MultiDiscrete, spaces.Box, Hybrid)
    forms = frozenset(FORMS)
    stays_on_device = True
    network_defaults: ClassVar[dict[str, Any]] = {"layer_norm": True, "residual": True, "in_order": True}

    def __init__(self, policy: TeamPPOPolicy, settings: PPOSettings, rng: np.random.Generator) -> None:
        super().__init__(policy, settings, rng)
        self.values = ValueEstimator(self)
        self._recurrent = policy.actor.recurrent or self.values.recurrent
        self._chunk_length()
        self.steering: th.Tensor | float = 1.0  # The factor on the actor's rate.
        self._wanted_kl = 0.0
        self.imitation: Imitation | None = None
        self._waiting: th.Tensor | None = None  # [worlds, agents], wherever the worlds keep their arrays

    def begin(self) -> None:
        if self.imitation:
            self.imitation.begin()

    @property
    def is_cloning(self) -> bool:
        return self.imitation is not None and self.imitation.is_cloning

    def finish(self) -> None:
        if self.imitation and self.imitation.has_faded:  # The next call's progress starts at 0 again.
            self.imitation = None

    def set_learning_rate(self, rate: float, share: float) -> None:
        super().set_learning_rate(rate, share)
        self._wanted_kl = self.settings.steered_kl * share
        if self.settings.learning_rate == "steered":
            self.policy.optimizer.param_groups[0]["lr"] *= float(self.steering)

    def start_episodes(self) -> None:
        if self.rollout:  # It goes on, and what it holds so far ends as at a time limit.
            last = self.rollout[-1]
            final_values = th.where(last.ended.unsqueeze(-1), last.final_values, self._following_values())
            self.rollout[-1] = last._replace(final_values=final_values, ended=th.ones_like(last.ended))
        self.memory = self.values.memory = self._waiting = None
        if self.imitation:
            self.imitation.start_episodes()

    def act(self, view: View, starts: th.Tensor) -> th.Tensor:
        self._in_play = valued_agents(view.obs["alive"], self._waiting)
        advice = self._advice_on(view, starts)
        view = self.read(view)
        actor_memory, critic_memory = self.memory, self.values.memory
        record = {"starts": self.by_slot(starts)} if self._recurrent else {}
        picked_from = []

        def sample(scores: th.Tensor, obs: Tensors) -> th.Tensor:
            picked_from.append(self.policy.distribution(scores, obs))
            return picked_from[-1].sample()

        # A check would wait for a GPU. What it finds also makes the next loss NaN, which stops training.
        checked = view.obs["own"].is_cpu
        (actions, scores, obs), self.memory = self.policy.decide(
            merge_axes(view.obs, 0), self.memory, record.get("starts"), sample, False, checked
        )
        distribution = picked_from[0] if len(picked_from) == 1 else self.policy.distribution(scores, obs)
        record |= {"actions": actions, "log_probs": distribution.log_prob(actions)}
        # With what each agent had heard, an update gets the same scores in one pass.
        if TAKEN in obs or CHOSEN in obs:
            view = View({key: self.by_world(tensor) for key, tensor in obs.items()}, view.state)

        # An update unrolls a recurrent network from the memory that it had before this step.
        if self.memory is not None:
            record["actor_memory"] = _or_zeros(actor_memory, like=self.memory)
        values = None
        if self.values.recurrent:  # Any other waits for the whole rollout, which takes far fewer calls.
            values = self.values.step(view, starts, self._in_play)
            record["critic_memory"] = _or_zeros(critic_memory, like=self.values.memory)

        self._acted = view, {name: self.by_world(tensor) for name, tensor in record.items()}, values
        chosen = self.by_world(actions) if advice is None else advice
        if self.imitation:
            self.imitation.watch(chosen)
        return chosen

    def observe(self, step: Step) -> None:
        view, record, values = self._acted
        if self.own_rewards:
            reward = self.read.rewards(step.own_rewards)
        else:
            reward = self.read.rewards(step.rewards).mean(1, keepdim=True)
        self._waiting = None if step.waiting is None else th.as_tensor(step.waiting, device=self._in_play.device)
        self.rollout.append(
            RolloutStep(
                obs=view.obs,
                state=view.state,
                per_agent=record,
                in_play=self._in_play,
                values=values,
                final_values=self.values.at_time_limits(step, like=record["log_probs"]),
                reward=reward,
                terminated=self.on_device(step.terminated),
                ended=self.on_device(step.ended),
                waiting=self.on_device(self._waiting),
            )
        )
        self._following = step.following

    def update(self) -> Iterator[Figures]:
        settings = self.settings

        # Returns and advantages, by GAE.
        waits = Waits.of(self.rollout)
        view = stacked_view(self.rollout)
        returns, values = self.estimate_returns(view, waits)
        advantages = returns - values
        alive = counted = view.obs["alive"].squeeze(-1) != 0
        valued = self.on_device(self._over_time("in_play"))
        if waits:
            counted, valued = alive & waits.due(), valued & waits.due()
        explained = 1 - _variance_over(counted, advantages) / _variance_over(counted, returns).clamp(min=1e-12)
        # Here the other variants of a mixture estimate their returns too, before any weight has moved.
        yield {"explained_variance": explained.clamp(min=-1)}

        # Both are brought to unit scale, so that no setting depends on the rewards' units.
        if settings.normalize_values:
            self.values.normalizer.update(returns[valued] if waits else returns)
            self.ranks.pool(self.values.normalizer.statistics)
        if settings.normalize_advantage:
            moments = th.stack([counted.sum(), _mean_over(counted, advantages), _variance_over(counted, advantages)])
            self.ranks.pool(moments)
            advantages = (advantages - moments[1]) / (moments[2].sqrt() + 1e-8)
        chunks = Chunks(
            self.rollout,
            self._chunk_length(),
            view,
            advantages=advantages,
            targets=self.values.normalizer.normalize(returns),
            values=self.values.normalizer.normalize(values),
            counted=counted,
            valued=valued,
        )
        self.rollout = waits.kept(self.rollout, alive, self._chunk_length()) if waits else []

        n_minibatches = max(round(settings.n_minibatches * self.share), 1)
        if settings.batch_size:
            n_minibatches = math.ceil(settings.n_steps * alive[0].numel() * self.ranks.size / settings.batch_size)
        is_cloning = self.is_cloning
        if self.imitation:
            yield from self.imitation.end_round()
        yield from self._passes(chunks, n_minibatches, only_the_critic=is_cloning)

    def _passes(self, chunks: Chunks, n_minibatches: int, only_the_critic: bool) -> Iterator[Figures]:
        """Several passes of gradient steps over a rollout."""
        settings, policy = self.settings, self.policy
        parts = [list(part.parameters()) for part in (policy.actor, policy.distribution, policy.critic)]
        divergences: list[th.Tensor] = []
        for _ in range(settings.n_epochs):
            divergences.clear()
            for batch in chunks.shuffled(n_minibatches, self.rng, self.ranks.size > 1):
                losses = self.losses(batch)
                counts = None
                if self.ranks.size > 1:
                    counts = [batch.per_agent[name].sum() for name in ("counted", "counted", "valued")]
                if only_the_critic:
                    self.descend(losses["value_loss"], parts[2:], settings.max_grad_norm, counts and counts[2:])
                    yield {"value_loss": losses["value_loss"]}
                    continue

                divergences.append(losses["approx_kl"].detach())
                if settings.target_kl and self.ranks.mean(losses["approx_kl"]) > 1.5 * settings.target_kl:
                    yield losses
                    return
                loss = losses["policy_loss"] + settings.vf_coef * losses["value_loss"]
                loss = loss - settings.ent_coef * losses["entropy"]
                if self.imitation and self.imitation.weight:
                    losses["imitation_loss"] = self.imitation.loss()
                    loss = loss + self.imitation.weight * losses["imitation_loss"]
                self.descend(loss, parts, settings.max_grad_norm, counts)
                yield losses

        # The last pass has shown how far the policy moved, and the next update's rate follows from that.
        if settings.learning_rate == "steered" and divergences:
            divergence = self.ranks.mean(th.stack(divergences).mean())
            self.lead.steering = steered(self.lead.steering, divergence, self.lead._wanted_kl, self.share)

    @th.no_grad()
    def estimate_returns(self, view: View, waits: Waits | None) -> tuple[th.Tensor, th.Tensor]:
        """Lambda-returns and values, both [time, worlds, agents]."""
        if self.values.recurrent:
            values = self._over_time("values")
        else:
            values = self.values.of_rollout(view, self._over_time("in_play"))
        ended = self._over_time("ended").unsqueeze(-1)
        following = th.cat([values[1:], self._following_values()[None]])
        # While nobody is in play no action adds noise, so what the team gets later is passed back whole.
        alive = view.obs["alive"].squeeze(-1) != 0
        nobody_next = ~(alive if self.own_rewards else alive.any(-1, keepdim=True)).roll(-1, 0)
        traces = th.where(nobody_next, 1, self.settings.gae_lambda)
        if waits:
            traces = waits.traces(traces, alive)
        returns = lambda_returns(
            self._over_time("reward"),
            next_values=th.where(ended, self._over_time("final_values"), following),
            discounts=self.settings.gamma * ~self._over_time("terminated").unsqueeze(-1),
            traces=traces * ~ended,
        )
        return returns, values

    def losses(self, batch: Minibatch) -> dict[str, th.Tensor]:
        obs, record, state, chunk_of_seat = batch
        memories = {name: record[name][0] for name in ("actor_memory", "critic_memory") if name in record}
        values, _ = self.policy.critic(obs, state, chunk_of_seat, memories.get("critic_memory"), record.get("starts"))
        scores, _ = self.policy.actor(obs, memories.get("actor_memory"), record.get("starts"))

        # From here on, [time, seats, ...] is one axis of samples.
        obs = merge_axes(obs, 0)
        record = merge_axes(record, 0)
        counted = record["counted"]

        # The clipped objective.
        distribution = self.policy.distribution(scores.flatten(0, 1), obs)
        log_ratio = th.where(counted, distribution.log_prob(record["actions"]) - record["log_probs"], 0)
        ratio = log_ratio.exp()
        clip = self.now(self.settings.clip_range)
        clipped = ratio.clamp(1 - clip, 1 + clip)
        per_sample = {
            "policy_loss": -th.min(ratio * record["advantages"], clipped * record["advantages"]),
            "entropy": distribution.entropy(),
            "approx_kl": ratio.detach() - 1 - log_ratio.detach(),
            "clip_fraction": (ratio != clipped).to(ratio.dtype),
        }
        # Stacked, the four means take one pass.
        means = th.where(counted, th.stack(list(per_sample.values())), 0).sum(1) / counted.sum().clamp(min=1)
        losses = dict(zip(per_sample, means.unbind(), strict=True))

        # The critic's.
        values = values.flatten()
        if self.settings.clip_range_vf is not None:
            reach = self.now(self.settings.clip_range_vf)
            values = values.clamp(record["values"] - reach, record["values"] + reach)
        errors = F.huber_loss(values, record["targets"], reduction="none", delta=_HUBER_DELTA)
        losses["value_loss"] = _mean_over(record["valued"], errors)
        return losses

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        state["episodes"]["critic_memory"] = self.values.memory
        state["episodes"]["waiting"] = self._waiting
        state["episodes"]["imitation"] = self.imitation and self.imitation.state_dict()
        if self.values.own_normalizer:
            state["value_statistics"] = self.values.own_normalizer.statistics.clone()
        return state | {"steering": float(self.steering)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.values.memory = self.on_device(state["episodes"]["critic_memory"])
        self._waiting = state["episodes"].get("waiting")
        if not state["episodes"].get("imitation"):
            self.imitation = None
        elif self.imitation:
            self.imitation.load_state_dict(state["episodes"]["imitation"])
        self.steering = state.get("steering", 1.0)
        if "value_statistics" in state:
            self.values.normalizer.statistics.copy_(state["value_statistics"])

    def _advice_on(self, view: View, starts: th.Tensor) -> th.Tensor | None:
        """A teacher's actions, if it is the one to play."""
        if self.imitation is None:
            return None
        memory = None
        if size := self.policy.actor.state_size:
            memory = th.zeros(*view.obs["own"].shape[:2], size) if self.memory is None else self.by_world(self.memory)
        return self.imitation.advise(view, starts, memory)

    def _chunk_length(self) -> int:
        return chunk_length_for(self.settings.n_steps, self.settings.chunk_length) if self._recurrent else 1

    @th.no_grad()
    def _following_values(self) -> th.Tensor:
        """Of the view after the rollout's last step. Where an episode ended there, they aren't used."""
        valued = valued_agents(self._following.obs["alive"], self._waiting)
        return self.values.of_view(self.read(self._following), valued)

    def _over_time(self, name: str) -> th.Tensor:
        return th.stack([getattr(step, name) for step in self.rollout])


class TeamPPO(TeamAlgorithm):
    learner_class = PPOLearner

    def imitate(self, teacher: Any) -> Self:
        """In the next call of `learn`, clone first and then go on by reinforcement while the imitation fades.

        :param teacher: a folder of recorded episodes, or anything that `policies.evaluate` takes
        """
        source = Episodes(teacher) if isinstance(teacher, str | Path) and teacher != RANDOM else teacher
        self.reserve_memory()
        for learner, part in zip(self.learners, entity_vec_env(self._require_env()).parts, strict=True):
            learner.imitation = Imitation(learner, source, part.info)
        return self


class IPPO(TeamPPO):
    """PPO with one actor for the team, and a critic that reads the agent's own observation.

    Feed-forward by default; `policy_kwargs={"network_kwargs": {"recurrent": True}}` gives both a GRU.
    """

    learner_class = PPOLearner


class MAPPO(TeamPPO):
    """IPPO whose critic also reads the global state or, where the game has none, the teammates' observations."""

    learner_class = PPOLearner
    reads_state = True

    def _policy_arguments(self) -> dict[str, Any]:
        defaults = Defaults(self.observation_space, self.policy_kwargs.get("spec"))
        return {"deep_set": defaults.of_policy("deep_set", None)}


def _or_zeros(memory: th.Tensor | None, like: Any) -> th.Tensor:
    return th.zeros_like(like) if memory is None else memory


def _mean_over(included: th.Tensor, values: th.Tensor) -> th.Tensor:
    return th.where(included, values, 0).sum() / included.sum().clamp(min=1)


def _variance_over(included: th.Tensor, values: th.Tensor) -> th.Tensor:
    return _mean_over(included, (values - _mean_over(included, values)).square())

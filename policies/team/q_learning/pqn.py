"""PQN-VDN (Gallici et al., 2024): Q(lambda) on parallel worlds, with no replay and no target network."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch as th
from gymnasium import spaces

from entity_envs.errors import EntityError
from entity_envs.random_play import random_legal_actions
from policies.forms import USUAL_FORMS
from policies.masking import mask_scores
from policies.team.common.algorithm import TeamAlgorithm
from policies.team.common.experience import Step, TensorDict, View, merge_axes
from policies.team.common.learner import Figures
from policies.team.common.policy import TeamPolicy
from policies.team.common.returns import lambda_returns
from policies.team.common.rollout import Chunks, RolloutLearner, RolloutStep
from policies.team.common.settings import Count, Fraction, Positive, Settings


@dataclass(frozen=True)
class PQNSettings(Settings):
    n_steps: Count = 30
    """Steps of each world in a rollout."""
    n_minibatches: Count = 8
    """Gradient steps in an epoch."""
    n_epochs: Count = 4
    """Passes over each rollout."""
    gamma: Fraction = 0.99
    """The discount."""
    td_lambda: Fraction = 0.85
    """0 gives one-step targets, and 1 whole returns."""
    exploration_fraction: Fraction = 0.1
    """The share of a call of `learn` over which the chance of a random action falls from 1."""
    exploration_final_eps: Fraction = 0.01
    """That chance in the end."""
    max_grad_norm: Positive = 1.0
    """Gradients are clipped to this length."""
    reward_scale: Positive = 1.0
    """It multiplies rewards. Small values drown in a new network's outputs, and in the optimiser's noise."""
    chunk_length: Count = 10
    """Steps that a recurrent network is unrolled for. It must divide `n_steps`."""
    anneal: bool = True


class PQNLearner(RolloutLearner):
    """The team's value is the sum of its living agents'. Layer normalisation does the work of a target network."""

    settings: PQNSettings
    settings_class = PQNSettings
    policy_class = TeamPolicy
    action_spaces = (spaces.Discrete,)
    forms = USUAL_FORMS | {"processes"}
    network_defaults: ClassVar[dict[str, Any]] = {"layer_norm": True}

    def prepare(self) -> None:
        super().prepare()
        if self.policy.actor.recurrent and self.settings.n_steps % self.settings.chunk_length:
            raise EntityError(f"chunk_length ({self.settings.chunk_length}) must divide n_steps.")

    @property
    def exploration_rate(self) -> float:
        done, span = 1 - self.progress_remaining, self.settings.exploration_fraction
        return 1 - (1 - self.settings.exploration_final_eps) * (done / span if done < span else 1)

    def act(self, view: View, starts: th.Tensor) -> th.Tensor:
        obs, memory = self.read(view).obs, self.memory
        best, greedy = self._best(self.by_world(self.scores(obs, starts)), obs)
        random = random_legal_actions(view.obs["action_mask"].cpu().numpy(), self.rng)
        explores = self.rng.random(random.shape) < self.exploration_rate
        taken = {"actions": th.where(self.on_device(explores), self.on_device(random), greedy)}
        if self.memory is not None:
            taken["memory"] = self.by_world(th.zeros_like(self.memory) if memory is None else memory)
        self._acted = obs, taken | {"starts": self.by_world(self.by_slot(starts))}, best
        return taken["actions"]

    def start_episodes(self) -> None:
        if self.rollout:  # It goes on, and what it holds so far ends as at a time limit.
            last = self._valued_to_its_end(self.rollout[-1])
            self.rollout[-1] = last._replace(ended=th.ones_like(last.ended))
        super().start_episodes()

    def observe(self, step: Step) -> None:
        (obs, taken, best), self._final = self._acted, step.final
        reward, flags = self.read.rewards(step.rewards).mean(1, keepdim=True), (step.terminated, step.ended)
        in_play = step.view.obs["alive"].squeeze(-1) != 0
        last = RolloutStep(obs, {}, taken, in_play, best, th.zeros_like(best), reward, *map(self.on_device, flags))
        at_a_cut = (step.ended & ~step.terminated).any() or len(self.rollout) + 1 >= self.settings.n_steps
        self.rollout.append(self._valued_to_its_end(last) if at_a_cut else last)

    def update(self) -> Iterator[Figures]:
        settings, actor, steps = self.settings, self.policy.actor, self.rollout
        values, final, reward, terminated, ended, alive = (
            th.stack([getattr(step, name) for step in steps])
            for name in ("values", "final_values", "reward", "terminated", "ended", "alive")
        )
        reward = settings.reward_scale * reward
        following = th.where(ended.unsqueeze(-1), final, th.cat([values[1:], final[-1:]]))
        # A team that is out of play has no value to bootstrap from, so its later reward is passed back whole.
        traces = th.where(alive.any(-1).roll(-1, 0), settings.td_lambda, 1) * ~ended
        returns = lambda_returns(reward, following, settings.gamma * ~terminated.unsqueeze(-1), traces.unsqueeze(-1))
        chunks = Chunks(steps, settings.chunk_length if actor.recurrent else 1, returns=returns.expand_as(alive))
        self.rollout, n_minibatches = [], max(round(settings.n_minibatches * self.share), 1)
        for obs, taken, _, chunk in (
            b for _ in range(settings.n_epochs) for b in chunks.shuffled(n_minibatches, self.rng, self.ranks.size > 1)
        ):
            scores, _ = actor(obs, taken["memory"][0] if actor.recurrent else None, taken["starts"])
            here = obs["alive"].squeeze(-1) != 0
            chosen = th.where(here, scores.gather(-1, taken["actions"].unsqueeze(-1)).squeeze(-1), 0)
            # Each agent stands for its team, with a weight that adds up to 1 over the team.
            team, size = (th.zeros_like(chosen).index_add(1, chunk, x)[:, chunk] for x in (chosen, here.float()))
            weights = here / size.clamp(min=1)
            loss = (weights * (team - taken["returns"]).square()).sum() / (2 * weights.sum().clamp(min=1))
            self.descend(loss, [actor], settings.max_grad_norm, [weights.sum()])
            yield {"loss": loss, "rollout/exploration_rate": self.exploration_rate}

    def _best(self, scores: th.Tensor, obs: TensorDict) -> tuple[th.Tensor, th.Tensor]:
        """The team's greatest value [worlds, 1], and the actions [worlds, agents] that have it."""
        values, actions = mask_scores(scores, obs["action_mask"]).max(-1)
        return th.where(obs["alive"].squeeze(-1) != 0, values, 0).sum(1, keepdim=True), actions

    @th.no_grad()
    def _valued_to_its_end(self, step: RolloutStep) -> RolloutStep:
        """With the value of what the latest step led to. The actor's memory stays as it is."""
        obs = self.read(self._final).obs
        scores, _ = self.policy.actor({key: x[None] for key, x in merge_axes(obs, 0).items()}, self.memory)
        return step._replace(final_values=self._best(self.by_world(scores[0]), obs)[0])


class PQN(TeamAlgorithm):
    """Q-learning from each rollout as it comes, with the agents' values summed over the team."""

    learner_class = PQNLearner

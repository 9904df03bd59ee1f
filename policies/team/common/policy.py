"""What the policies of all team learners share."""

from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import Schedule
from torch.nn import functional as F
from torch.utils._pytree import tree_map_only

from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays
from entity_envs.spec import EntitySpec
from entity_envs.vector.normalize import EntityNormalize, normalization_in
from entity_envs.vector.normalizer import STATE_PREFIX, Normalizer
from policies.actions import ActionDistribution
from policies.choosing import Choice, Pick, choose_in_turn, choose_parts, hears_teammates, of_those_in_play
from policies.masking import check_masks, check_scores
from policies.networks.catalogue import PAPERS_FORM
from policies.networks.network import Tensors
from policies.networks.registry import make_network, network_type, shared_options
from policies.ranks import Ranks
from policies.rewards import RewardScale
from policies.sb3.actor_critic import INITIAL_SCORE_GAIN
from policies.sb3.base import BaseEntityPolicy
from policies.team.common.settings import checked_options


class TeamPolicy(BaseEntityPolicy):
    """One actor for the whole team. A subclass adds what only training needs, so acting never takes the state.

    :param state_spec: the spec of the global state, if the learner reads it
    :param network: the network's name, such as "hpn". "auto" chooses one from the spec.
    :param network_kwargs: further arguments of `make_network`, such as `recurrent`
    :param normalize_obs: keep a running mean and variance of each feature of observations and states (default: true)
    :param scale_actions: scores of -1 and 1 stand for the bounds of a Box (default: true)
    :param scale_rewards: learn from rewards in units of their typical size (default: true)
    """

    stochastic = False
    can_be_fed = False  # The collector has an EntityNormalize pass raw values.
    state_normalizer: Normalizer | None

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        state_spec: EntitySpec | None = None,
        network: str = "auto",
        network_kwargs: Mapping[str, Any] | None = None,
        spec: EntitySpec | None = None,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        statistics: Arrays | None = None,
        normalize_obs: bool | None = None,
        scale_actions: bool | None = None,
        scale_rewards: bool | None = None,
        **parts: Any,
    ) -> None:
        super().__init__(
            observation_space,
            action_space,
            network,
            network_kwargs,
            spec,
            optimizer_class,
            optimizer_kwargs,
            statistics,
            normalize_obs,
            scale_actions,
        )
        self.state_spec = state_spec and (state_spec.normalized() if self.normalizer else state_spec)
        self.cast["padded"] = False  # A team learner plays each variant at its own size.
        self.n_agents = self.spec.n_agents or 1
        self.actor = make_network(self.network, self.spec, **self.network_kwargs)
        scale_rewards = self.defaults.of_policy("scale_rewards", scale_rewards)
        self._given |= {"state_spec": state_spec, "scale_rewards": scale_rewards, **parts}
        self.build(**checked_options("key of policy_kwargs", parts, type(self).build))
        self.reward_scale = RewardScale() if scale_rewards else None
        self.state_normalizer = None
        if state_spec and (normalization := normalization_in(observation_space)):
            self.state_normalizer = normalization.normalizer(state_spec, STATE_PREFIX)
        elif state_spec and self.normalizer:
            self.state_normalizer = Normalizer(state_spec)
            if statistics is not None:
                self.state_normalizer.set_statistics(statistics, STATE_PREFIX)
        self.optimizer = self.make_optimizer(self, lr_schedule)

    def build(self) -> None:
        """Make the critic, mixer or targets. Its keywords are the learner's own `policy_kwargs`."""

    def options_of_critic(self, network: str, given: Mapping[str, Any] | None) -> dict[str, Any]:
        """Those that were given, over those of the actor's that the critic's network has too."""
        actor = network_type(self.network)
        options = self.network_kwargs
        # Beside an actor in the papers' form, or a flat one of the user's own, the critic has the papers' form.
        if network != self.network and not {**actor.defaults, **options}.get("row_bias", actor.invariant):
            options = PAPERS_FORM | options
        return self.defaults.of_network(network, self.spec, shared_options(network, options) | dict(given or {}))

    def normalizers(self) -> dict[str, Normalizer]:
        return super().normalizers() | ({STATE_PREFIX: self.state_normalizer} if self.state_normalizer else {})

    def pool_statistics(self, ranks: Ranks) -> None:
        """Each rank has been counting only its own worlds."""
        for normalizer in self.normalizers().values():
            for module in normalizer.features.values():
                ranks.pool(module.moments)  # type: ignore[arg-type]
        if self.reward_scale and ranks.size > 1:
            moments = F.pad(self.reward_scale.moments, (0, 1))
            ranks.pool(moments)
            self.reward_scale.moments.copy_(moments[:2])

    def share_statistics_with(self, wrapper: EntityNormalize) -> None:
        super().share_statistics_with(wrapper)
        if self.state_normalizer and STATE_PREFIX in wrapper.normalizers:
            self.state_normalizer = wrapper.normalizers[STATE_PREFIX].to(self.device)

    def choose(self, scores: th.Tensor, obs: Tensors, deterministic: bool) -> th.Tensor:
        """The actions for scores [slots, actions]."""
        return self.actions.greedy(scores, obs)

    def holds_whole_teams(self, obs: Tensors) -> bool:
        """Whether a batch [slots, ...] has each world's agents together and in order, as `make_vec` gives them."""
        ids = obs["agent_id"].flatten().tolist() if "agent_id" in obs else []
        return bool(ids) and ids == [*range(self.n_agents)] * (len(ids) // self.n_agents)

    def score_step(
        self, obs: Tensors, hidden: th.Tensor | None, episode_start: th.Tensor | None, checked: bool = True
    ) -> tuple[th.Tensor, th.Tensor | None]:
        """The actor's scores [slots, actions] for one time step, and its next hidden state."""
        if checked:
            check_masks(obs, self.spec)
        scores, hidden = self._one_step(self.actor, obs, hidden, episode_start)
        if checked:
            check_scores(scores, obs)
        return scores, hidden

    def decide(
        self,
        obs: Tensors,
        hidden: th.Tensor | None,
        episode_start: th.Tensor | None,
        choose: Pick,
        greedy: bool,
        checked: bool = True,
    ) -> tuple[Choice, th.Tensor | None]:
        """For one time step of normalised observations [slots, ...]. It also gives the next hidden state."""
        actor = self.actor
        if not (actor.in_order or hears_teammates(actor)):
            scores, hidden = self.score_step(obs, hidden, episode_start, checked)
            return Choice(choose(scores, obs), scores, obs), hidden

        def pick(scores: th.Tensor, obs: Tensors) -> th.Tensor:
            if checked:
                check_scores(scores, obs)
            return choose(scores, obs)

        if checked:
            check_masks(obs, self.spec)
        encoding, hidden = self._one_step(actor.encode, obs, hidden, episode_start)
        if hears_teammates(actor):
            return choose_in_turn(actor, self.actions, encoding, obs, pick, greedy), hidden
        return choose_parts(actor, self.actions, encoding, obs, pick), hidden

    def act(
        self, obs: Tensors, hidden: th.Tensor | None, episode_start: th.Tensor, deterministic: bool
    ) -> tuple[th.Tensor, th.Tensor | None]:
        """Actions [slots, ...] for one time step of raw observations, and the next hidden state."""
        if hears_teammates(self.actor) and not self.holds_whole_teams(obs):
            raise EntityError("These teammates choose in turn, so they act together: give whole teams, each in order.")
        choose = partial(self.choose, deterministic=deterministic)
        choice, hidden = self.decide(self.normalized(obs), hidden, episode_start, choose, deterministic)
        return choice.actions, hidden

    def _one_step(self, run: Any, obs: Tensors, hidden: th.Tensor | None, episode_start: Any) -> tuple[Any, Any]:
        """The actor or its `encode`, without an axis of time. A memory moves on at every step, even while it waits."""
        if not self.actor.recurrent and self.actor._compiled_call_impl is None:
            return of_those_in_play(lambda obs: run(obs)[0], obs), None
        starts = None if episode_start is None else episode_start[None]
        output, hidden = run({key: value[None] for key, value in obs.items()}, hidden, starts)
        return tree_map_only(th.Tensor, lambda tensor: tensor[0], output), hidden

    @th.no_grad()
    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        """As in SB3. A recurrent actor returns its memory as `state`: pass that back at the next step."""
        if self.training:
            self.set_training_mode(False)
        obs, is_batch = self.obs_to_tensor(observation)
        device, n_slots = obs["own"].device, len(obs["own"])
        starts = np.zeros(n_slots, bool) | np.asarray(False if episode_start is None else episode_start, bool)
        if starts.any() and self.holds_whole_teams(obs):
            # A team starts together. SB3's evaluate_policy leaves the flag up on slots that it no longer counts.
            starts = starts.reshape(-1, self.n_agents).all(1).repeat(self.n_agents)
        hidden = None if state is None else th.as_tensor(state[0], device=device)
        chosen, hidden = self.act(obs, hidden, th.as_tensor(starts, device=device), deterministic)
        actions = self.actions.as_array(self.actions.for_env(chosen))
        return actions if is_batch else actions[0], None if hidden is None else (hidden.cpu().numpy(),)

    def _predict(self, observation: Any, deterministic: bool = False) -> th.Tensor:
        starts = observation["own"].new_ones(len(observation["own"]), dtype=th.bool)
        return self.act(observation, None, starts, deterministic)[0]


class StochasticPolicy(TeamPolicy):
    """The actor's scores give a `distribution`, which starts out nearly uniform."""

    stochastic = True

    def build(self, log_std_init: float = 0.0) -> None:
        """:param log_std_init: log of the first standard deviation of Box actions"""
        self.actor.scale_output(INITIAL_SCORE_GAIN)
        self.distribution = ActionDistribution(self.actions, log_std_init)

    def choose(self, scores: th.Tensor, obs: Tensors, deterministic: bool) -> th.Tensor:
        return self.distribution(scores, obs).get_actions(deterministic)


def frozen_copy(module: Any) -> Any:
    """A target network."""
    return deepcopy(module).requires_grad_(False)

"""What the policies of all team learners share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import Schedule

from entity_envs.spec import EntitySpec
from policies.masking import check_masks, check_scores
from policies.networks.network import Tensors
from policies.networks.registry import make_network
from policies.sb3.base import BaseEntityPolicy
from policies.team.settings import checked_options


class TeamPolicy(BaseEntityPolicy):
    """One actor for the whole team. A subclass adds what only training needs, so acting never takes the state.

    :param state_spec: the spec of the global state, if the learner reads it
    :param network: the network's name, such as "hpn"
    :param network_kwargs: further arguments of `make_network`, such as `recurrent`
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        state_spec: EntitySpec | None = None,
        network: str = "hpn",
        network_kwargs: Mapping[str, Any] | None = None,
        spec: EntitySpec | None = None,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        **parts: Any,
    ) -> None:
        super().__init__(
            observation_space, action_space, network, network_kwargs, spec, optimizer_class, optimizer_kwargs
        )
        self.state_spec = state_spec
        self.n_agents = self.spec.n_agents or 1
        self.actor = make_network(network, self.spec, **self.network_kwargs)
        self._parts = parts
        self.build(**checked_options("key of policy_kwargs", parts, type(self).build))
        self.optimizer = self.make_optimizer(self, lr_schedule)

    def build(self, *args: Any, **kwargs: Any) -> None:
        """Make the critic, mixer or targets, from the `policy_kwargs` that are particular to the learner."""
        raise NotImplementedError

    def choose(self, scores: th.Tensor, obs: Tensors, deterministic: bool) -> th.Tensor:
        """The actions for scores [slots, actions]."""
        raise NotImplementedError

    def holds_whole_teams(self, obs: Tensors) -> bool:
        """Whether a batch [slots, ...] has each world's agents together and in order, as `make_vec` gives them."""
        ids = obs["agent_id"].flatten().tolist() if "agent_id" in obs else []
        return bool(ids) and ids == [*range(self.n_agents)] * (len(ids) // self.n_agents)

    def score_step(
        self, obs: Tensors, hidden: th.Tensor | None, episode_start: th.Tensor
    ) -> tuple[th.Tensor, th.Tensor | None]:
        """The actor's checked scores [slots, actions] for one time step, and its next hidden state."""
        check_masks(obs, self.spec)
        scores, hidden = self.actor({key: value[None] for key, value in obs.items()}, hidden, episode_start[None])
        check_scores(scores[0], obs)
        return scores[0], hidden

    def act(
        self, obs: Tensors, hidden: th.Tensor | None, episode_start: th.Tensor, deterministic: bool
    ) -> tuple[th.Tensor, th.Tensor | None]:
        """Actions [slots, ...] for one time step, and the next hidden state."""
        scores, hidden = self.score_step(obs, hidden, episode_start)
        return self.choose(scores, obs, deterministic), hidden

    @th.no_grad()
    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        """As in SB3. A recurrent actor returns its memory as `state`: pass that back at the next step."""
        self.set_training_mode(False)
        obs, is_batch = self.obs_to_tensor(observation)
        device, n_slots = obs["own"].device, len(obs["own"])
        starts = np.zeros(n_slots, bool) | np.asarray(False if episode_start is None else episode_start, bool)
        if starts.any() and self.holds_whole_teams(obs):
            # A team starts together. SB3's evaluate_policy leaves the flag up on slots that it no longer counts.
            starts = starts.reshape(-1, self.n_agents).all(1).repeat(self.n_agents)
        hidden = None if state is None else th.as_tensor(state[0], device=device)
        chosen, hidden = self.act(obs, hidden, th.as_tensor(starts, device=device), deterministic)
        actions = self.for_env(chosen)
        return actions if is_batch else actions[0], None if hidden is None else (hidden.cpu().numpy(),)

    def for_env(self, actions: th.Tensor) -> np.ndarray:
        """Actions [slots, ...] as the environment takes them."""
        array = actions.cpu().numpy().reshape(-1, *(self.action_space.shape or ()))
        if isinstance(self.action_space, spaces.Box):
            array = array.clip(self.action_space.low, self.action_space.high)
            whole = np.issubdtype(self.action_space.dtype, np.integer)
            return array.round().astype(self.action_space.dtype) if whole else array
        return array

    def _predict(self, observation: Any, deterministic: bool = False) -> th.Tensor:
        starts = observation["own"].new_ones(len(observation["own"]), dtype=th.bool)
        return self.act(observation, None, starts, deterministic)[0]

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), "state_spec": self.state_spec, **self._parts}

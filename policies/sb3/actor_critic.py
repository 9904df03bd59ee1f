"""Policies for PPO, A2C and MaskablePPO."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import Schedule

from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays
from entity_envs.spec import EntitySpec
from policies.actions import ActionDistribution
from policies.forms import USUAL_FORMS, refuse_forms
from policies.masking import check_masks, check_scores
from policies.networks.network import Tensors
from policies.networks.registry import make_critic, make_network, shared_options
from policies.sb3.base import BaseEntityPolicy

INITIAL_SCORE_GAIN = 0.01


class EntityPolicy(BaseEntityPolicy, ActorCriticPolicy):
    """The policy for stock PPO and A2C: an actor and a separate critic, both on the agent's observation.

    The observation's `action_mask` is always applied, and an agent out of play gives the actor no gradient.

    :param network: the network's name, such as "hpn". "auto" chooses one from the spec.
    :param network_kwargs: further arguments of `make_network`
    :param spec: needed only if a wrapper rebuilt the observation space and lost its spec
    :param log_std_init: log of the first standard deviation of Box actions, in halves of their range
    :param statistics: those of an `EntityNormalize`, to build in and keep as they are
    :param normalize_obs: keep a running mean and variance of each feature among the weights (default: true)
    :param scale_actions: scores of -1 and 1 stand for the bounds of a Box (default: true)
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        network: str = "auto",
        network_kwargs: Mapping[str, Any] | None = None,
        spec: EntitySpec | None = None,
        log_std_init: float = 0.0,
        use_sde: bool = False,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        statistics: Arrays | None = None,
        normalize_obs: bool | None = None,
        scale_actions: bool | None = None,
    ) -> None:
        if optimizer_kwargs is None and optimizer_class is th.optim.Adam:
            optimizer_kwargs = {"eps": 1e-5}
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
        refuse_forms("SB3's own PPO or A2C", USUAL_FORMS, self.spec, self.network_kwargs)
        if use_sde:
            raise EntityError("EntityPolicy has no state-dependent exploration: leave use_sde off.")
        if self.defaults.of_policy("layer_norm", None):
            self.network_kwargs = shared_options(self.network, {"layer_norm": True}) | self.network_kwargs
        self.actor = make_network(self.network, self.spec, **self.network_kwargs)
        if self.actor.recurrent:
            raise EntityError("Stock PPO and A2C can't train a recurrent network: use IPPO or MAPPO.")
        self.actor.scale_output(INITIAL_SCORE_GAIN)
        self.critic = make_critic(self.network, self.spec, **self.network_kwargs)
        self.distribution = ActionDistribution(self.actions, log_std_init)
        self.optimizer = self.make_optimizer(self, lr_schedule)

    def forward(self, obs: Any, deterministic: bool = False) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        """Actions, values and log probabilities for a batch."""
        if not (deterministic or th.is_grad_enabled()):  # SB3 is collecting a rollout.
            self.count(obs)
        distribution = self.get_distribution(obs)
        actions = distribution.get_actions(deterministic)
        log_prob = _if_alive(distribution.log_prob(actions), obs)
        return actions.reshape(-1, *(self.action_space.shape or ())), self.predict_values(obs), log_prob

    def evaluate_actions(self, obs: Any, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        """Values, log probabilities and entropies for a batch."""
        distribution = self.distribution(self.actor(self.normalized(obs))[0], obs)
        log_prob, entropy = distribution.log_prob(actions), distribution.entropy()
        return self.predict_values(obs), _if_alive(log_prob, obs), _if_alive(entropy, obs)

    def get_distribution(self, obs: Any) -> Any:
        check_masks(obs, self.spec)
        scores, _ = self.actor(self.normalized(obs))
        check_scores(scores, obs)
        return self.distribution(scores, obs)

    def predict_values(self, obs: Any) -> th.Tensor:
        return self.critic(self.normalized(obs))[0]


class MaskableEntityPolicy(EntityPolicy, MaskableActorCriticPolicy):  # type: ignore[misc]
    """The policy for sb3-contrib's MaskablePPO. Masks passed to it narrow the observation's own."""

    def forward(self, obs: Any, deterministic: bool = False, action_masks: Any = None) -> Any:
        return super().forward(_narrowed(obs, action_masks), deterministic)

    def evaluate_actions(self, obs: Any, actions: th.Tensor, action_masks: Any = None) -> Any:
        return super().evaluate_actions(_narrowed(obs, action_masks), actions)

    def get_distribution(self, obs: Any, action_masks: Any = None) -> Any:
        return super().get_distribution(_narrowed(obs, action_masks))

    def _predict(self, observation: Any, deterministic: bool = False, action_masks: Any = None) -> th.Tensor:
        return self.get_distribution(observation, action_masks).get_actions(deterministic)


def _narrowed(obs: Tensors, action_masks: np.ndarray | th.Tensor | None) -> Tensors:
    if action_masks is None:
        return obs
    own_mask = obs["action_mask"]
    allowed = th.as_tensor(action_masks, device=own_mask.device).reshape(own_mask.shape) != 0
    return {**obs, "action_mask": own_mask * allowed}


def _if_alive(values: th.Tensor, obs: Tensors) -> th.Tensor:
    return th.where(obs["alive"].squeeze(-1) != 0, values, 0) if "alive" in obs else values

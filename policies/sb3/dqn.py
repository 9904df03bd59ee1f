"""DQN that respects action masks."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import DictReplayBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule
from torch import nn

from entity_envs.errors import EntityError
from entity_envs.random_play import random_legal_actions
from entity_envs.spaces import Arrays
from entity_envs.spec import EntitySpec
from policies.forms import USUAL_FORMS, refuse_forms
from policies.loading import SavedSafely
from policies.masking import check_masks, check_scores, mask_scores
from policies.networks.network import EntityNetwork, Tensors
from policies.networks.registry import make_network
from policies.rewards import RewardScale
from policies.sb3.actor_critic import EntityPolicy
from policies.sb3.base import BaseEntityPolicy


class MaskedQNetwork(nn.Module):
    """Q-values [batch, actions] with illegal ones at minus infinity, so that DQN's maximum is masked."""

    def __init__(self, network: EntityNetwork, policy: BaseEntityPolicy) -> None:
        super().__init__()
        self.network = network
        self._count, self._normalized = policy.count, policy.normalized

    def forward(self, obs: Tensors) -> th.Tensor:
        if self.training:  # DQN has drawn a batch from its replay.
            self._count(obs)
        return mask_scores(self.network(self._normalized(obs))[0], obs["action_mask"])


class ScaledReplay(DictReplayBuffer):
    """It stores raw rewards, and gives them out times `reward_scale`."""

    reward_scale = 1.0

    def sample(self, batch_size: int, env: Any = None) -> Any:
        samples = super().sample(batch_size, env)
        return samples._replace(rewards=samples.rewards * self.reward_scale)


class EntityDQNPolicy(BaseEntityPolicy):
    """An online and a target Q-network. The arguments are those of `EntityPolicy`.

    :param scale_rewards: `MaskedDQN` learns from rewards in units of their typical size (default: true)
    """

    stochastic = False

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        network: str = "auto",
        network_kwargs: Mapping[str, Any] | None = None,
        spec: EntitySpec | None = None,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        statistics: Arrays | None = None,
        normalize_obs: bool | None = None,
        scale_actions: bool | None = None,
        scale_rewards: bool | None = None,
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
        refuse_forms("DQN", USUAL_FORMS, self.spec, self.network_kwargs)
        self._given["scale_rewards"] = self.defaults.of_policy("scale_rewards", scale_rewards)
        self.reward_scale = RewardScale() if self._given["scale_rewards"] else None
        self.q_net = MaskedQNetwork(make_network(self.network, self.spec, **self.network_kwargs), self).eval()
        if self.q_net.network.recurrent:
            raise EntityError("DQN can't train a recurrent network: use IQL.")
        self.q_net_target = MaskedQNetwork(deepcopy(self.q_net.network), self).eval()
        self.optimizer = self.make_optimizer(self.q_net, lr_schedule)

    @property
    def acting_network(self) -> EntityNetwork:
        return self.q_net.network

    def set_training_mode(self, mode: bool) -> None:
        self.train(mode)
        self.q_net_target.eval()

    def _predict(self, observation: Any, deterministic: bool = True) -> th.Tensor:
        check_masks(observation, self.spec)
        q_values, _ = self.q_net.network(self.normalized(observation))
        check_scores(q_values, observation)
        return self.actions.greedy(q_values, observation)


class MaskedDQN(SavedSafely, DQN):
    """SB3's DQN, with only legal actions in warm-up, in exploration and in the target's maximum.

    Use it as `MaskedDQN("EntityPolicy", env)`, with DQN's other arguments. Each seat explores on its own.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"EntityPolicy": EntityDQNPolicy}

    def _setup_model(self) -> None:
        if self.policy_class is EntityPolicy:
            self.policy_class = EntityDQNPolicy
        if self.replay_buffer_class is None:
            self.replay_buffer_class = ScaledReplay
        super()._setup_model()

    def _store_transition(
        self, replay_buffer: Any, buffer_action: Any, new_obs: Any, reward: Any, *others: Any
    ) -> None:
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, *others)
        if scale := getattr(self.policy, "reward_scale", None):
            scale.update(th.as_tensor(reward, dtype=th.float32, device=self.device))
            replay_buffer.reward_scale = scale(1).item()

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        return self._epsilon_greedy(observation, 0 if deterministic else self.exploration_rate), state

    def _sample_action(
        self, learning_starts: int, action_noise: Any = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        warming_up = self.num_timesteps < learning_starts
        actions = self._epsilon_greedy(self._last_obs, 1 if warming_up else self.exploration_rate)
        return actions, actions

    def _epsilon_greedy(self, obs: Any, epsilon: float) -> np.ndarray:
        greedy, _ = self.policy.predict(obs, deterministic=True)
        rng = self.action_space.np_random
        random = random_legal_actions(np.asarray(obs["action_mask"]), rng)
        return np.where(rng.random(greedy.shape) < epsilon, random, greedy)

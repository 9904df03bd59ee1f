"""From what a learner stores to what its networks read."""

from typing import Any

import torch as th
from stable_baselines3.common.vec_env import VecEnv

from entity_envs.vector.normalize import normalization_in, outermost_normalize
from entity_envs.vector.vec_env import entity_vec_env
from policies.devices import to_device
from policies.networks.network import Tensors
from policies.team.common.experience import TensorDict, View
from policies.team.common.policy import TeamPolicy
from policies.team.common.state import joined_observations


class Reader:
    """Puts raw tensors on the policy's device, and normalises them by the policy's statistics of this moment.

    :ivar wrapper: an `EntityNormalize` around the worlds whose work is done here, so that it must pass raw values
    :ivar reads_state: false if the observations stand in for the state, and so nothing more has to be collected
    """

    def __init__(self, policy: TeamPolicy, env: VecEnv) -> None:
        self.policy = policy
        self.device = policy.device
        self.reads_state = policy.state_spec is not None and entity_vec_env(env).state_space is not None
        self.wrapper: Any = outermost_normalize(env)
        if self.wrapper and self.wrapper.norm_obs and not policy.normalizer:
            self.wrapper = None  # To a policy that has no statistics, it is a wrapper like any other.
        # Below other wrappers, it applies the policy's statistics itself.
        self._fed = bool(self.wrapper is None and policy.normalizer and normalization_in(env.observation_space))
        self._counted: tuple[Any, Any] = None, None

    def __call__(self, view: View) -> View:
        if view is self._counted[0]:  # It is on the device already.
            view = self._counted[1]
        obs = self.obs(view.obs)
        return View(obs, self.state(view.state) if self.reads_state else self.stand_in(obs))

    def obs(self, raw: Tensors) -> TensorDict:
        """With any leading axes."""
        obs = self._on_device(raw)
        return obs if self._fed else dict(self.policy.normalized(obs))

    def state(self, raw: Tensors) -> TensorDict:
        state = self._on_device(raw)
        return self.policy.state_normalizer(state) if self.policy.state_normalizer else state

    def stand_in(self, obs: Tensors) -> TensorDict:
        """The state of a game that has none, from observations [n, agents, ...] that have been read."""
        return joined_observations(self.policy.spec, obs) if self.policy.state_spec else {}

    def rewards(self, raw: th.Tensor) -> th.Tensor:
        if self.wrapper and self.wrapper.norm_reward:
            return to_device(self.wrapper.normalize_reward(raw.cpu().numpy()), self.device)
        rewards = to_device(raw, self.device)
        return self.policy.reward_scale(rewards) if self.policy.reward_scale else rewards

    def count(self, view: View, with_obs: bool = True) -> None:
        """Add a view to the statistics, or only its state."""
        frozen = self.wrapper and self.wrapper.norm_obs and not self.wrapper.training
        if frozen or not self.policy.normalize_obs:
            return
        on_device = View(self._on_device(view.obs), self._on_device(view.state))
        self._counted = view, on_device
        if with_obs and not self._fed:
            self.policy.count(on_device.obs)
        if self.reads_state and self.policy.state_normalizer:
            self.policy.state_normalizer.update(on_device.state)

    def count_rewards(self, raw: th.Tensor) -> None:
        if self.policy.reward_scale:
            self.policy.reward_scale.update(to_device(raw, self.device))

    def _on_device(self, tensors: Tensors) -> TensorDict:
        return {key: to_device(tensor, self.device) for key, tensor in tensors.items()}

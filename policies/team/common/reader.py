"""From what a learner stores to what its networks read."""

from typing import Any

import torch as th
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from entity_envs import EntityError, EntityNormalize
from entity_envs.vector.vec_env import entity_vec_env
from policies.devices import to_device
from policies.networks.network import Tensors
from policies.team.common.experience import TensorDict, View, as_arrays, as_tensors
from policies.team.common.policy import TeamPolicy
from policies.team.common.state import joined_observations


class Reader:
    """Puts raw tensors on the policy's device, and normalises them by the statistics of this moment.

    Those are the policy's own, or else those of a `VecNormalize` around the worlds.

    :ivar obs_scaler: the wrapper whose work on observations is done here, and so must be undone before they are stored
    :ivar reward_scaler: likewise for rewards
    """

    def __init__(self, policy: TeamPolicy, env: VecEnv) -> None:
        self.policy, self.device = policy, policy.device
        self._counted: tuple[Any, Any] = None, None
        wrappers = _normalizers_of(env)
        of_obs = [each for each in wrappers if each.norm_obs]
        if of_obs and policy.normalizer:
            raise EntityError("This policy normalises observations itself. Give EntityNormalize norm_obs=False.")
        # Its work can't be undone from above a wrapper that changes the space.
        self.obs_scaler = next((each for each in of_obs if each.observation_space == env.observation_space), None)
        self.reward_scaler = next((each for each in wrappers if each.norm_reward), None)
        self._state_scaler = next((each for each in of_obs if isinstance(each, EntityNormalize)), None)
        self.reads_state = policy.state_spec is not None and entity_vec_env(env).state_space is not None
        """False if the observations stand in for the state, and so nothing more has to be collected."""

    def __call__(self, view: View) -> View:
        if view is self._counted[0] and not self._state_scaler:  # It is on the device already.
            view = self._counted[1]
        obs = self.obs(view.obs)
        return View(obs, self.state(view.state) if self.reads_state else self.stand_in(obs))

    def obs(self, raw: Tensors) -> TensorDict:
        """With any leading axes."""
        if self.obs_scaler:
            raw = as_tensors(self.obs_scaler.normalize_obs(as_arrays(raw)))  # type: ignore[arg-type]
        return dict(self.policy.normalized(self._on_device(raw)))

    def state(self, raw: Tensors) -> TensorDict:
        if self._state_scaler:
            raw = as_tensors(self._state_scaler.normalize_state(as_arrays(raw)))
        state = self._on_device(raw)
        return self.policy.state_normalizer(state) if self.policy.state_normalizer else state

    def stand_in(self, obs: Tensors) -> TensorDict:
        """The state of a game that has none, from observations [n, agents, ...] that have been read."""
        return joined_observations(self.policy.spec, obs) if self.policy.state_spec else {}

    def rewards(self, raw: th.Tensor) -> th.Tensor:
        if self.reward_scaler:
            raw = th.as_tensor(self.reward_scaler.normalize_reward(raw.cpu().numpy()))
        return to_device(raw, self.device)

    def count(self, view: View) -> None:
        """Add a view to the statistics. A wrapper counts observations by itself, but never sees the state."""
        if self.policy.normalize_obs and self.policy.normalizer:
            self._counted = view, View(*map(self._on_device, view))
            self.policy.normalizer.update(self._counted[1].obs)
            if self.reads_state and self.policy.state_normalizer:
                self.policy.state_normalizer.update(self._counted[1].state)
        elif self._state_scaler and self.reads_state:
            self._state_scaler.normalize_state(as_arrays(view.state), update=True)

    def _on_device(self, tensors: Tensors) -> TensorDict:
        return {key: to_device(tensor, self.device) for key, tensor in tensors.items()}


def _normalizers_of(env: VecEnv) -> list[VecNormalize]:
    """The outermost first."""
    wrapper = unwrap_vec_normalize(env)
    return [wrapper, *_normalizers_of(wrapper.venv)] if wrapper else []

"""The global state as critics and mixers read it."""

import warnings

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_wrapper

from entity_envs import EntityNormalize
from entity_envs.spaces import Arrays
from entity_envs.spec import EntitySpec, Group, mask_key
from entity_envs.vector.vec_env import entity_vec_env
from policies.networks.network import Tensors, rows_of


def flat_names(spec: EntitySpec) -> list[str]:
    """The names of the numbers that `flatten` gives."""
    groups = sorted(spec.groups.items())
    rows = [f"{name}[{slot}].{feature}" for name, g in groups for slot in range(g.slots) for feature in g.features]
    return [*spec.own, *rows]


def flatten(spec: EntitySpec, entities: Tensors) -> th.Tensor:
    """The own features and all rows as one vector [..., n], with zeros for hidden rows."""
    return th.cat([entities["own"], *(rows_of(entities, name).x.flatten(-2) for name in sorted(spec.groups))], -1)


class StateSource:
    """Reads the state of a VecEnv's worlds. If they have none, the agents' observations stand in for it."""

    def __init__(self, env: VecEnv, spec: EntitySpec) -> None:
        self._batch = entity_vec_env(env)
        self._normalizer = unwrap_vec_wrapper(env, EntityNormalize)
        self._obs_spec = spec
        if self._batch.state_space is not None:
            self.spec = self._batch.state_space.spec
            return
        self.spec = EntitySpec(groups={"agents": Group(self._batch.n_agents, flat_names(spec))}, team="agents")
        if self._batch.n_agents > 1:
            warnings.warn(
                "This environment has no entity state, so the agents' joined observations stand in for it. "
                "They depend on the order and number of entities: give wrap a state_spec to avoid that.",
                stacklevel=2,
            )

    def present(self, obs: Arrays) -> Arrays:
        """[worlds, ...], given the observations [worlds, agents, ...]."""
        if self._batch.state_space is None:
            return self._joined(obs)
        state = self._batch.state()
        return self._normalizer.normalize_state(state, update=True) if self._normalizer else state

    def final(self, final_obs: Arrays) -> Arrays:
        """The last state of the worlds that have just ended, given their last observations."""
        state = self._batch.last_step.final_state
        if state is None:
            return self._joined(final_obs)
        return self._normalizer.normalize_state(state) if self._normalizer else state

    def _joined(self, obs: Arrays) -> Arrays:
        rows = flatten(self._obs_spec, {key: th.as_tensor(array) for key, array in obs.items()}).numpy()
        return {
            "own": np.zeros((len(rows), 0), np.float32),
            "agents": rows,
            mask_key("agents"): obs["alive"][..., 0],
        }

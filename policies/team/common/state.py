"""The global state as critics and mixers read it."""

import warnings

import torch as th
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_wrapper

from entity_envs import EntityNormalize
from entity_envs.spec import EntitySpec, Group, mask_key
from entity_envs.vector.vec_env import EntityVecEnv
from policies.networks.network import Tensors, rows_of


def flat_names(spec: EntitySpec) -> list[str]:
    """The names of the numbers that `flatten` gives."""
    groups = sorted(spec.groups.items())
    rows = [f"{name}[{slot}].{feature}" for name, g in groups for slot in range(g.slots) for feature in g.features]
    return [*spec.own, *rows]


def flatten(spec: EntitySpec, entities: Tensors) -> th.Tensor:
    """The own features and all rows as one vector [..., n], with zeros for hidden rows."""
    return th.cat([entities["own"], *(rows_of(entities, name).x.flatten(-2) for name in sorted(spec.groups))], -1)


def state_spec_for(env: VecEnv, batch: EntityVecEnv, spec: EntitySpec) -> EntitySpec:
    """That of the state of a `batch` under `env`. If it has none, the agents' observations stand in for it."""
    if batch.state_space is not None:
        wrapper = unwrap_vec_wrapper(env, EntityNormalize)
        return wrapper.normalized(batch.state_space.spec) if wrapper else batch.state_space.spec
    if batch.n_agents > 1:
        warnings.warn(
            "This environment has no entity state, so the agents' joined observations stand in for it. "
            "They depend on the order and number of entities: give wrap a state_spec to avoid that.",
            stacklevel=2,
        )
    return EntitySpec(groups={"agents": Group(batch.n_agents, flat_names(spec))}, team="agents")


def joined_observations(spec: EntitySpec, obs: Tensors) -> dict[str, th.Tensor]:
    """That stand-in [n, ...], from observations [n, agents, ...]."""
    rows = flatten(spec, obs)
    return {"own": rows[:, 0, :0], "agents": rows, mask_key("agents"): obs["alive"].squeeze(-1)}

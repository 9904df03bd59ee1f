"""The global state as critics and mixers read it."""

import torch as th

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


def state_spec_for(batch: EntityVecEnv, spec: EntitySpec, *, join_views: bool = True) -> EntitySpec | None:
    """That of the worlds' state. If they have none, the agents' joined observations may stand in for it."""
    if batch.state_space is not None:
        return batch.state_space.spec
    if not join_views:
        return None
    return EntitySpec(groups={"agents": Group(batch.n_agents, flat_names(spec))}, team="agents")


def joined_observations(spec: EntitySpec, obs: Tensors) -> dict[str, th.Tensor]:
    """That stand-in [n, ...], from observations [n, agents, ...]."""
    rows = flatten(spec, obs)
    return {"own": rows[:, 0, :0], "agents": rows, mask_key("agents"): obs["alive"].squeeze(-1)}

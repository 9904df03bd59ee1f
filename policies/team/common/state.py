"""The global state as critics and mixers read it."""

import numpy as np
import torch as th

from entity_envs.spec import EntitySpec, Group, mask_key
from entity_envs.vector.vec_env import EntityVecEnv
from policies.networks.network import Tensors, read_entities


def flat_names(spec: EntitySpec) -> list[str]:
    """The names of the numbers that `flatten` gives."""
    names = _one_hot_names(spec, "own")
    for key in [*sorted(spec.groups), *sorted(spec.links)]:
        for slots in np.ndindex(spec.rows_of(key)):
            names += [f"{key}{list(slots)}.{feature}" for feature in _one_hot_names(spec, key)]
    return names


def flatten(spec: EntitySpec, entities: Tensors) -> th.Tensor:
    """The own features and all rows as one vector [..., n], with zeros for hidden rows. A category is a one-hot."""
    own, groups = read_entities(spec, entities)
    parts = [_with_one_hots(spec, "own", own)]
    for key, (x, mask) in groups.items():
        rows = _with_one_hots(spec, key, x) * mask.unsqueeze(-1) if spec.categories else x
        parts.append(rows.flatten(own.ndim - 1))
    return th.cat(parts, -1)


def _one_hot_names(spec: EntitySpec, key: str) -> list[str]:
    names = []
    for name in spec.features[key]:
        names += [f"{name}[{kind}]" for kind in range(spec.kinds[name])] if name in spec.kinds else [name]
    return names


def _with_one_hots(spec: EntitySpec, key: str, x: th.Tensor) -> th.Tensor:
    if spec.kinds.keys().isdisjoint(spec.features[key]):
        return x
    columns = []
    for name, column in zip(spec.features[key], x.split(1, -1), strict=True):
        columns.append(column == th.arange(spec.kinds[name], device=x.device) if name in spec.kinds else column)
    return th.cat(columns, -1).to(x.dtype)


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

"""Looking inside a trained policy."""

from typing import Any

import numpy as np
import torch as th

from entity_envs.errors import EntityError
from policies.sb3.base import BaseEntityPolicy


@th.no_grad()
def attention(model: Any, observation: Any) -> dict[str, np.ndarray]:
    """The weight that the actor gives each row as it pools a group: [slots] by group, or [batch, slots] for a batch.

    A group's visible rows add up to 1, and hidden ones have 0. It needs the input layer of `geo`, whose heads are
    averaged, or of `attention`.

    :param model: a learner, or its policy
    :param observation: as `predict` takes it
    """
    if not isinstance(policy := getattr(model, "policy", model), BaseEntityPolicy):
        raise EntityError(f"Only entity policies show their attention, and this is a {type(policy).__name__}.")
    obs, is_batch = policy.obs_to_tensor(observation)
    weights = policy.acting_network.attention(policy.normalized(obs))
    return {name: (rows if is_batch else rows[0]).cpu().numpy() for name, rows in weights.items()}

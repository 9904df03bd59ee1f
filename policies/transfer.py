"""Moving weights to a policy for another number of entities or agents."""

from collections.abc import Mapping

import torch as th
from torch import nn

from entity_envs.errors import EntityError
from entity_envs.spec import EntitySpec

_ACTING_PARTS = ("actor.", "q_net.")


def check_same_features(saved: EntitySpec, present: EntitySpec) -> None:
    if differences := saved.differences(present):
        raise EntityError(f"The model doesn't fit this environment, whose {'; '.join(differences)}.")


def is_resized(saved: EntitySpec, present: EntitySpec) -> bool:
    return (saved, saved.n_agents) != (present, present.n_agents)


def refuse_if_actor_left(left: list[str]) -> None:
    """A model can't play if `carry_over` left behind a part that chooses actions."""
    if parts := [part for part in left if part.startswith(_ACTING_PARTS)]:
        raise EntityError(
            f"The model can't move to another size: the weights of {', '.join(parts)} depend on the number "
            "of entities or agents. Train a size-free network, such as hpn, without agent_id."
        )


def carry_over(weights: Mapping[str, th.Tensor], policy: nn.Module, *, resized: bool) -> list[str]:
    """Copy the weights that keep their meaning, and return the names of the parts that don't.

    :param resized: whether the weights were trained at another number of slots or agents
    """
    # Two layouts can give a flat layer the same shape, so a shape that fits is not enough.
    tied = tuple(
        f"{name}." for name, module in policy.named_modules() if resized and not getattr(module, "size_free", True)
    )
    fitting, left = {}, []
    for key, tensor in policy.state_dict().items():
        if key in weights and weights[key].shape == tensor.shape and not key.startswith(tied):
            fitting[key] = weights[key]
        else:
            left.append(key.rpartition(".")[0])
    policy.load_state_dict(fitting, strict=False)
    return list(dict.fromkeys(left))

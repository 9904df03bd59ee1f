"""Moving weights to a policy for another number of entities or agents."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch as th
from torch import nn

from entity_envs.errors import EntityError
from entity_envs.spec import EntitySpec
from policies.released import upgraded_weights

_ONLY_FOR_TRAINING = ("critic", "mixer", "predictors", "value", "vf_", "_target")


def check_same_features(saved: EntitySpec, present: EntitySpec) -> None:
    if differences := saved.differences(present):
        raise EntityError(f"The model doesn't fit this environment, whose {'; '.join(differences)}.")


def is_resized(saved: EntitySpec, present: EntitySpec) -> bool:
    return (saved, saved.n_agents) != (present, present.n_agents)


class Carried(NamedTuple):
    """Names of layers, without those of target networks.

    :param copied: they have the saved weights
    :param fresh: places for which no saved weights fit
    :param unused: saved weights that have no place
    """

    copied: list[str]
    fresh: list[str]
    unused: list[str]

    def require_whole_actor(self) -> None:
        """A model can't play without every layer that chooses actions."""
        if layers := _acting(self.fresh + self.unused):
            raise EntityError(
                f"The model can't move to another size: the weights of {', '.join(layers)} depend on the number "
                "of entities or agents. Train a size-free network, such as hpn, without agent_id."
            )

    def require_some_actor(self) -> None:
        if not _acting(self.copied):
            raise EntityError(
                f"None of the saved weights fits this actor: they are for {_acting(self.unused + self.fresh)[0]} "
                "and the like. Use a learner of the same family, and the same network options."
            )


def carry_over(weights: Mapping[str, th.Tensor], policy: nn.Module, *, resized: bool) -> Carried:
    """Copy the layers whose weights keep their meaning.

    :param resized: whether the weights were trained at another number of slots or agents
    """
    saved, places = upgraded_weights(weights), policy.state_dict()
    # Two layouts can give a flat layer the same shape, so a shape that fits is not enough.
    tied = tuple(
        f"{name}." for name, module in policy.named_modules() if resized and not getattr(module, "size_free", True)
    )
    # A target network that wasn't saved starts as a copy of its online one.
    found = {key: saved.get(key, saved.get(key.replace("_target.", ".", 1))) for key in places}
    fresh = _layers(
        key
        for key, tensor in found.items()
        if tensor is None or tensor.shape != places[key].shape or key.startswith(tied)
    )
    fitting = {key: tensor for key, tensor in found.items() if _layers([key])[0] not in fresh}
    policy.load_state_dict(fitting, strict=False)
    unused = _layers(key for key in saved if key not in places)
    return Carried(*([name for name in part if "_target" not in name] for part in (_layers(fitting), fresh, unused)))


def _layers(keys: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(key.rpartition(".")[0] or key for key in keys))


def _acting(layers: Iterable[str]) -> list[str]:
    return [layer for layer in layers if not any(word in layer.partition(".")[0] for word in _ONLY_FOR_TRAINING)]

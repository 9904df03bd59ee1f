"""Putting saved weights and statistics into a model, at any number of entities or agents."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch as th
from torch import nn

from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays
from entity_envs.spec import EntitySpec
from entity_envs.vector.normalize import EntityNormalize, Normalization, normalization_in
from policies.migrations import upgraded_weights

_UNNAMED = r"\w+_target\b|(state_)?normalizer\b|reward_scale\b"
_ONLY_FOR_TRAINING = ("critic", "mixer", "predictors", "value", "vf_")


def check_same_features(saved: EntitySpec, present: EntitySpec) -> None:
    if differences := saved.differences(present):
        raise EntityError(f"The model doesn't fit this environment, whose {'; '.join(differences)}.")


def is_resized(saved: EntitySpec, present: EntitySpec) -> bool:
    return (saved, saved.n_agents) != (present, present.n_agents)


class Carried(NamedTuple):
    """Names of layers, without those of target networks and normalisers.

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


def put_weights(
    model: Any, weights: Mapping[str, th.Tensor], saved_spec: EntitySpec, statistics: Arrays | None = None
) -> Carried:
    """Give a new model, or a player, all that fits of a saved one's weights, and its normalisers the `statistics`."""
    policy = getattr(model, "policy", model)
    spec = getattr(policy.observation_space, "spec", None) or policy.spec
    check_same_features(saved_spec, spec)
    carried = carry_over(weights, policy, resized=is_resized(saved_spec, spec))
    if statistics:
        put_statistics(model, statistics)
    return carried


def put_statistics(model: Any, statistics: Arrays) -> None:
    """Into the policy's normalisers, and into any `EntityNormalize` that the model trains under."""
    for prefix, normalizer in _built_in(model).items():
        normalizer.set_statistics(statistics, prefix)
    if isinstance(wrapper := getattr(model, "_vec_normalize_env", None), EntityNormalize):
        wrapper.set_statistics(statistics)


def statistics_of(model: Any) -> Arrays:
    """Those of the `EntityNormalize` that the model trains under, and of its own normalisers, as named arrays."""
    wrapper = model.get_vec_normalize_env()
    statistics = wrapper.statistics() if isinstance(wrapper, EntityNormalize) else {}
    for prefix, normalizer in _built_in(model).items():
        statistics |= normalizer.statistics(prefix)
    return statistics


def normalization_of(model: Any) -> Normalization | None:
    """That of the `EntityNormalize` that the model last trained under."""
    last_obs = getattr(model, "_last_obs", None) or {}
    of_worlds = getattr(getattr(model, "env", None), "observation_space", None)
    for source in (last_obs.get("own"), getattr(model, "observation_space", None), of_worlds):
        if normalization := normalization_in(source):
            return normalization
    return None


def policy_of(model: Any) -> Any:
    """A model's policy, with the statistics that it last trained with. Anything else is returned as it is.

    After SB3's own `load`, a policy trains under a wrapper that it knows nothing of.
    """
    policy = getattr(model, "policy", model)
    if getattr(policy, "fed", False) and (normalization := normalization_of(model)):
        policy.normalizer.set_statistics(normalization.parts()[1])
    return policy


def _built_in(model: Any) -> dict[str, Any]:
    return model.policy.normalizers() if hasattr(model.policy, "normalizers") else {}


def carry_over(weights: Mapping[str, th.Tensor], policy: nn.Module, *, resized: bool, share: bool = False) -> Carried:
    """Copy the layers whose weights keep their meaning.

    :param resized: whether the weights were trained at another number of slots or agents
    :param share: the policy takes the very tensors, in place of their values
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
    policy.load_state_dict(fitting, strict=False, assign=share)
    unused = _layers(key for key in saved if key not in places)
    return Carried(
        *([name for name in part if not re.match(_UNNAMED, name)] for part in (_layers(fitting), fresh, unused))
    )


def _layers(keys: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(key.rpartition(".")[0] or key for key in keys))


def _acting(layers: Iterable[str]) -> list[str]:
    return [layer for layer in layers if not any(word in layer.partition(".")[0] for word in _ONLY_FOR_TRAINING)]

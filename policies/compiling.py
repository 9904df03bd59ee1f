"""`torch.compile` for the step that acts, whose shapes never change."""

from collections.abc import Callable
from typing import Any

import torch as th
from torch import nn
from torch.utils._pytree import tree_map_only

from entity_envs.errors import EntityError
from policies.networks.network import Tensors
from policies.sb3.base import BaseEntityPolicy


def compile_acting(model: Any, **options: Any) -> None:
    """Compile the actor, and any critic, for a step of the model's present worlds. On a GPU they become CUDA graphs.

    Updates stay eager, since deaths change their shapes, and so do batches of other sizes. Nothing of it is saved.

    :param options: arguments of `torch.compile` (default: the mode "reduce-overhead" on a GPU)
    """
    if not isinstance(model.policy, BaseEntityPolicy) or model.env is None:
        raise EntityError("Only a model with an entity policy and an environment can be compiled.")
    if not options and model.device.type == "cuda":
        options = {"mode": "reduce-overhead"}
    of_teams = [(each.policy, each.n_worlds * each.policy.n_agents) for each in getattr(model, "learners", [])]
    for policy, n_slots in of_teams or [(model.policy, model.n_envs)]:
        for network in filter(None, [policy.acting_network, getattr(policy, "critic", None)]):
            # Where `nn.Module.compile` puts it: the weights keep their names, and a copy or a pickle leaves it out.
            network._compiled_call_impl = _compiled_for_acting(network, n_slots, options)


def _compiled_for_acting(network: nn.Module, n_slots: int, options: dict[str, Any]) -> Callable[..., Any]:
    compiled = th.compile(network._call_impl, **{"dynamic": False, **options})

    def call(obs: Tensors, *arguments: Any, **keywords: Any) -> Any:
        if th.is_grad_enabled() or obs["own"].shape[:-1] not in ((n_slots,), (1, n_slots)):
            return network._call_impl(obs, *arguments, **keywords)
        th.compiler.cudagraph_mark_step_begin()
        # A CUDA graph's next replay overwrites its outputs, and a rollout keeps them.
        return tree_map_only(th.Tensor, th.clone, compiled(obs, *arguments, **keywords))

    return call

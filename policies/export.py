"""A model's actor as ONNX."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from entity_envs import EntityError, EntityNormalize
from entity_envs.errors import require
from entity_envs.spec import EntitySpec, Targeted, mask_key
from policies.masking import mask_scores
from policies.networks.network import EntityNetwork, Tensors
from policies.sb3.base import BaseEntityPolicy
from policies.sb3.dqn import EntityDQNPolicy
from policies.team.maddpg import MADDPGPolicy
from policies.team.q_policy import frozen_copy

HIDDEN = "hidden_state"
OUTPUTS = ("best_action", "action_scores", "next_hidden_state")

_EXAMPLE_BATCH = 2
_OPSET = 18


class Actor(nn.Module):
    """One greedy step on raw observations [batch, ...], with the normaliser's statistics as constants."""

    def __init__(self, policy: Any, normalizer: EntityNormalize | None) -> None:
        super().__init__()
        self.network = frozen_copy(policy.q_net.network if isinstance(policy, EntityDQNPolicy) else policy.actor).cpu()
        for module in self.network.modules():
            if isinstance(module, EntityNetwork):
                module.in_bfloat16 = False  # onnxruntime lacks most operators in it.
        self.action_space: Any = policy.action_space
        self.squashed = isinstance(policy, MADDPGPolicy)
        self.normalizer = normalizer if normalizer and normalizer.norm_obs else None

    def forward(self, obs: Tensors, hidden: th.Tensor | None = None) -> tuple[th.Tensor, ...]:
        normalized = {**obs, **self._normalized(obs)}
        scores, hidden = self.network({key: value[None] for key, value in normalized.items()}, hidden)
        results = (self._best_action(scores[0], obs), scores[0])
        return results if hidden is None else (*results, hidden)

    def _normalized(self, obs: Tensors) -> Tensors:
        if self.normalizer is None:
            return {}
        scaled, limit = {}, self.normalizer.clip_obs
        for key in ("own", *self.network.spec.groups):
            statistics = self.normalizer.obs_rms[key]
            mean, scale = _constant(statistics.mean), _constant((statistics.var + self.normalizer.epsilon) ** -0.5)
            scaled[key] = ((obs[key] - mean) * scale).clamp(-limit, limit)
            if "alive" in obs:
                scaled[key] = th.where((obs["alive"] if key == "own" else obs["alive"][:, None]) != 0, scaled[key], 0)
        return scaled

    def _best_action(self, scores: th.Tensor, obs: Tensors) -> th.Tensor:
        if isinstance(self.action_space, spaces.Discrete):
            return mask_scores(scores, obs["action_mask"]).argmax(-1)
        low, high = _constant(self.action_space.low), _constant(self.action_space.high)
        scores = scores.unflatten(-1, low.shape)
        actions = low + (scores.tanh() + 1) / 2 * (high - low) if self.squashed else scores.clamp(low, high)
        return actions.round() if np.issubdtype(self.action_space.dtype, np.integer) else actions


def export_onnx(model: Any, path: str | Path, normalizer: EntityNormalize | None = None) -> None:
    """Write the model's greedy actor as an ONNX file.

    Its inputs are the observation's keys [batch, ...] and, if it is recurrent, "hidden_state", which is zero when an
    episode starts. Its outputs are "best_action", the unmasked "action_scores", and "next_hidden_state".
    The batch is free, and so are the groups' slots if the network is size-free.

    :param normalizer: built into the file, which then takes raw observations. By default, that of the model's env.
    """
    require("onnxscript", "pip install onnx onnxscript")
    policy = model.policy
    normalizer = normalizer or model.get_vec_normalize_env()
    if not isinstance(policy, BaseEntityPolicy):
        raise EntityError(
            f"Only entity policies can be exported, and this is SB3's own {type(policy).__name__}. "
            "For a model on EntityExtractor, follow SB3's guide to exporting."
        )
    if normalizer and normalizer.norm_obs and not isinstance(normalizer, EntityNormalize):
        raise EntityError("VecNormalize's statistics can't be built in: train under entity_envs.EntityNormalize.")
    if not getattr(policy, "decentralised", True):
        raise EntityError(f"{type(model).__name__}'s agents choose together, so there is no actor to export.")
    if clashes := {HIDDEN, *OUTPUTS} & policy.spec.groups.keys():
        raise EntityError(f"The group {clashes.pop()!r} has the name of one of the exported file's own tensors.")
    actor = Actor(policy, normalizer).eval()
    size_free = all(getattr(module, "size_free", True) for module in actor.modules())
    obs, free_axes = _example(policy.observation_space, policy.spec, size_free)
    inputs: dict[str, Any] = {"obs": obs}
    axes: dict[str, Any] = {"obs": free_axes}
    if recurrent := actor.network.recurrent:
        inputs["hidden"], axes["hidden"] = th.zeros(_EXAMPLE_BATCH, actor.network.backbone.state_size), {0: "batch"}
    exporter_log = logging.getLogger("torch.onnx")
    level = exporter_log.level
    try:
        exporter_log.setLevel(logging.ERROR)  # It remarks on torchvision and on every axis that two inputs share.
        with warnings.catch_warnings(action="ignore"):
            program = th.onnx.export(
                actor,
                kwargs=inputs,
                input_names=[*obs, *[HIDDEN] * recurrent],
                output_names=OUTPUTS[: 2 + recurrent],
                dynamic_shapes=axes,
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
    finally:
        exporter_log.setLevel(level)
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
    program.save(path)


def _example(
    space: spaces.Dict, spec: EntitySpec, size_free: bool
) -> tuple[dict[str, th.Tensor], dict[str, dict[int, str]]]:
    """An observation to trace, and the names of its free axes. Torch would fix any axis whose length is 0 or 1."""
    shapes = {key: [_EXAMPLE_BATCH, *(box.shape or ())] for key, box in space.items()}
    axes = {key: {0: "batch"} for key in shapes}
    if size_free:
        for slots, name in enumerate(spec.groups, _EXAMPLE_BATCH + 1):
            for key in (name, mask_key(name)):
                shapes[key][1], axes[key][1] = slots, f"{name}_slots"
        for action in spec.actions:
            if isinstance(action, Targeted):
                shapes["action_mask"][1] += action.size * (shapes[action.group][1] - spec.groups[action.group].slots)
                axes["action_mask"][1] = "actions"
    return {key: th.as_tensor(np.ones(shapes[key], box.dtype)) for key, box in space.items()}, axes


def _constant(array: np.ndarray) -> th.Tensor:
    return th.tensor(array.tolist(), dtype=th.float32)

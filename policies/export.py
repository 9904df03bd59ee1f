"""A model's actor as ONNX."""

import json
import logging
import warnings
from copy import deepcopy
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn
from torch.utils._pytree import tree_map_only

from entity_envs import EntityError, EntityNormalize
from entity_envs.errors import require
from entity_envs.spec import Aimed, EntitySpec, mask_key
from entity_envs.vector.normalizer import Normalizer
from policies.choosing import after_teammates, choose_parts, hears_teammates, with_choice
from policies.layers.hearing import spans_in
from policies.networks.network import EntityNetwork, Tensors
from policies.sb3.base import BaseEntityPolicy
from policies.transfer import policy_of

HIDDEN, TAKEN, NEXT_TAKEN = "hidden_state", "taken", "next_taken"
BEST, SCORES, NEXT_HIDDEN, SAMPLED = "best_action", "action_scores", "next_hidden_state", "sampled_action"

_EXAMPLE_BATCH = 2
_OPSET = 18


class Actor(nn.Module):
    """One step on raw observations [batch, ...].

    :param samples: also give an action that is drawn from the policy's distribution
    """

    def __init__(self, policy: BaseEntityPolicy, normalizer: Normalizer | None, samples: bool = False) -> None:
        super().__init__()
        self.network, self.normalizer = deepcopy((policy.acting_network, normalizer))
        self.actions = policy.actions
        self.distribution: Any = deepcopy(policy.distribution) if samples else None
        for module in self.requires_grad_(False).cpu().modules():
            if isinstance(module, EntityNetwork):
                module.in_bfloat16 = False  # onnxruntime lacks most operators in it.

    def forward(
        self, obs: Tensors, hidden: th.Tensor | None = None, taken: th.Tensor | None = None
    ) -> tuple[th.Tensor, ...]:
        if self.normalizer:
            obs = self.normalizer(obs)
        encoded, hidden = self.network.encode({key: value[None] for key, value in obs.items()}, hidden)
        encoding = tree_map_only(th.Tensor, lambda tensor: tensor[0], encoded)
        if taken is not None:
            obs = after_teammates(obs, taken, self.actions)

        played = best = choose_parts(self.network, self.actions, encoding, obs, self.actions.greedy)
        results = [self.actions.for_env(best.actions), best.scores]
        if hidden is not None:
            results.append(hidden)
        if self.distribution is not None:
            played = choose_parts(self.network, self.actions, encoding, obs, self._sample)
            results.append(self.actions.for_env(played.actions))
        if taken is not None:
            results.append(with_choice(taken, played.actions, obs, self.actions))
        return tuple(results)

    def _sample(self, scores: th.Tensor, obs: Tensors) -> th.Tensor:
        return self.actions.greedy(scores + self.actions.noise_like(scores, obs, self.distribution.log_std), obs)


def export_onnx(model: Any, path: str | Path, normalizer: EntityNormalize | None = None) -> None:
    """Write the model's actor as an ONNX file.

    Its inputs are the observation's keys [batch, ...] and, if it is recurrent, "hidden_state", which is zero when an
    episode starts. Its outputs are "best_action", the unmasked "action_scores", and "next_hidden_state".
    If the model's `play` is "sampled", as that of a run's may be, "sampled_action" follows, and is the one to take.
    Teammates who choose in turn run one after another: "taken" is zero for the first, and then the last "next_taken".
    The batch is free, and so are the groups' slots if the network is size-free.

    :param normalizer: built into the file, which then takes raw observations. By default, the model's own.
    """
    require("onnxscript", "pip install onnx onnxscript")
    path = Path(path)
    if not path.parent.is_dir():
        raise EntityError(f"There is no folder {path.parent} for the exported actor.")
    policy = model.policy
    if not isinstance(policy, BaseEntityPolicy):
        raise EntityError(
            f"Only entity policies can be exported, and this is SB3's own {type(policy).__name__}. "
            "For a model on EntityExtractor, follow SB3's guide to exporting."
        )
    if not getattr(policy, "decentralised", True):
        raise EntityError(f"A {type(policy).__name__}'s agents choose together, so there is no actor to export.")
    play = getattr(model, "play", "greedy")
    samples = play == "sampled"
    if clashes := {HIDDEN, BEST, SCORES, NEXT_HIDDEN, SAMPLED} & set(policy.spec.sets):
        raise EntityError(f"The group {clashes.pop()!r} has the name of one of the exported file's own tensors.")
    actor = Actor(policy, _normalizer_for(model, normalizer), samples).eval()
    size_free = all(getattr(module, "size_free", True) for module in actor.modules())
    obs, free_axes = _example(policy.observation_space, policy.spec, size_free)
    inputs: dict[str, Any] = {"obs": obs}
    axes: dict[str, Any] = {"obs": free_axes}
    input_names = list(obs)
    output_names = [BEST, SCORES]
    if actor.network.recurrent:
        inputs["hidden"] = th.zeros(_EXAMPLE_BATCH, actor.network.state_size)
        axes["hidden"] = {0: "batch"}
        input_names.append(HIDDEN)
        output_names.append(NEXT_HIDDEN)
    if samples:
        output_names.append(SAMPLED)
    if hears_teammates(actor.network):
        if clashes := {TAKEN, NEXT_TAKEN} & set(policy.spec.sets):
            raise EntityError(f"The group {clashes.pop()!r} has the name of one of the exported file's own tensors.")
        inputs["taken"] = th.zeros(_EXAMPLE_BATCH, _n_actions(policy.spec, obs))
        axes["taken"] = free_axes.get("action_mask", {0: "batch"})
        input_names.append(TAKEN)
        output_names.append(NEXT_TAKEN)
    exporter_log = logging.getLogger("torch.onnx")
    level = exporter_log.level
    try:
        exporter_log.setLevel(logging.ERROR)  # It remarks on torchvision and on every axis that two inputs share.
        with warnings.catch_warnings(action="ignore"):
            program = th.onnx.export(
                actor,
                kwargs=inputs,
                input_names=input_names,
                output_names=output_names,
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
    program.model.metadata_props.update(play=play, action=SAMPLED if samples else BEST)
    names: dict[str, Any] = {"features": policy.raw_spec.features, "actions": policy.raw_spec.action_names()}
    names["spec"] = policy.raw_spec.to_dict()
    program.model.metadata_props.update({key: json.dumps(value) for key, value in names.items()})
    # Beside its place, under its own name, so that a file that is already there stays until this one is whole.
    with TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        program.save(Path(folder, path.name))
        for file in Path(folder).iterdir():  # Weights of over 2 GB get a second file.
            file.replace(path.with_name(file.name))


def _example(
    space: spaces.Dict, spec: EntitySpec, size_free: bool
) -> tuple[dict[str, th.Tensor], dict[str, dict[int, str]]]:
    """An observation to trace, and the names of its free axes. Torch would fix any axis whose length is 0 or 1."""
    shapes = {key: [_EXAMPLE_BATCH, *(box.shape or ())] for key, box in space.items()}
    axes = {key: {0: "batch"} for key in shapes}
    if size_free:
        slots = {name: count for count, name in enumerate(spec.groups, _EXAMPLE_BATCH + 1)}
        for name in spec.sets:
            groups = (spec.links[name].source, spec.links[name].target) if name in spec.links else (name,)
            for key, (axis, group) in product((name, mask_key(name)), enumerate(groups, 1)):
                shapes[key][axis], axes[key][axis] = slots[group], f"{group}_slots"
    obs = {key: th.as_tensor(np.ones(shapes[key], box.dtype)) for key, box in space.items()}
    if size_free and any(isinstance(action, Aimed) for action in spec.actions):
        obs["action_mask"] = obs["action_mask"].new_ones(_EXAMPLE_BATCH, _n_actions(spec, obs))
        axes["action_mask"][1] = "actions"
    return obs, axes


def _n_actions(spec: EntitySpec, obs: Tensors) -> int:
    return max(span.stop for span in spans_in(spec, obs).values())


def _normalizer_for(model: Any, given: VecNormalize | None) -> Normalizer | None:
    own = policy_of(model).normalizer
    wrapper = given or getattr(model, "_vec_normalize_env", None)
    if not (wrapper and wrapper.norm_obs):
        return own
    if not isinstance(wrapper, EntityNormalize):
        raise EntityError("VecNormalize's statistics can't be built in: train under entity_envs.EntityNormalize.")
    return own if own and not given else wrapper.normalizers[""]

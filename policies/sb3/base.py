"""What every entity policy shares: its spec, its options, and strict reading of observations."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule

from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays, EntitySpace, spec_of
from entity_envs.spec import EntitySpec, Invariant
from policies.actions import actions_of
from policies.networks.network import EntityNetwork, Tensors
from policies.normalizer import Normalizer
from policies.optimizer import Adam
from policies.released import upgraded_weights
from policies.transfer import Carried, carry_over, check_same_features, is_resized


def resolve_spec(observation_space: spaces.Space, spec: EntitySpec | None) -> EntitySpec:
    """The space's own spec, or the given one if it fits, with the team's size as `wrap` fills it in."""
    if spec is None:
        return spec_of(observation_space)
    boxes = getattr(observation_space, "spaces", {})
    if isinstance(observation_space, EntitySpace):
        carried = observation_space.spec  # Under a normaliser, only its geometry is in the right units.
        geometry = carried.geometry or spec.geometry
        spec = replace(spec, n_agents=carried.n_agents, geometry=geometry, roles=carried.roles)
    elif spec.n_agents is None and {"agent_id", "alive"} <= boxes.keys():
        spec = replace(spec, n_agents=int(boxes["agent_id"].high.max()) + 1)
    for key, blank in EntitySpace(spec).zeros().items():
        if (shape := getattr(boxes.get(key), "shape", None)) != blank.shape:
            raise EntityError(
                f"The spec needs {key!r} of shape {blank.shape}, but the space has {shape}. "
                "A wrapper that changes shapes, as frame stacking does, goes under entity_envs.wrap, not over it. "
                "For memory, give make_vec frames=, or train a recurrent network with a team learner."
            )
    return spec


class BaseEntityPolicy(BasePolicy):
    """A policy whose networks are chosen by name.

    :param network: the network's name, such as "hpn"
    :param network_kwargs: further arguments of `make_network`
    :param spec: needed only if a wrapper rebuilt the observation space and lost its spec
    :param statistics: those of an `EntityNormalize`, to build in. The policy then takes raw observations.
    """

    observation_space: spaces.Dict
    actor: EntityNetwork
    stochastic: ClassVar[bool] = True
    """Whether it is meant to be played by sampling, as well as greedily."""
    squashes_actions: ClassVar[bool] = False

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        network: str,
        network_kwargs: Mapping[str, Any] | None,
        spec: EntitySpec | None,
        optimizer_class: type[th.optim.Optimizer],
        optimizer_kwargs: dict[str, Any] | None,
        statistics: Arrays | None,
        normalize_obs: bool = False,
    ) -> None:
        # SB3's concrete policies would build a flat network here, so their constructors are skipped.
        BasePolicy.__init__(
            self,
            observation_space,
            action_space,
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
        )
        self.spec = resolve_spec(observation_space, spec)
        self.network = network
        self.network_kwargs = dict(network_kwargs or {})
        if not self.spec.actions:
            flat = [Invariant("action", spaces.flatdim(action_space))]
            carried = getattr(observation_space, "spec", self.spec)
            self.spec = replace(self.spec, actions=carried.actions or flat, parts=carried.parts)
        self.actions = actions_of(action_space, self.spec, squashed=self.squashes_actions)
        self.normalizer: Normalizer | None = None
        self._given: dict[str, Any] = {"spec": spec, "statistics": statistics}
        if normalize_obs or statistics is not None:
            self.normalizer, self.spec = Normalizer(self.spec), self.spec.normalized()
        if self.normalizer and statistics is not None:
            self.normalizer.set_statistics(statistics)

    @property
    def acting_network(self) -> EntityNetwork:
        return self.actor

    def normalized(self, obs: Tensors) -> Tensors:
        return self.normalizer(obs) if self.normalizer else obs

    def normalizers(self) -> dict[str, Normalizer]:
        """Those that are built in, by the prefix of their statistics' names."""
        return {"": self.normalizer} if self.normalizer else {}

    def twin(self, observation_space: spaces.Space, action_space: Any, **changes: Any) -> tuple[Self, Carried]:
        """A policy for other numbers of entities and agents, which shares all of this one's weights that fit it."""
        saved, present = getattr(self.observation_space, "spec", self.spec), spec_of(observation_space)
        check_same_features(saved, present)
        changes |= {"observation_space": observation_space, "action_space": action_space, "spec": None}
        with th.random.fork_rng([]), warnings.catch_warnings(action="ignore"):
            twin = type(self)(**self._get_constructor_parameters() | changes).to(self.device)
        twin.optimizer = self.optimizer
        return twin, carry_over(self.state_dict(keep_vars=True), twin, resized=is_resized(saved, present), share=True)

    def playing(self, observation_space: spaces.Space, action_space: spaces.Space) -> Self:
        """Itself or a twin, to play raw observations of this space. It gets a copy of any `EntityNormalize`."""
        outside = getattr(self.observation_space, "normalization", None)
        if not outside and not is_resized(
            getattr(self.observation_space, "spec", self.spec), spec_of(observation_space)
        ):
            return self
        settings, statistics = outside.parts() if outside else (dict[str, Any](), self._given["statistics"])
        twin, carried = self.twin(observation_space, action_space, statistics=statistics)
        carried.require_whole_actor()
        if outside and twin.normalizer:
            twin.normalizer.clip, twin.normalizer.epsilon = float(settings["clip_obs"]), settings["epsilon"]
        return twin

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        return super().load_state_dict(upgraded_weights(state_dict), strict, assign)

    def make_optimizer(self, module: th.nn.Module, lr_schedule: Schedule) -> th.optim.Optimizer:
        settings: dict[str, Any] = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        kind = self.optimizer_class
        if kind is th.optim.Adam and not settings.keys() & {"foreach", "differentiable"}:
            kind, settings = (
                Adam,
                {"fused": True} | settings,
            )  # Or its loop over small tensors rivals the backward pass.
        return kind([p for p in module.parameters() if p.requires_grad], **settings)

    def obs_to_tensor(self, observation: Any) -> tuple[dict[str, th.Tensor], bool]:
        """One observation or a batch as tensors [batch, ...], and whether it was a batch.

        SB3's own version fails on empty groups, and reshapes a wrong size without a word.
        """
        if not isinstance(observation, Mapping) or "own" not in observation:
            raise EntityError(f"Expected one agent's observation or a batch, with keys {list(self.observation_space)}.")
        batch = np.shape(observation["own"])[:-1][:1]
        tensors, device = {}, self.device
        for key, box in self.observation_space.spaces.items():
            if key not in observation:
                raise EntityError(f"The observation has no {key!r}.")
            array, shape = np.asarray(observation[key]), (*batch, *(box.shape or ()))
            if array.shape != shape:
                raise EntityError(
                    f"{key!r} has shape {array.shape}, but this policy takes {shape}. "
                    "For another number of entities, use policies.load(path, env=...)."
                )
            array = array.astype(np.float32) if box.dtype == np.float32 or array.dtype == float else array.copy()
            tensors[key] = th.as_tensor(array if batch else array[None], device=device)
        return tensors, bool(batch)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        names = (
            "observation_space",
            "action_space",
            "network",
            "network_kwargs",
            "optimizer_class",
            "optimizer_kwargs",
        )
        fixed = {"lr_schedule": self._dummy_schedule, **self._given}
        return fixed | {name: getattr(self, name) for name in names}

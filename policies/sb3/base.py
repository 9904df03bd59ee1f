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
from stable_baselines3.common.utils import get_device

from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays, EntitySpace, spec_of
from entity_envs.spec import ROLE_KEY, EntitySpec, Invariant
from entity_envs.vector.cast import Cast
from entity_envs.vector.normalize import EntityNormalize, normalization_in
from entity_envs.vector.normalizer import Normalizer
from policies.actions import actions_of
from policies.archive import read_policy
from policies.defaults import Defaults
from policies.migrations import upgraded_weights
from policies.networks.network import EntityNetwork, Tensors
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


def _walls_of(spec: EntitySpec) -> Any:
    return spec.geometry and (spec.geometry.walls, spec.geometry.centre)


class BaseEntityPolicy(BasePolicy):
    """A policy whose networks are chosen by name. The arguments are those of `EntityPolicy`.

    :ivar raw_spec: that of the observations as the game gives them
    :ivar spec: that of the observations as the networks get them
    :ivar cast: who the agents were in training
    :ivar normalize_obs: whether training counts observations toward the `normalizer`'s statistics
    :ivar fed: whether an `EntityNormalize` has applied the `normalizer` to the tensors that SB3 hands it
    """

    observation_space: spaces.Dict
    actor: EntityNetwork
    normalizer: Normalizer | None
    stochastic: ClassVar[bool] = True
    """Whether it is meant to be played by sampling, as well as greedily."""
    squashes_actions: ClassVar[bool] = False
    can_be_fed: ClassVar[bool] = True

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
        normalize_obs: bool | None = None,
        scale_actions: bool | None = None,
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
        self.defaults = Defaults(observation_space, spec)
        self.cast: Cast = dict(getattr(observation_space, "cast", {}))
        if not self.spec.actions:
            flat = [Invariant("action", spaces.flatdim(action_space))]
            carried = getattr(observation_space, "spec", self.spec)
            self.spec = replace(
                self.spec, actions=carried.actions or flat, parts=carried.parts, continuous=carried.continuous
            )
        self.network = self.defaults.network(network, self.spec, network_kwargs)
        self.network_kwargs = self.defaults.of_network(self.network, self.spec, network_kwargs)
        scale_actions = self.defaults.of_policy("scale_actions", scale_actions)
        self.actions = actions_of(action_space, self.spec, squashed=self.squashes_actions, scaled=scale_actions)
        if normalize_obs is None and statistics is not None:
            normalize_obs = False
        self.normalize_obs = self.defaults.of_policy("normalize_obs", normalize_obs)
        self._given: dict[str, Any] = {"spec": spec, "statistics": statistics, "scale_actions": scale_actions}
        self._given["normalize_obs"] = self.normalize_obs

        self.raw_spec = self.spec
        self.normalizer = None
        self.fed = False
        if normalization := normalization_in(observation_space):
            self.raw_spec = replace(self.spec, geometry=normalization.spec.geometry)
            self._take_normalizer(normalization.normalizer())
        elif self.normalize_obs or statistics is not None:
            self.normalizer = Normalizer(self.spec)
            self.spec = self.spec.normalized()
            if statistics is not None:
                self.normalizer.set_statistics(statistics)

    @classmethod
    def load(cls, path: str, device: th.device | str = "auto", *, trust: bool = False) -> Self:
        """As in SB3, but nothing that the file names is imported or run, unless you `trust` it."""
        saved = read_policy(path, get_device(device), trust)
        policy = cls(**saved["data"])
        policy.load_state_dict(saved["state_dict"])
        return policy.to(get_device(device))

    @property
    def acting_network(self) -> EntityNetwork:
        return self.actor

    def normalized(self, obs: Tensors) -> Tensors:
        """From the tensors that the policy is handed, those that its networks read."""
        return self.normalizer(obs) if self.normalizer and not self.fed else obs

    def count(self, obs: Tensors) -> None:
        """Add observations from training to the statistics, unless a wrapper does that."""
        if self.normalizer and self.normalize_obs and not self.fed:
            self.normalizer.update(obs)

    def normalizers(self) -> dict[str, Normalizer]:
        """By the prefix of their statistics' names."""
        return {"": self.normalizer} if self.normalizer else {}

    def share_statistics_with(self, wrapper: EntityNormalize) -> None:
        """Train under this wrapper from now on. It goes on from this policy's statistics."""
        statistics = wrapper.statistics()
        for prefix, normalizer in self.normalizers().items():
            statistics |= normalizer.statistics(prefix)
        wrapper.set_statistics(statistics)
        self.observation_space = Defaults.carried(self.observation_space, wrapper.observation_space)
        self._take_normalizer(wrapper.normalizers[""].to(self.device))

    def _take_normalizer(self, of_a_wrapper: Normalizer) -> None:
        self.normalizer = of_a_wrapper
        self.normalize_obs = True
        self.fed = self.can_be_fed

    def twin(self, observation_space: spaces.Space, action_space: Any, **changes: Any) -> tuple[Self, Carried]:
        """A policy for raw observations of other numbers of entities and agents. It shares all weights that fit it."""
        present = spec_of(observation_space)
        check_same_features(self.raw_spec, present)
        changes |= {
            "observation_space": Defaults.carried(self.observation_space, observation_space),
            "action_space": action_space,
            "spec": None,
            "normalize_obs": self.normalize_obs,
        }
        with th.random.fork_rng([]), warnings.catch_warnings(action="ignore"):
            twin = type(self)(**self._get_constructor_parameters() | changes).to(self.device)
        twin.optimizer = self.optimizer
        resized = is_resized(self.raw_spec, present)
        return twin, carry_over(self.state_dict(keep_vars=True), twin, resized=resized, share=True)

    def player(self, model: Any) -> Any:
        """How `entity_envs`, which knows no policies, gets the player of an opponent."""
        from policies.player import Player  # It needs every kind of policy.

        return Player.of(model)

    def fitted_to(self, observation_space: spaces.Space, action_space: spaces.Space) -> Self:
        """Itself or a twin, to play observations of this space."""
        present = spec_of(observation_space)
        same_walls = _walls_of(present) == _walls_of(self.raw_spec)
        if same_walls and not is_resized(self.raw_spec, present):
            return self
        twin, carried = self.twin(observation_space, action_space)
        carried.require_whole_actor()
        return twin

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        weights = upgraded_weights(state_dict)
        if normalization_in(self.observation_space):  # The statistics may have come with the space alone.
            of_normalizers = ("normalizer.", "state_normalizer.")
            weights = {key: own for key, own in self.state_dict().items() if key.startswith(of_normalizers)} | weights
        return super().load_state_dict(weights, strict, assign)

    def make_optimizer(self, module: th.nn.Module, lr_schedule: Schedule) -> th.optim.Optimizer:
        settings: dict[str, Any] = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        if self.optimizer_class is th.optim.Adam and not settings.keys() & {"foreach", "differentiable"}:
            settings.setdefault("fused", True)  # Or its loop over small tensors rivals the backward pass.
        return self.optimizer_class([{"params": group} for group in self.groups_of_weights(module)], **settings)

    def groups_of_weights(self, module: th.nn.Module) -> list[list[th.nn.Parameter]]:
        """Each may have a learning rate of its own."""
        return [[weight for weight in module.parameters() if weight.requires_grad]]

    def obs_to_tensor(self, observation: Any) -> tuple[dict[str, th.Tensor], bool]:
        """One observation or a batch as tensors [batch, ...], and whether it was a batch.

        It may be raw, or come from an `EntityNormalize`.
        SB3's own version fails on empty groups, and reshapes a wrong size without a word.
        """
        if not isinstance(observation, Mapping) or "own" not in observation:
            raise EntityError(f"Expected one agent's observation or a batch, with keys {list(self.observation_space)}.")
        if self.spec.roles and ROLE_KEY not in observation:
            observation = {**observation, ROLE_KEY: self._role_ids(observation)}
        batch = np.shape(observation["own"])[:-1][:1]
        arrays = {}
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
            arrays[key] = array if batch else array[None]
        if self.normalizer:
            arrays = self._as_in_training(arrays, observation, self.normalizer)
        device = self.device
        return {key: th.as_tensor(array, device=device) for key, array in arrays.items()}, bool(batch)

    def _role_ids(self, observation: Mapping[str, Any]) -> np.ndarray:
        """A game's own observations have no role. Where all roles see alike, the agent's number tells it."""
        teams, role_of = self.cast.get("teams", {}), self.cast.get("role_of", {})
        specs = [role["spec"] for role in self.cast.get("roles", {}).values()]
        if len(teams) != 1 or not role_of or any(spec != specs[0] for spec in specs):
            raise EntityError(f"This observation has no {ROLE_KEY!r}. In a loop of your own, use policies.Player.")
        [agents] = teams.values()
        role_ids = np.array([self.spec.roles.index(role_of[agent]) for agent in agents], np.int32)
        return role_ids[np.asarray(observation["agent_id"])]

    def _as_in_training(self, arrays: Arrays, observation: Mapping[str, Any], normalizer: Normalizer) -> Arrays:
        """Normalised by this policy's statistics if it is `fed`, and else raw."""
        if normalization := normalization_in(observation["own"]):
            applied = normalization.normalizer()
            if applied is normalizer and self.fed:
                return arrays
            if applied.spec.features == normalizer.spec.features:  # Or else a later wrapper has remade them.
                arrays = applied.restore_arrays(arrays)
        return normalizer.normalize_arrays(arrays) if self.fed else arrays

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

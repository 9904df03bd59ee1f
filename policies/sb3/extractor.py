"""An entity network as the features extractor of any SB3 policy."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from entity_envs.errors import EntityError
from entity_envs.spec import EntitySpec
from policies.defaults import Defaults
from policies.forms import USUAL_FORMS, refuse_forms
from policies.masking import check_masks
from policies.networks.network import Tensors
from policies.networks.registry import make_network, shared_options
from policies.sb3.base import resolve_spec


class EntityExtractor(BaseFeaturesExtractor):
    """A network's input layer and backbone: observations [batch, ...] -> features [batch, hidden_size].

    SB3's own linear head follows it, so actions are neither masked nor equivariant; `EntityPolicy`
    gives both. SB3's `ortho_init` leaves its weights alone.

    :param network: the network's name, such as "hpn". "auto" chooses one from the spec.
    :param spec: needed only if a wrapper rebuilt the observation space and lost its spec
    :param network_kwargs: further arguments of `make_network`
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        network: str = "auto",
        spec: EntitySpec | None = None,
        **network_kwargs: Any,
    ) -> None:
        defaults = Defaults(observation_space, spec)
        spec = resolve_spec(observation_space, spec)
        refuse_forms("A policy of SB3's own", USUAL_FORMS, spec, network_kwargs)
        spec = spec.with_actions(())
        if network_kwargs.pop("recurrent", False):
            raise EntityError("A features extractor has no memory. RecurrentPPO adds its own after it.")
        network = defaults.network(network, spec, network_kwargs)
        # SB3's head can build no move from lengths and angles alone, so geo is told the axes.
        network_kwargs = shared_options(network, {"rotation": False}) | network_kwargs
        built = make_network(network, spec, False, **defaults.of_network(network, spec, network_kwargs))
        super().__init__(observation_space, built.size)
        self.network = built

    def forward(self, observations: Tensors) -> th.Tensor:
        # No action is masked here, and RecurrentPPO pads its sequences with zeros, which allow none.
        check_masks({key: value for key, value in observations.items() if key != "action_mask"}, self.network.spec)
        return self.network.encode(observations)[0].agent

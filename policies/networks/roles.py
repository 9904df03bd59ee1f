"""A network with weights of its own for each role of a team."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch as th
from torch import nn
from torch.utils._pytree import tree_map

from entity_envs.spec import ROLE_KEY, EntitySpec
from policies.layers.base import ByName, Encoding
from policies.networks.backbones import Backbone, WithHidden
from policies.networks.network import EntityNetwork, Tensors


class ByRole(EntityNetwork):
    """Each observation goes through the network of its `role_id` alone."""

    def __init__(self, spec: EntitySpec, networks: Mapping[str, EntityNetwork]) -> None:
        nn.Module.__init__(self)  # The layers that EntityNetwork would hold are in each role's.
        self.roles = ByName(networks)
        self._networks = list(networks.values())
        self.spec = spec
        self.size = self._networks[0].size
        self.in_turn = self._networks[0].in_turn
        self.in_order = self._networks[0].in_order

    @property
    def backbone(self) -> Backbone:  # type: ignore[override]
        return self._networks[0].backbone

    def encode(
        self,
        obs: Tensors,
        hidden: th.Tensor | None = None,
        episode_start: th.Tensor | None = None,
    ) -> WithHidden:
        if not self.recurrent:
            return self._flat(obs, lambda network, obs: network.encode(obs)[0]), hidden

        def encode(network: EntityNetwork, obs: Tensors, hidden: Any, *others: Any) -> Any:
            encoding, hidden = network.encode(obs, None if hidden is None else hidden[0], *others)
            return encoding, hidden[None]

        inputs = obs, None if hidden is None else hidden[None], episode_start
        encoding, hidden = self._routed(obs[ROLE_KEY][0, :, 0], 1, encode, inputs)
        return encoding, hidden[0]

    def encode_packed(self, obs: Tensors, batch_sizes: list[int]) -> Encoding:
        time = th.repeat_interleave(th.tensor(batch_sizes, device=obs["own"].device))
        return self._flat(obs, lambda network, obs, time: network.encode_packed(obs, time.bincount().tolist()), time)

    def scores_of_parts(self, features: Encoding | th.Tensor, obs: Tensors, indices: Sequence[int]) -> th.Tensor:
        return self._flat(obs, lambda network, obs, features: network.scores_of_parts(features, obs, indices), features)

    def attention(self, obs: Tensors) -> dict[str, th.Tensor]:
        return self._flat(obs, EntityNetwork.attention)

    def scale_output(self, gain: float) -> None:
        for network in self._networks:
            network.scale_output(gain)

    def _flat(self, obs: Tensors, call: Callable[..., Any], *others: Any) -> Any:
        """With all leading axes as one."""
        lead, roles = obs[ROLE_KEY].shape[:-1], obs[ROLE_KEY].flatten()
        inputs = _mapped(lambda x: x.reshape(roles.shape[0], *x.shape[len(lead) :]), (obs, *others))
        return _mapped(lambda x: x.reshape(*lead, *x.shape[1:]), self._routed(roles, 0, call, inputs))

    def _routed(self, roles: th.Tensor, axis: int, call: Callable[..., Any], inputs: tuple[Any, ...]) -> Any:
        """`call(network, *inputs)` on each role's entries along `axis`, put back in their order."""
        roles = roles.long()
        # In an export or on a GPU no shape may depend on a value, so every role's network sees all.
        if th.compiler.is_exporting() or not roles.is_cpu:
            results = [call(network, *inputs) for network in self._networks]
            order = roles * roles.shape[0] + th.arange(roles.shape[0], device=roles.device)
        else:
            shares = [(roles == role).nonzero().squeeze(1) for role in range(len(self._networks))]
            results = [
                call(network, *_mapped(lambda x, share=share: x.index_select(axis, share), inputs))
                for network, share in zip(self._networks, shares, strict=True)
                if len(share)
            ]
            order = th.cat(shares).argsort()
        return _mapped(lambda *parts: th.cat(parts, axis).index_select(axis, order), *results)


def _mapped(function: Callable[..., th.Tensor], *trees: Any) -> Any:
    """On the tensors at each place of alike trees. None stays None."""
    return tree_map(lambda *leaves: None if leaves[0] is None else function(*leaves), *trees)

"""A shared network with a head of its own for each agent."""

from typing import Any

import torch as th
from torch import nn

from entity_envs.spec import Targeted
from policies.layers.base import Affine, Encoding, as_encoding
from policies.networks.backbones import Backbone, WithHidden
from policies.networks.network import EntityNetwork, Tensors


class AgentHeads(Affine):
    """A linear head for each agent. Actions that differ only in the row they aim at share an output."""

    size_free = False
    output_of_action: th.Tensor

    def __init__(self, network: EntityNetwork, n_agents: int) -> None:
        spec, outputs, n_outputs = network.spec, [], 0
        for action in spec.actions:
            rows = spec.groups[action.group].slots if isinstance(action, Targeted) else 1
            outputs += [*range(n_outputs, n_outputs + action.size)] * rows
            n_outputs += action.size
        super().__init__(network.size, n_agents * n_outputs)
        self.shape = (n_agents, n_outputs)
        self.register_buffer("output_of_action", th.tensor(outputs), persistent=False)

    def forward(self, x: th.Tensor) -> th.Tensor:
        """features [..., n] -> what each agent's head makes of them, [..., agents, actions]."""
        outputs = super().forward(x[..., : self.weight.shape[1]]).unflatten(-1, self.shape)
        return outputs.index_select(-1, self.output_of_action)


class NetworkWithAgentHeads(EntityNetwork):
    """Any network, with the scores of the head that `agent_id` picks added to its own."""

    def __init__(self, shared: EntityNetwork, n_agents: int) -> None:
        nn.Module.__init__(self)  # The layers that EntityNetwork would hold are in `shared`.
        self.spec, self.size = shared.spec, shared.size
        self.shared = shared
        self.agent_heads = AgentHeads(shared, n_agents)

    @property
    def backbone(self) -> Backbone:  # type: ignore[override]
        return self.shared.backbone

    def encode(self, *args: Any, **kwargs: Any) -> WithHidden:
        return self.shared.encode(*args, **kwargs)

    def encode_packed(self, obs: Tensors, batch_sizes: list[int]) -> Encoding:
        return self.shared.encode_packed(obs, batch_sizes)

    def scores(self, features: Encoding | th.Tensor, obs: Tensors) -> th.Tensor:
        return self.shared.scores(features, obs) + of_own_head(self.agent_heads(as_encoding(features).agent), obs)

    def attention(self, obs: Tensors) -> dict[str, th.Tensor]:
        return self.shared.attention(obs)

    def scale_output(self, gain: float) -> None:
        self.shared.scale_output(gain)
        self.agent_heads.scale_output(gain)


def of_own_head(by_head: th.Tensor, obs: Tensors) -> th.Tensor:
    """[..., agents, actions] -> [..., actions]"""
    agent = obs["agent_id"].long().unsqueeze(-1)
    return by_head.gather(-2, agent.expand(*by_head.shape[:-2], 1, by_head.shape[-1])).squeeze(-2)

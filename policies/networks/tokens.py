"""Networks whose backbone keeps a vector for each entity: what UPDeT and ASN share."""

from collections.abc import Sequence

import torch as th
from torch.nn import functional as F

from entity_envs.spec import EntitySpec, Pooled, Targeted
from policies.layers.base import Affine, Head, InputLayer, Rows
from policies.networks.backbones import Backbone
from policies.networks.network import EntityNetwork, Tensors


class TokenInput(InputLayer):
    """Gives tokens [..., 1 + rows, size or more]: the agent's, then one for each row of `groups`.

    Its backbone is built as `Backbone(spec, size, **options)` and gives features [..., (1 + rows) * size].
    """

    groups: Sequence[str]


class TokenHead(Head):
    """A linear layer on each row's token."""

    def __init__(self, spec: EntitySpec, action: Targeted | Pooled, size: int, input_layer: InputLayer) -> None:
        super().__init__()
        self.linear = Affine(size, action.size)

    def forward(self, features: th.Tensor, rows: Rows) -> th.Tensor:
        """The group's tokens [..., slots, size] -> scores [..., slots, action.size]"""
        return self.linear(features)

    def scale_output(self, gain: float) -> None:
        self.linear.scale_output(gain)


class Memoryless(Backbone):
    """A feed-forward backbone on tokens. It takes any leading axes."""

    def forward(
        self, z: th.Tensor, hidden: th.Tensor | None, episode_start: th.Tensor | None
    ) -> tuple[th.Tensor, th.Tensor | None]:
        return self.transform(z).flatten(-2), hidden

    def packed(self, z: th.Tensor, batch_sizes: list[int]) -> th.Tensor:
        return self.transform(z).flatten(-2)

    def transform(self, z: th.Tensor) -> th.Tensor:
        """[..., tokens, size or more] -> [..., tokens, size]"""
        raise NotImplementedError


class TokenNetwork(EntityNetwork):
    """An `EntityNetwork` on a `TokenInput`. Its first `size` features are the agent's token."""

    input_layer: TokenInput

    def _add_agent_id(self, z: th.Tensor, embedding: th.Tensor) -> th.Tensor:
        return z + F.pad(embedding.unsqueeze(-2), (0, z.shape[-1] - self.size, 0, z.shape[-2] - 1))

    def _features_for(self, action: Targeted | Pooled, features: th.Tensor, obs: Tensors) -> th.Tensor:
        if not isinstance(self.heads[action.name], TokenHead):
            return features[..., : self.size]
        groups = self.input_layer.groups
        counts = [1, *(obs[name].shape[-2] for name in groups)]
        return features.unflatten(-1, (sum(counts), self.size)).split(counts, -2)[1 + groups.index(action.group)]

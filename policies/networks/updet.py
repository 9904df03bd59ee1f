"""UPDeT (Hu et al., 2021): a transformer over the entities, whose memory is one more token."""

from collections.abc import Mapping

import torch as th

from entity_envs.spec import EntitySpec
from policies.layers.base import Affine, Rows
from policies.layers.transformer import TokenEmbedding, Transformer
from policies.networks.backbones import Backbone
from policies.networks.tokens import Memoryless, TokenInput


class UpdetInput(TokenInput):
    """Tokens [..., 1 + all slots, size + 1], whose last number is 1 for a visible one and else 0.

    :param shared_embedding: embed all groups with one layer, as the paper does
    """

    def __init__(self, spec: EntitySpec, size: int, shared_embedding: bool = False) -> None:
        super().__init__()
        self.groups = sorted(spec.groups)
        self.embedding = TokenEmbedding(spec, size, shared_embedding)

    def forward(self, own: th.Tensor, groups: Mapping[str, Rows]) -> th.Tensor:
        tokens, mask = self.embedding(own, groups)
        return th.cat([tokens, mask.unsqueeze(-1).to(tokens.dtype)], -1)


class UpdetFeedForward(Memoryless):
    """The transformer, then a linear layer on each token.

    :param blocks: transformer blocks
    :param attention_heads: heads in each block
    """

    def __init__(self, spec: EntitySpec, size: int, blocks: int = 2, attention_heads: int = 3) -> None:
        super().__init__()
        self.transformer = Transformer(size, blocks, attention_heads)
        self.output = Affine(size, size)

    def transform(self, z: th.Tensor) -> th.Tensor:
        return self.output(self.transformer(z[..., :-1], z[..., -1] != 0))


class UpdetRecurrent(Backbone):
    """The same, with the hidden state as a last token, whose output is the next state."""

    def __init__(self, spec: EntitySpec, size: int, blocks: int = 2, attention_heads: int = 3) -> None:
        super().__init__()
        self.state_size = size
        self.body = UpdetFeedForward(spec, size, blocks, attention_heads)

    def step(self, z: th.Tensor, hidden: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        memory = th.cat([hidden, th.ones_like(hidden[:, :1])], -1)
        tokens = self.body.transform(th.cat([z, memory.unsqueeze(1)], 1))
        return tokens[:, :-1].flatten(1), tokens[:, -1]

"""UPDeT (Hu et al., 2021): a transformer over the entities, whose memory is one more token."""

from collections.abc import Mapping

import torch as th

from entity_envs.spec import EntitySpec
from policies.layers.base import Affine, Encoding, InputLayer, Rows, join
from policies.layers.transformer import TokenEmbedding, Transformer
from policies.networks.backbones import Backbone


class UpdetInput(InputLayer):
    """A token for the agent and one for each row.

    :param shared_embedding: embed all groups with one layer, as the paper does
    """

    def __init__(self, spec: EntitySpec, size: int, shared_embedding: bool = False) -> None:
        super().__init__()
        self.row_sizes = dict.fromkeys(spec.groups, size)
        self.embedding = TokenEmbedding(spec, size, shared_embedding)

    def forward(self, own: th.Tensor, groups: Mapping[str, Rows]) -> Encoding:
        return self.embedding(own, groups)


class UpdetFeedForward(Backbone):
    """The transformer, then a linear layer on each token.

    :param blocks: transformer blocks
    :param attention_heads: heads in each block
    """

    def __init__(self, size: int, blocks: int = 2, attention_heads: int = 3) -> None:
        super().__init__()
        self.transformer = Transformer(size, blocks, attention_heads)
        self.output = Affine(size, size)

    def transform(self, z: Encoding) -> Encoding:
        tokens = self.output(self.transformer(*join(z.agent, [*z.rows.values()])))
        agent, *groups = tokens.split([1, *(mask.shape[-1] for _, mask in z.rows.values())], -2)
        rows = {name: Rows(x, z.rows[name].mask) for name, x in zip(z.rows, groups, strict=True)}
        return Encoding(agent.squeeze(-2), rows)


class UpdetRecurrent(Backbone):
    """The same, with the hidden state as a last token, whose output is the next state."""

    def __init__(self, size: int, blocks: int = 2, attention_heads: int = 3) -> None:
        super().__init__()
        self.state_size = size
        self.body = UpdetFeedForward(size, blocks, attention_heads)

    def step(self, z: Encoding, hidden: th.Tensor) -> tuple[Encoding, th.Tensor]:
        memory = Rows(hidden.unsqueeze(1), th.ones_like(hidden[:, :1], dtype=th.bool))
        agent, rows = self.body.transform(Encoding(z.agent, {**z.rows, "own": memory}))  # No group has that name.
        return Encoding(agent, {name: rows[name] for name in z.rows}), rows["own"].x.squeeze(1)

"""Self-attention among an agent and the entities that it sees. Each is a token, and the agent's comes first."""

from collections.abc import Mapping

import torch as th
from torch import nn
from torch.nn import functional as F

from entity_envs.spec import EntitySpec, Pooled, Targeted
from policies.layers.base import (
    Affine,
    ByName,
    Encoding,
    Head,
    InputLayer,
    Rows,
    join,
    masked_mean,
    mlp,
    refuse_too_many_pairs,
    widths_of,
)

_LARGEST_BATCH = 65_535  # CUDA's attention puts the batch on an axis of its grid that ends there.


class TokenEmbedding(nn.Module):
    """A linear layer for each group; or, if `shared`, one for all, on rows padded to one width."""

    def __init__(self, spec: EntitySpec, size: int, shared: bool) -> None:
        super().__init__()
        refuse_too_many_pairs("A transformer", sum(group.slots for group in spec.groups.values()))
        widths = {"own": len(spec.own), **widths_of(spec)}
        self.width = max(widths.values())
        self.shared = Affine(self.width, size) if shared else None
        self.separate = ByName({} if shared else {name: Affine(width, size) for name, width in widths.items()})

    def forward(self, own: th.Tensor, groups: Mapping[str, Rows]) -> Encoding:
        return Encoding(self._embed("own", own), {n: Rows(self._embed(n, x), mask) for n, (x, mask) in groups.items()})

    def _embed(self, name: str, x: th.Tensor) -> th.Tensor:
        return self.separate[name](x) if self.shared is None else self.shared(F.pad(x, (0, self.width - x.shape[-1])))


class Block(nn.Module):
    """UPDeT's transformer block. Unlike torch's, each of its heads is as wide as a token."""

    def __init__(self, size: int, heads: int) -> None:
        super().__init__()
        self.shape = (3, heads, size)
        self.project = Affine(size, 3 * heads * size, bias=False)
        self.merge = Affine(heads * size, size)
        self.attention_norm = nn.LayerNorm(size)
        self.feed_forward = mlp(size, 4 * size, size)
        self.output_norm = nn.LayerNorm(size)

    def forward(self, x: th.Tensor, mask: th.Tensor) -> th.Tensor:
        """x [batch, tokens, size] and mask [batch, tokens] -> [batch, tokens, size]"""
        queries, keys, values = self.project(x).unflatten(-1, self.shape).permute(2, 0, 3, 1, 4).unbind()
        attended = _attend(queries, keys, values, mask[:, None, None])
        x = self.attention_norm(x + self.merge(th.cat(attended.unbind(1), -1)))
        return self.output_norm(x + self.feed_forward(x))


def _attend(queries: th.Tensor, keys: th.Tensor, values: th.Tensor, mask: th.Tensor) -> th.Tensor:
    """All are [batch, ...]. An update's batch is episodes x steps x agents."""
    if th.compiler.is_exporting() or len(mask) <= _LARGEST_BATCH:
        return F.scaled_dot_product_attention(queries, keys, values, mask)
    parts = zip(*(tensor.split(_LARGEST_BATCH) for tensor in (queries, keys, values, mask)), strict=True)
    return th.cat([F.scaled_dot_product_attention(*part) for part in parts])


class Transformer(nn.Module):
    """Blocks without positions. No token attends to a hidden one."""

    def __init__(self, size: int, blocks: int, heads: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(size, heads) for _ in range(blocks))

    def forward(self, tokens: th.Tensor, mask: th.Tensor) -> th.Tensor:
        """tokens [..., tokens, size] and mask [..., tokens] -> [..., tokens, size]"""
        x, mask = tokens.reshape(-1, *tokens.shape[-2:]), mask.reshape(-1, mask.shape[-1])
        for block in self.blocks:
            x = block(x, mask)
        return x.view(tokens.shape)


class SelfAttentionInput(InputLayer):
    """A transformer, then the mean of the visible tokens.

    :param blocks: transformer blocks
    :param attention_heads: heads in each block
    :param shared_embedding: embed all groups with one layer, which can't tell them apart but by their features
    """

    def __init__(
        self, spec: EntitySpec, size: int, blocks: int = 1, attention_heads: int = 3, shared_embedding: bool = False
    ) -> None:
        super().__init__()
        self.embedding = TokenEmbedding(spec, size, shared_embedding)
        self.transformer = Transformer(size, blocks, attention_heads)

    def forward(self, own: th.Tensor, groups: Mapping[str, Rows]) -> th.Tensor:
        agent, rows = self.embedding(own, groups)
        tokens, mask = join(agent, [*rows.values()])
        return masked_mean(self.transformer(tokens, mask), mask)


class RowHead(Head):
    """A linear layer on each row's vector."""

    reads_encoded_rows = True

    def __init__(self, spec: EntitySpec, action: Targeted | Pooled, size: int, input_layer: InputLayer) -> None:
        super().__init__()
        self.linear = Affine(input_layer.row_sizes[action.group], action.size)

    def forward(self, features: th.Tensor, rows: Rows) -> th.Tensor:
        return self.linear(rows.x)

    def scale_output(self, gain: float) -> None:
        self.linear.scale_output(gain)

"""Messages along links: each row learns of the pairs that it is in, and each pair of its two rows."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import torch as th
from torch import nn
from torch.nn import functional as F

from entity_envs.arrays import Constant
from entity_envs.spec import EntitySpec, Link, Paired
from policies.layers.base import Affine, ByName, Encoding, InputLayer, Preparing, Rows
from policies.layers.relations import located_groups
from policies.layers.vectors import Vectors, closeness, columns_of, squares_of

_ADDED_TO_A_ROW = 8


class WithLinks(Preparing):
    """The other layer gets no links, but rows that have heard of theirs. A link that an action aims at is encoded.

    In each round a pair's vector is relu(W [features, h_source, h_target]), and each row adds to its h a layer on the
    mean and the maximum of its visible pairs. Neither grows with their number.

    :param invariant: messages leave out the features that turn with the world. They still have the distances.
    """

    def __init__(
        self, spec: EntitySpec, build: Callable[[EntitySpec], InputLayer], size: int, rounds: int, invariant: bool
    ) -> None:
        links = dict(sorted(spec.links.items()))
        linked = sorted({end for link in links.values() for end in (link.source, link.target)})
        added = [f"message[{index}]" for index in range(_ADDED_TO_A_ROW)]
        unlinked = replace(spec.with_actions([a for a in spec.actions if not isinstance(a, Paired)]), links={})
        super().__init__(unlinked.with_features({name: [*spec.features[name], *added] for name in linked}), build)
        self._links = links

        turning = spec.geometry.features if invariant and spec.geometry else ()
        self._columns = {}
        for key in ("own", *linked):
            self._columns[key] = Constant(np.flatnonzero(~np.isin(spec.features[key], turning)))
        self._located = [name for name in located_groups(spec) if name in linked]
        self.positions = ByName({name: Vectors(spec.geometry, spec.features[name]) for name in self._located})  # type: ignore[arg-type]
        self.own = Affine(len(self._columns["own"].values), size)
        self.rows = ByName(
            {name: Affine(len(self._columns[name].values) + 2 * (name in self._located), size) for name in linked}
        )

        widths = {name: link.width + 2 * self._has_length(link) for name, link in links.items()}
        self.rounds = nn.ModuleList(
            ByName({name: _Round(width, size) for name, width in widths.items()}) for _ in range(rounds)
        )
        self.outputs = ByName({name: Affine(size, _ADDED_TO_A_ROW) for name in linked})

        self._paired = sorted({action.link for action in spec.actions if isinstance(action, Paired)})
        pairs = {}
        for name in self._paired:
            source, target = (size + self.row_sizes.get(end, 0) for end in (links[name].source, links[name].target))
            pairs[name] = _Pairs(widths[name], source, target, size)
        self.pairs = ByName(pairs)
        self.row_sizes = {**self.row_sizes, **dict.fromkeys(self._paired, size)}

    def prepare(self, own: th.Tensor, groups: Mapping[str, Rows]) -> tuple[th.Tensor, dict[str, Rows]]:
        return own, self._told(groups, self._exchange(own, groups)[0])

    def forward(self, own: th.Tensor, groups: Mapping[str, Rows]) -> Encoding:
        hidden, pairs = self._exchange(own, groups)
        agent, rows = self.encode(own, self._told(groups, hidden))
        encoded = dict(rows)
        for name in self._paired:
            ends = []
            for end in (self._links[name].source, self._links[name].target):
                ends.append(th.cat([hidden[end], rows[end].x], -1) if end in rows else hidden[end])
            vectors = self.pairs[name](pairs[name], *ends)
            encoded[name] = Rows(vectors.flatten(-3, -2), pairs[name].mask.flatten(-2))
        return Encoding(agent, encoded)

    def _exchange(self, own: th.Tensor, groups: Mapping[str, Rows]) -> tuple[dict[str, th.Tensor], dict[str, Rows]]:
        """Each linked group's h [..., slots, size] after all rounds, and the pairs' features."""
        points = {name: self.positions[name](columns_of(groups[name].x))[:1] for name in self._located}
        context = self.own(own.index_select(-1, self._columns["own"].beside(own).long())).unsqueeze(-2)
        hidden = {}
        for name, columns in self._columns.items():
            if name != "own":
                x = groups[name].x.index_select(-1, columns.beside(own).long())
                if name in points:
                    x = th.cat([x, _lengths(points[name])], -1)
                hidden[name] = (self.rows[name](x) + context).relu()

        pairs = {}
        for name, link in self._links.items():
            x, mask = groups[name]
            if self._has_length(link):
                x = th.cat([x, _lengths(points[link.source].unsqueeze(-1) - points[link.target].unsqueeze(-2))], -1)
            pairs[name] = Rows(x, mask)

        for layers in self.rounds:
            before = dict(hidden)
            for name, link in self._links.items():
                to_source, to_target = layers[name](pairs[name], before[link.source], before[link.target])  # type: ignore[index]
                hidden[link.source] = hidden[link.source] + to_source
                hidden[link.target] = hidden[link.target] + to_target
        return hidden, pairs

    def _told(self, groups: Mapping[str, Rows], hidden: Mapping[str, th.Tensor]) -> dict[str, Rows]:
        told = {name: rows for name, rows in groups.items() if name not in self._links}
        for name, h in hidden.items():
            x, mask = groups[name]
            told[name] = Rows(th.cat([x, self.outputs[name](h) * mask.unsqueeze(-1)], -1), mask)
        return told

    def _has_length(self, link: Link) -> bool:
        return link.source in self._located and link.target in self._located


class _Pairs(nn.Module):
    """relu(W [features, source, target]), without joining them for every pair. It is 0 where the pair is hidden."""

    def __init__(self, width: int, source_width: int, target_width: int, size: int) -> None:
        super().__init__()
        self.features = Affine(width, size)
        self.source = Affine(source_width, size, bias=False)
        self.target = Affine(target_width, size, bias=False)

    def forward(self, pairs: Rows, source: th.Tensor, target: th.Tensor) -> th.Tensor:
        """[..., sources, targets, size]"""
        ends = self.source(source).unsqueeze(-2) + self.target(target).unsqueeze(-3)
        return (self.features(pairs.x) + ends).relu() * pairs.mask.unsqueeze(-1)


class _Round(nn.Module):
    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.pairs = _Pairs(width, size, size, size)
        self.to_source = Affine(2 * size + 1, size)
        self.to_target = Affine(2 * size + 1, size)

    def forward(self, pairs: Rows, source: th.Tensor, target: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        vectors = self.pairs(pairs, source, target)
        of_sources = _pooled(vectors, pairs.mask)
        of_targets = _pooled(vectors.transpose(-2, -3), pairs.mask.mT)
        return self.to_source.with_relu(of_sources), self.to_target.with_relu(of_targets)


def _pooled(vectors: th.Tensor, mask: th.Tensor) -> th.Tensor:
    """The mean, the maximum and a count that levels off: [..., rows, others, size] -> [..., rows, 2 size + 1]"""
    count = mask.sum(-1, keepdim=True).to(vectors.dtype)
    if not th.compiler.is_exporting() and not vectors.shape[-2]:  # A maximum needs a row, and none is below 0.
        vectors = F.pad(vectors, (0, 0, 0, 1))
    return th.cat([vectors.sum(-2) / count.clamp(min=1), vectors.max(-2).values, count / (count + 3)], -1)


def _lengths(vectors: th.Tensor) -> th.Tensor:
    """[1, dimensions, ...] -> [..., 2]: the length, and a closeness that is sharp nearby."""
    length = squares_of(vectors)[0, 0].sqrt()
    return th.stack([length, closeness(length)], -1)

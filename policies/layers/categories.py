"""Features that name a kind, as what a network can compute with."""

from collections.abc import Callable, Mapping

import torch as th
from torch import nn

from entity_envs.arrays import Constant
from entity_envs.spec import EntitySpec
from policies.layers.base import ByName, InputLayer, Preparing, Rows

_WIDEST_EMBEDDING = 16


class WithCategories(Preparing):
    """Each category's column is cleared, and these features are added:

    - a learned vector for the kind, which is the same wherever the category is
    - in a row or a pair, whether the kind is the agent's own, and in a pair, whether its two rows are of one kind
    - for each group that has the category, whether other rows there are of this kind

    The comparisons hold for any kind, even one that training never met.
    """

    def __init__(self, spec: EntitySpec, build: Callable[[EntitySpec], InputLayer]) -> None:
        widths = {name: min(size, _WIDEST_EMBEDDING) for name, size in spec.kinds.items()}
        features = {}
        for key, names in spec.features.items():
            features[key] = [f"({name})" if name in widths else name for name in names]
            for name, width in widths.items():
                if name in names:
                    features[key] += [f"{name}[{index}]" for index in range(width)]
                features[key] += [f"{name} as in {other}" for other in _compared_with(spec, key, name)]
        super().__init__(spec.with_features(features), build)
        self._given = spec
        self._is_plain = {key: Constant([name not in widths for name in names]) for key, names in spec.features.items()}
        self.embeddings = ByName({name: _embedding(spec.kinds[name], width) for name, width in widths.items()})

    def prepare(self, own: th.Tensor, groups: Mapping[str, Rows]) -> tuple[th.Tensor, dict[str, Rows]]:
        spec = self._given
        arrays = {"own": own} | {key: rows.x for key, rows in groups.items()}
        added: dict[str, list[th.Tensor]] = {key: [] for key in arrays}
        for name, size in spec.kinds.items():
            kinds = {}
            for key, names in spec.features.items():
                if name in names:
                    kinds[key] = arrays[key][..., names.index(name)].long().clamp(0, size - 1)
            for key in arrays:
                if key in kinds:
                    added[key].append(self.embeddings[name](kinds[key]).to(own.dtype))
                for other in _compared_with(spec, key, name):
                    added[key].append(self._alike(key, other, kinds, groups, size).unsqueeze(-1).to(own.dtype))

        for key, x in arrays.items():
            if added[key]:
                arrays[key] = th.cat([x * self._is_plain[key].beside(x), *added[key]], -1)
        rows = {key: Rows(arrays[key] * mask.unsqueeze(-1), mask) for key, (_, mask) in groups.items()}
        return arrays["own"], rows

    def _alike(
        self, key: str, other: str, kinds: Mapping[str, th.Tensor], groups: Mapping[str, Rows], size: int
    ) -> th.Tensor:
        """For own, or for each row or pair of `key`: [..., its slots]"""
        if other == "own":
            own = kinds["own"].unsqueeze(-1)
            return kinds[key] == (own.unsqueeze(-1) if key in self._given.links else own)
        if link := self._given.links.get(key):
            return kinds[link.source].unsqueeze(-1) == kinds[link.target].unsqueeze(-2)
        visible = groups[other].mask.float()
        counts = visible.new_zeros(*visible.shape[:-1], size).scatter_add(-1, kinds[other], visible)
        if key == "own":
            return counts.gather(-1, kinds[key].unsqueeze(-1)).squeeze(-1).tanh()
        return (counts.gather(-1, kinds[key]) - int(key == other)).tanh()


def _compared_with(spec: EntitySpec, key: str, category: str) -> list[str]:
    """The keys with whose kinds those of `key` are compared. For a link, its own name stands for its two ends."""

    def has_it(key: str) -> bool:
        return category in spec.features[key]

    others = ["own"] if key != "own" and has_it(key) and has_it("own") else []
    if link := spec.links.get(key):
        return [*others, key] if has_it(link.source) and has_it(link.target) else others
    return [*others, *filter(has_it, sorted(spec.groups))] if has_it(key) else []


def _embedding(n_kinds: int, width: int) -> nn.Embedding:
    """Few kinds start as far apart as one-hots are."""
    embedding = nn.Embedding(n_kinds, width)
    nn.init.orthogonal_(embedding.weight, gain=2 * (n_kinds / width) ** 0.5)
    return embedding

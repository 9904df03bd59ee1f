"""The flat layers on rows in a canonical order: visible ones first, by type, then by distance."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

import torch as th

from entity_envs.errors import unknown_name
from entity_envs.spec import EntitySpec, Pooled, Targeted
from policies.layers.base import VALUE, InputLayer, Rows, refuse_too_many_pairs
from policies.layers.flat import FlatHead, FlatInput

TYPES = "is_*, type, type_*"
DISTANCE = "distance"
OFFSETS = "dx, dy, dz"


class Order:
    """The order of one group's rows. The other features break ties, so only equal rows are tied."""

    def __init__(self, features: Sequence[str], types: str, distance: str, offsets: str) -> None:
        self.types = _columns(features, types)
        self.distance = _columns(features, distance)
        self.offsets = [] if self.distance else _columns(features, offsets)
        self.others = [column for column in range(len(features)) if column not in self.types + self.distance]

    def compare(self, rows: Rows) -> tuple[th.Tensor, th.Tensor]:
        """Each row's rank [..., slots], which is the count of rows before it, and the ties [..., slots, slots].

        Comparing all pairs, unlike a sort, tells equal rows from the rest.
        """
        columns = rows.x.detach().unbind(-1)
        keys = [-columns[column] for column in self.types] + [columns[column] for column in self.distance]
        if self.offsets:
            keys.append(th.stack([columns[column].square() for column in self.offsets]).sum(0))
        keys += [columns[column] for column in self.others]
        mine, theirs = rows.mask.unsqueeze(-1), rows.mask.unsqueeze(-2)
        before, tied = theirs & ~mine, theirs == mine
        for key in keys:
            mine, theirs = key.unsqueeze(-1), key.unsqueeze(-2)
            before, tied = before | (tied & (theirs < mine)), tied & (theirs == mine)
        return before.sum(-1), tied

    def sort(self, rows: Rows) -> Rows:
        rank, tied = self.compare(rows)
        place = rank + tied.to(rank.dtype).tril(-1).sum(-1)
        x = th.zeros_like(rows.x).scatter_add(-2, place.unsqueeze(-1).expand_as(rows.x), rows.x)
        visible_first = th.arange(x.shape[-2], device=x.device) < rows.mask.sum(-1, keepdim=True)
        return Rows(x, visible_first)


class SortedInput(FlatInput):
    """One linear layer on the own features and the sorted rows, joined.

    Each option lists names of features, with commas between them and * for any text.

    :param type_features: rows with a higher value of the first of these come first, and so on
    :param distance_feature: then the rows with a lower value of this
    :param offset_features: in a group that has no such feature, the distance is the length of these
    :param row_bias: as in `FlatInput`
    """

    def __init__(
        self,
        spec: EntitySpec,
        size: int,
        type_features: str = TYPES,
        distance_feature: str = DISTANCE,
        offset_features: str = OFFSETS,
        row_bias: bool = False,
    ) -> None:
        refuse_too_many_pairs("The network sorted", max((group.slots for group in spec.groups.values()), default=0))
        super().__init__(spec, size, row_bias)
        self.orders = _orders(spec, type_features, distance_feature, offset_features)

    def forward(self, own: th.Tensor, groups: Mapping[str, Rows]) -> th.Tensor:
        return super().forward(own, {name: self.orders[name].sort(rows) for name, rows in groups.items()})


class SortedHead(FlatHead):
    """One linear output for each rank, given back to the row of that rank. The options are `SortedInput`'s."""

    equivariant = True

    def __init__(
        self,
        spec: EntitySpec,
        action: Targeted | Pooled,
        size: int,
        input_layer: InputLayer,
        type_features: str = TYPES,
        distance_feature: str = DISTANCE,
        offset_features: str = OFFSETS,
    ) -> None:
        super().__init__(spec, action, size, input_layer)
        self.order = _orders(spec, type_features, distance_feature, offset_features)[action.group]

    def forward(self, features: th.Tensor, rows: Rows) -> th.Tensor:
        by_rank = super().forward(features, rows)
        rank, _ = self.order.compare(rows)
        return by_rank.gather(-2, rank.unsqueeze(-1).expand_as(by_rank))


def _orders(spec: EntitySpec, types: str, distance: str, offsets: str) -> dict[str, Order]:
    # A critic takes its actor's options but may read other features, such as the state's.
    if spec.actions not in ((), (VALUE,)):
        known = [feature for group in spec.groups.values() for feature in group.features]
        for given in [text for text in (types, distance, offsets) if text not in (TYPES, DISTANCE, OFFSETS)]:
            for pattern in _patterns(given):
                if not _columns(known, pattern):
                    raise unknown_name("feature to sort by:", pattern, known)
    return {name: Order(group.features, types, distance, offsets) for name, group in spec.groups.items()}


def _patterns(text: str) -> list[str]:
    return [pattern.strip() for pattern in text.split(",") if pattern.strip()]


def _columns(features: Sequence[str], text: str) -> list[int]:
    return [
        column
        for pattern in _patterns(text)
        for column, name in enumerate(features)
        if name == pattern or fnmatchcase(name, pattern)
    ]

"""The geometric network. It reads only lengths and angles, and builds its moves from the directions that it was given.

So turning the world turns its moves likewise, and changes nothing else. Mirroring does too, if the spec declares that.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch as th
from torch import nn
from torch.nn import functional as F

from entity_envs.geometry import Geometry
from entity_envs.spec import Aimed, EntitySpec, Invariant, Pooled
from policies.kernels import encode_and_pool, own_geometry, pushes, row_geometry
from policies.layers.base import Affine, ByName, DirectionHead, Encoding, Head, InputLayer, Rows, masked_softmax
from policies.layers.vectors import (
    Vectors,
    closeness,
    columns_of,
    count_with_handed,
    geometry_for,
    products,
    squares_of,
    with_handed,
)

_NEAR = 0.05
"""Within about this distance a row's direction fades, so that a point on top of the agent has none."""
_WALL_RANGES = (0.1, 0.4)


class OwnVectors(nn.Module):
    """All directions that the agent has besides those of its rows, and the scalars that don't turn.

    They are its own vectors, pushes away from the walls, and the fixed directions. The position is kept shorter
    than 1, since a larger world holds positions that training never met.

    :param mirror: only the odd features may tell left from right
    """

    fixed: th.Tensor
    walls: th.Tensor
    bounded: th.Tensor

    def __init__(self, geometry: Geometry, features: list[str], rotation: bool, mirror: bool) -> None:
        super().__init__()
        self.handed = rotation and not mirror  # Fixed axes tell left from right by themselves.
        self.mirrored = rotation and mirror
        self.read = Vectors(geometry, features, self.mirrored)
        fixed = np.array([*geometry.fixed, *([] if rotation else np.eye(geometry.dimensions))]).reshape(
            -1, geometry.dimensions
        )
        self.walled = bool(geometry.walls) and self.read.position is not None
        self.count = self.read.count + len(fixed) + self.walled * len(_WALL_RANGES)
        self.count = count_with_handed(self.count, geometry.dimensions, self.handed + self.read.n_signs)
        unit = fixed / np.linalg.norm(fixed, axis=1, keepdims=True).clip(1e-12)
        self.register_buffer("fixed", th.tensor(unit, dtype=th.float32), persistent=False)
        bounded = th.tensor([index == self.read.position for index in range(self.read.count)]).float()
        self.register_buffer("bounded", bounded.unsqueeze(-1), persistent=False)
        self.register_buffer("walls", th.tensor(geometry.normalized().walls).reshape(-1, 2).T, persistent=False)
        self.n_scalars = self.read.n_others + self.count**2 + self.read.n_signs**2

        self.constants = None
        """For the compiled loop, if that can do the work."""
        if self.read.arrays and not (self.handed and geometry.dimensions == 3):
            position = -1 if self.read.position is None else self.read.position
            ranges = _WALL_RANGES if self.walled else ()
            arrays = (np.ascontiguousarray(each, np.float32) for each in (unit, self.walls.cpu(), ranges))
            self.constants = self.read.arrays, position, *arrays, self.handed

    def forward(self, own: th.Tensor, with_scalars: bool = True) -> Any:
        """[..., features] -> vectors [..., count, dimensions] and scalars [..., n_scalars]"""
        return own_geometry(own, self, with_scalars)

    def plain(self, own: th.Tensor, with_scalars: bool) -> Any:
        columns = columns_of(own)
        vectors, signs = self._vectors(columns), self.read.signs(columns)
        if not with_scalars:
            return vectors.movedim((0, 1), (-2, -1)), None
        scalars = [self.read.scalars(columns), products(vectors, vectors)]
        if self.read.n_signs:
            scalars.append(products(signs.unsqueeze(1), signs.unsqueeze(1)))
        return vectors.movedim((0, 1), (-2, -1)), th.cat(scalars).movedim(0, -1)

    def signs(self, own: th.Tensor) -> th.Tensor | None:
        """Its odd features [n, ...], if it has any."""
        return self.read.signs(columns_of(own)) if self.read.n_signs else None

    def _vectors(self, own: th.Tensor) -> th.Tensor:
        """[features, ...] -> [count, dimensions, ...]"""

        def for_all(constant: th.Tensor) -> th.Tensor:
            return constant.reshape(*constant.shape, *[1] * (own.ndim - 1))

        vectors = self.read(own)
        parts = [
            vectors * (1 + squares_of(vectors) * for_all(self.bounded)).rsqrt(),
            for_all(self.fixed).expand(-1, -1, *own.shape[1:]),
        ]
        if self.walled:
            position, walls = vectors[self.read.position, None], for_all(self.walls)
            low, high = (position - walls[0]).relu(), (walls[1] - position).relu()
            parts += [(-low / reach).exp() - (-high / reach).exp() for reach in _WALL_RANGES]
        return self.with_left_and_right(th.cat(parts), self.read.signs(own))

    def with_left_and_right(self, vectors: th.Tensor, signs: th.Tensor) -> th.Tensor:
        if self.handed:
            return with_handed(vectors)
        return with_handed(vectors, signs) if signs.shape[0] else vectors


class GroupEncoder(nn.Module):
    """A vector for each row of a group, from scalars that don't turn; and their pooling."""

    def __init__(
        self, geometry: Geometry, features: list[str], own: OwnVectors, row_size: int, heads: int, size: int
    ) -> None:
        super().__init__()
        self.read = Vectors(geometry, features, own.mirrored)
        self._own = [own]  # In a list, so that it isn't a part of this module too.
        n, n_signs = self.read.count, own.read.n_signs + self.read.n_signs
        self.n_directions = count_with_handed(n, geometry.dimensions, own.handed + n_signs)
        # A row with a position has two scalars for its distance, in place of that direction's product with itself.
        self.n_scalars = self.read.n_others + self.n_directions * (own.count + n) + self.read.located
        self.n_scalars += self.read.n_signs * n_signs
        self.embed = Affine(self.n_scalars, row_size)
        self.logits = Affine(row_size, heads, bias=False)
        self.output = Affine(heads * row_size + 1, size, bias=False)

        self.constants = None
        """For the compiled loop, if that can do the work."""
        if self.read.arrays and own.constants:
            self.constants = self.read.arrays, self.read.located, own.handed, np.float32(_NEAR)

    def forward(self, z: th.Tensor, rows: Rows, own_vectors: th.Tensor, own_signs: Any) -> tuple[th.Tensor, Rows]:
        """The agent's vector with the pooled rows added, and the rows' vectors [..., slots, row_size]."""
        _, scalars = row_geometry(rows.x, own_vectors, self, own_signs, True)
        layer = self.embed.weight, self.embed.bias
        z, encoded = encode_and_pool(scalars, rows.mask, z, layer, self.logits.weight, self.output.weight)  # type: ignore[arg-type]
        return z, Rows(encoded, rows.mask)

    def plain(self, x: th.Tensor, own_vectors: th.Tensor, own_signs: Any, with_scalars: bool) -> Any:
        """x [..., slots, features] -> directions [..., slots, count, dimensions] and scalars [..., slots, n_scalars]

        No direction is longer than 1. The first points at the row, if it has a position.
        """
        columns = columns_of(x)
        signs = its_signs = self.read.signs(columns)
        if own_signs is not None:
            signs = th.cat([own_signs.unsqueeze(-1).expand(-1, *columns.shape[1:]), its_signs])

        vectors = self.read(columns)
        squares, first = squares_of(vectors), int(self.read.located)
        distance = squares[:first].sqrt()
        directions = vectors * th.cat([1 / (distance + _NEAR), (1 + squares[first:]).rsqrt()])
        directions = self._own[0].with_left_and_right(directions, signs)

        if not with_scalars:
            return directions.movedim((0, 1), (-2, -1)), None

        own_vectors = own_vectors.movedim((-2, -1), (0, 1))
        with_own = products(directions, own_vectors.unsqueeze(-1).expand(*own_vectors.shape, x.shape[-2]).contiguous())
        among = products(directions[: self.read.count], directions)[first:]
        distance = distance.flatten(0, 1)
        scalars = [self.read.scalars(columns), with_own, among, distance, closeness(distance)]
        if self.read.n_signs:
            scalars.append(products(its_signs.unsqueeze(1), signs.unsqueeze(1)))
        return directions.movedim((0, 1), (-2, -1)), th.cat(scalars).movedim(0, -1)

    def weights(self, rows: Rows) -> th.Tensor:
        """[..., heads, slots]"""
        return masked_softmax(self.logits(rows.x).mT, rows.mask.unsqueeze(-2))


class GeoInput(InputLayer):
    """Each row is encoded from its distance and its angles, and each group is pooled by several softmax heads.

    :param row_size: width of a row's vector
    :param pooling_heads: softmax heads over each group
    :param rotation: it chooses alike however the world is turned. If false, the axes count as fixed directions.
    :param mirror: it also chooses alike in a mirror
    """

    def __init__(
        self,
        spec: EntitySpec,
        size: int,
        row_size: int = 32,
        pooling_heads: int = 4,
        rotation: bool = True,
        mirror: bool = True,
    ) -> None:
        super().__init__()
        geometry = geometry_for("The network geo", spec)
        self.own_vectors = OwnVectors(geometry, list(spec.own), rotation, mirror)
        self.own = Affine(self.own_vectors.n_scalars, size)
        self.groups = ByName(
            {
                name: GroupEncoder(geometry, list(group.features), self.own_vectors, row_size, pooling_heads, size)
                for name, group in sorted(spec.groups.items())
            }
        )
        self.row_sizes = dict.fromkeys(sorted(spec.groups), row_size)

    def forward(self, own: th.Tensor, groups: Mapping[str, Rows]) -> Encoding:
        (vectors, scalars), signs = self.own_vectors(own), self.own_vectors.signs(own)
        z = self.own(scalars)
        encoded = {}
        for name, rows in groups.items():
            z, encoded[name] = self.groups[name](z, rows, vectors, signs)
        return Encoding(z, encoded)

    def attention(self, own: th.Tensor, groups: Mapping[str, Rows]) -> dict[str, th.Tensor]:
        return {name: self.groups[name].weights(rows).mean(-2) for name, rows in self(own, groups).rows.items()}


class QueryHead(Head):
    """HPN's head on encoded rows: score_j = query(h) . [e_j, 1]."""

    reads_encoded_rows = True

    def __init__(self, spec: EntitySpec, action: Aimed | Pooled, size: int, input_layer: InputLayer) -> None:
        super().__init__()
        self.shape = (action.size, input_layer.row_sizes[action.group] + 1)
        self.queries = Affine(size, self.shape[0] * self.shape[1])

    def forward(self, features: th.Tensor, rows: Rows) -> th.Tensor:
        queries = self.queries(features).unflatten(-1, self.shape)
        return rows.x @ queries[..., :-1].mT * rows.mask.unsqueeze(-1) + queries[..., -1].unsqueeze(-2)

    def scale_output(self, gain: float) -> None:
        self.queries.scale_output(gain)


class MoveHead(DirectionHead):
    """A move scores m . direction, where m = sum_j w_j g_j u_j plus gains on the agent's own vectors.

    u_j points at row j. The agent's vector asks each group for the softmax weights w and the signed gains g.
    Directions that are independent are the components of one vector, as in a Box, and that is all there is to them.
    Otherwise they are choices, which also get a score for their length, as for standing still or moving at all.
    """

    directions: th.Tensor
    kinds: th.Tensor

    def __init__(self, spec: EntitySpec, action: Invariant, size: int, input_layer: GeoInput) -> None:
        super().__init__()
        assert spec.geometry is not None
        directions = spec.geometry.directions[action.name]
        # Actions that share a direction, such as a move with each of several words, have a vector each.
        seen: Counter[tuple[float, ...]] = Counter()
        channels = []
        for direction in map(tuple, directions):
            channels.append(seen[direction])
            seen[direction] += 1
        self.n_channels, lengths = max(channels) + 1, np.linalg.norm(directions, axis=1)
        choices = np.linalg.matrix_rank(list(seen)) < len(seen)
        longest = max(lengths.max(), 1e-12)
        kinds = list(zip(channels, (lengths / longest).round(3).tolist(), strict=True))
        spread = th.zeros(self.n_channels, spec.geometry.dimensions, len(directions))
        spread[channels, :, range(len(directions))] = th.tensor(np.array(directions) / longest).float()
        self.register_buffer("directions", spread.flatten(0, 1), persistent=False)
        self.register_buffer("kinds", th.tensor([sorted(set(kinds)).index(kind) for kind in kinds]), persistent=False)

        self._layer = [input_layer]  # In a list, so that its weights aren't saved twice.
        self.groups = [name for name in input_layer.row_sizes if input_layer.groups[name].read.count]
        self.queries = ByName({name: Affine(size, input_layer.row_sizes[name]) for name in self.groups})
        self.gains = ByName(
            {
                name: Affine(
                    size, input_layer.row_sizes[name] * self.n_channels * input_layer.groups[name].n_directions
                )
                for name in self.groups
            }
        )
        self.own_gains = Affine(size, self.n_channels * input_layer.own_vectors.count)
        self.levels = Affine(size, len(set(kinds))) if choices else None
        self.n_heard = 1 + (len(set(kinds)) if choices else 0)

    def forward(self, encoding: Encoding, own: th.Tensor, groups: Mapping[str, Rows]) -> th.Tensor:
        [layer], agent = self._layer, encoding.agent
        (own_vectors, _), signs = layer.own_vectors(own, with_scalars=False), layer.own_vectors.signs(own)
        own_gains = self.own_gains(agent).unflatten(-1, (self.n_channels, layer.own_vectors.count, 1))
        vectors = (own_gains * own_vectors.unsqueeze(-3)).sum(-2)  # [..., channels, dimensions]
        for name in self.groups:
            rows, mask = encoding.rows[name]
            # One product gives the query for the weights and those for the gains.
            weight = th.cat([self.queries[name].weight, self.gains[name].weight])
            bias = th.cat([self.queries[name].bias, self.gains[name].bias])
            queries = F.linear(agent, weight, bias).unflatten(-1, (-1, rows.shape[-1]))
            directions, _ = row_geometry(groups[name].x, own_vectors, layer.groups[name], signs, False)
            vectors = vectors + pushes(rows, mask, queries, directions)
        along = vectors.flatten(-2) @ self.directions
        return along if self.levels is None else along + self.levels(agent).index_select(-1, self.kinds)

    def heard(self, amounts: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Of choices [..., action.size]: what doesn't turn with the world, [..., n_heard], and where they go in all."""
        push = (amounts @ self.directions.T).unflatten(-1, (self.n_channels, -1)).sum(-2)
        length = (push.square().sum(-1, keepdim=True) + 1e-12).sqrt()
        of_a_kind = self.kinds.unsqueeze(-1) == th.arange(self.n_heard - 1, device=amounts.device)
        return th.cat([length, amounts @ of_a_kind.to(amounts.dtype)], -1), push / length.clamp(min=1)

    def along(self, push: th.Tensor) -> th.Tensor:
        """How far each action goes along a vector: [..., dimensions] -> [..., action.size]"""
        return push @ self.directions.unflatten(0, (self.n_channels, -1)).sum(0)

    def scale_output(self, gain: float) -> None:
        for part in (self.own_gains, self.levels, *(self.gains[name] for name in self.groups)):
            if part is not None:
                part.scale_output(gain)

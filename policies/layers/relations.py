"""Relations: what a row can't say of itself, such as whether an ally is nearer to it than the agent is."""

from collections.abc import Callable, Mapping

import torch as th

from entity_envs.spec import EntitySpec
from policies.kernels import relations
from policies.layers.base import MAX_PAIRED_ROWS, ByName, InputLayer, Preparing, Rows, refuse_too_many_pairs
from policies.layers.vectors import Vectors, geometry_for

_FEATURES = ("distance to {}", "closeness to {}", "my lead over {}")


def has_too_many_rows(spec: EntitySpec) -> bool:
    """For relations, which compare all pairs."""
    return sum(spec.groups[name].slots for name in located_groups(spec)) > MAX_PAIRED_ROWS


def located_groups(spec: EntitySpec) -> list[str]:
    """Those whose rows have a position."""
    if spec.geometry is None:
        return []
    locating = set(spec.geometry.all_vectors[0])
    return [name for name in sorted(spec.groups) if locating <= set(spec.groups[name].features)]


class WithRelations(Preparing):
    """Any input layer, on rows that have three more features for each group whose rows have a position.

    With d the row's distance from the agent, and m that from the group's nearest visible member other than itself,
    they are min(m, 3), exp(-5 m) and tanh(4 (m - d)). They have no weights and don't turn with the world.

    :param build: makes the input layer from the spec with those features
    """

    def __init__(self, spec: EntitySpec, build: Callable[[EntitySpec], InputLayer]) -> None:
        geometry = geometry_for("relations=true", spec)
        located = located_groups(spec)
        refuse_too_many_pairs("A network with relations", sum(spec.groups[name].slots for name in located))
        added = [feature.format(name) for feature in _FEATURES for name in located]
        super().__init__(spec.with_features({name: [*spec.features[name], *added] for name in located}), build)
        self.located = located
        self.readers = ByName({name: Vectors(geometry, spec.groups[name].features) for name in located})

    def prepare(self, own: th.Tensor, groups: Mapping[str, Rows]) -> tuple[th.Tensor, dict[str, Rows]]:
        return own, self.related(groups)

    def related(self, groups: Mapping[str, Rows]) -> dict[str, Rows]:
        if not self.located:
            return dict(groups)
        points = th.cat([self.readers[name].points(groups[name].x.detach()) for name in self.located], -2)
        visible = th.cat([groups[name].mask for name in self.located], -1)
        sizes = [groups[name].mask.shape[-1] for name in self.located]
        related = dict(groups)
        for name, added in zip(self.located, relations(points, visible, sizes).split(sizes, -2), strict=True):
            related[name] = Rows(th.cat([groups[name].x, added], -1), groups[name].mask)
        return related

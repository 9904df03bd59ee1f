"""What an agent sees: sets of entities, the links between them, and features that name a kind."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from entity_envs.errors import EntityError
from entity_envs.spec.names import checked_count, checked_names, freeze

MAX_SLOTS = 100_000
MAX_KINDS = 10_000


@dataclass(frozen=True)
class Category:
    """A feature that holds one of `size` kinds, as a whole number from 0 to `size - 1`.

    Features of this name mean the same wherever they are: in `own`, in every group and in every link.
    """

    name: str
    size: int

    def __post_init__(self) -> None:
        checked_names("A category's name", [self.name])
        freeze(self, size=checked_count(f"The size of the category {self.name!r}", self.size, 1, MAX_KINDS))


@dataclass(frozen=True)
class Group:
    """A set of interchangeable entities: up to `slots` rows, each holding the `features`.

    :param features: a name or a `Category` for each column
    :param stable: whether a slot holds the same entity throughout an episode. Rows that are sorted by distance, or
        that move up when one leaves, are not stable. Only history depends on it.
    """

    slots: int
    features: Sequence[Any]
    stable: bool = field(default=True, kw_only=True, compare=False, repr=False)
    categories: Sequence[Category] = field(default=(), kw_only=True, compare=False, repr=False)

    def __post_init__(self) -> None:
        freeze(self, slots=checked_count("A group's slots", self.slots, 0, MAX_SLOTS))
        names, categories = names_and_categories("A group's features", self.features, self.categories)
        freeze(self, features=names, categories=categories)

    @property
    def width(self) -> int:
        return len(self.features)


@dataclass(frozen=True)
class Link:
    """The `features` of each pair of a row of `source` and a row of `target`. A graph links a group to itself."""

    source: str
    target: str
    features: Sequence[Any] = ()
    categories: Sequence[Category] = field(default=(), kw_only=True, compare=False, repr=False)

    def __post_init__(self) -> None:
        names, categories = names_and_categories("A link's features", self.features, self.categories)
        freeze(self, features=names, categories=categories)

    @property
    def width(self) -> int:
        return len(self.features)


def names_and_categories(
    what: str, features: Any, known: Iterable[Category]
) -> tuple[tuple[str, ...], tuple[Category, ...]]:
    """The names of the features, and the categories among them. A name that is `known` as a category stays one."""
    if isinstance(features, Mapping | Set):  # One would lose its values, and the other has no order.
        raise EntityError(
            f"{what} must be a list with a name for each column, not {features!r}. "
            'A column that holds one of 12 kinds is Category("kind", 12).'
        )
    given: list[Category] = []
    if isinstance(features, Iterable) and not isinstance(features, str):
        features = list(features)
        given = [feature for feature in features if isinstance(feature, Category)]
        features = [feature.name if isinstance(feature, Category) else feature for feature in features]
    names = checked_names(what, features)
    return names, joined_categories([*given, *(category for category in known if category.name in names)])


def joined_categories(categories: Iterable[Category]) -> tuple[Category, ...]:
    """Each once, by name."""
    by_name: dict[str, Category] = {}
    for category in categories:
        first = by_name.setdefault(category.name, category)
        if first != category:
            raise EntityError(f"The category {first.name!r} has both {first.size} and {category.size} kinds.")
    return tuple(by_name[name] for name in sorted(by_name))

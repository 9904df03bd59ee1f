"""The kinds of action group."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from entity_envs.errors import EntityError
from entity_envs.spec.names import checked_count, checked_names, freeze

MAX_ACTIONS = 1_000_000


@dataclass(frozen=True)
class Invariant:
    """`size` actions that don't depend on the order of any group. `labels` names each one."""

    name: str
    size: int = 1
    labels: Sequence[str] = ()

    def __post_init__(self) -> None:
        _freeze_action(self)


@dataclass(frozen=True)
class Targeted:
    """`size` actions for each row of `group`, laid out row by row.

    :param exclusive: no two teammates take the same row in a step. A slot must hold the same entity for all of them.
    """

    name: str
    group: str
    size: int = 1
    labels: Sequence[str] = ()
    exclusive: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        _freeze_action(self)


@dataclass(frozen=True)
class Paired:
    """`size` actions for each pair of `link`, laid out by the source's row and then by the target's."""

    name: str
    link: str
    size: int = 1
    labels: Sequence[str] = ()

    def __post_init__(self) -> None:
        _freeze_action(self)

    @property
    def group(self) -> str:
        """The key of what it aims at, as a `Targeted` action has.

        :meta private:
        """
        return self.link


@dataclass(frozen=True)
class Pooled:
    """`size` actions, each scored for every visible row of `group` and then given the best score."""

    name: str
    group: str
    size: int = 1
    labels: Sequence[str] = ()

    def __post_init__(self) -> None:
        _freeze_action(self)


Aimed = Targeted | Paired
"""The action groups that grow with the number of rows."""
ActionGroup = Invariant | Targeted | Paired | Pooled
ACTION_KINDS = {kind.__name__: kind for kind in (Invariant, Targeted, Paired, Pooled)}


def _freeze_action(action: ActionGroup) -> None:
    freeze(action, size=checked_count(f"The size of action {action.name!r}", action.size, 1, MAX_ACTIONS))
    freeze(action, labels=checked_names(f"The labels of action {action.name!r}", action.labels))
    if action.labels and len(action.labels) != action.size:
        raise EntityError(f"Action {action.name!r} has size {action.size} but {len(action.labels)} labels.")

"""The rule that no two teammates take the same row. It works on NumPy's arrays and torch's tensors."""

from typing import Any

from entity_envs.errors import EntityError
from entity_envs.spec import EntitySpec


def without_taken_rows(action_mask: Any, taken: Any, spec: EntitySpec, spans: Any = None) -> Any:
    """A copy of masks [..., actions] without the exclusive actions at rows that a teammate has taken.

    :param taken: [..., actions], how many teammates have chosen each action
    :param spans: where each action group lies, if that isn't the spec's `action_slices`
    """
    spans = spans or spec.action_slices
    leading = taken.shape[:-1]
    free: dict[str, Any] = {}
    for action in spec.exclusive_actions:
        is_free = taken[..., spans[action.name]].reshape(*leading, -1, action.size).sum(-1) == 0
        free[action.group] = is_free & free.get(action.group, True)
    narrowed = action_mask * 1
    for action in spec.exclusive_actions:
        span = spans[action.name]
        by_row = action_mask[..., span].reshape(*leading, -1, action.size)
        narrowed[..., span] = (by_row * free[action.group][..., None]).reshape(*leading, -1)
    return narrowed


def refuse_if_nothing_is_left(narrowed: Any, spec: EntitySpec) -> None:
    for part in spec.choice_slices:
        if not narrowed[..., part].any(-1).all():
            name = spec.exclusive_actions[0].name
            raise EntityError(
                f"Teammates have taken every row that an agent could {name!r}, and it has no other legal action. "
                'Give it one beside that exclusive action, such as Invariant("wait").'
            )

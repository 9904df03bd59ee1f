"""The forms of game that not every learner takes. Each learner names those that it does, as its `forms`."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from entity_envs.errors import EntityError
from entity_envs.spec import EntitySpec

FORMS = {
    "links": "links between rows",
    "in_order": "parts that are chosen in order (in_order=true)",
    "exclusive": "exclusive actions",
    "in_turn": "teammates who choose in turn (in_turn=true)",
    "waiting": "agents that wait or take turns",
    "processes": "several processes",
    "imitation": "imitation",
}
USUAL_FORMS = frozenset({"links"})
"""The networks read links, so a learner takes them unless it looks at rows or actions itself."""


def refuse_forms(learner: str, taken: Collection[str], spec: EntitySpec, options: Mapping[str, Any]) -> None:
    """:param options: the network's"""
    present = {
        "links": spec.links,
        "in_order": options.get("in_order") and len(spec.parts) > 1,
        "exclusive": spec.exclusive_actions,
        "in_turn": options.get("in_turn") and spec.n_agents,
    }
    for form, is_present in present.items():
        if is_present and form not in taken:
            raise _refusal(learner, form)


def refuse_waiting(learner: Any, waiting: np.ndarray | None) -> None:
    """That an agent waits shows only as the game is played."""
    if waiting is not None and "waiting" not in getattr(learner, "forms", ()) and waiting.any():
        raise _refusal(type(learner).__name__, "waiting")


def refuse_processes(learner: Any) -> None:
    if "processes" not in getattr(learner, "forms", ()):
        raise EntityError(f"{learner.__name__} can't train in several processes. mappo, ippo and pqn can.")


def refuse_imitation(learner: Any) -> None:
    if "imitation" not in getattr(learner, "forms", ()):
        raise _refusal(learner.__name__, "imitation")


def _refusal(learner: str, form: str) -> EntityError:
    return EntityError(f"{learner} can't train with {FORMS[form]}. Use mappo or ippo: `entity-marl list` has a table.")

"""The declaration of an environment's structure: its sets of entities and its groups of actions."""

from entity_envs.spec.actions import MAX_ACTIONS, ActionGroup, Aimed, Invariant, Paired, Pooled, Targeted
from entity_envs.spec.entity_spec import FORMAT, MAX_PAIRS, MAX_WORLDS, NO_HISTORY, ROLE_KEY, EntitySpec
from entity_envs.spec.names import checked_count, checked_names, mask_key
from entity_envs.spec.sets import MAX_SLOTS, Category, Group, Link

__all__ = [
    "FORMAT",
    "MAX_ACTIONS",
    "MAX_PAIRS",
    "MAX_SLOTS",
    "MAX_WORLDS",
    "NO_HISTORY",
    "ROLE_KEY",
    "ActionGroup",
    "Aimed",
    "Category",
    "EntitySpec",
    "Group",
    "Invariant",
    "Link",
    "Paired",
    "Pooled",
    "Targeted",
    "checked_count",
    "checked_names",
    "mask_key",
]

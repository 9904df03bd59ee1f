"""Environments as sets of entities. Importing this package loads no torch."""

import os
from typing import TYPE_CHECKING, Any

from entity_envs.checks import check
from entity_envs.discovery import discover
from entity_envs.errors import EntityError, MissingDependencyError
from entity_envs.exchangeable import register_with_gymnasium as _register_with_gymnasium
from entity_envs.foreign.batched import BatchedGame
from entity_envs.geometry import Geometry
from entity_envs.registry import env_ids, make
from entity_envs.smac import from_smac
from entity_envs.spaces import spec_of
from entity_envs.spec import Category, EntitySpec, Group, Invariant, Link, Paired, Pooled, Targeted
from entity_envs.vector import make_vec
from entity_envs.wrappers.grid import Grid
from entity_envs.wrappers.layout import Block, Layout, Skip, Table
from entity_envs.wrapping import wrap

if TYPE_CHECKING:
    from entity_envs.vector.normalize import EntityNormalize

__all__ = [
    "BatchedGame",
    "Block",
    "Category",
    "EntityError",
    "EntityNormalize",
    "EntitySpec",
    "Geometry",
    "Grid",
    "Group",
    "Invariant",
    "Layout",
    "Link",
    "MissingDependencyError",
    "Paired",
    "Pooled",
    "Skip",
    "Table",
    "Targeted",
    "check",
    "discover",
    "env_ids",
    "from_smac",
    "make",
    "make_vec",
    "spec_of",
    "wrap",
]


_register_with_gymnasium()

# JAX takes three quarters of a GPU's memory as it starts, and importing jaxmarl starts it. By the time that `wrap` is
# given a game it is too late.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def __getattr__(name: str) -> Any:
    # It subclasses an SB3 class, and SB3 imports torch.
    if name == "EntityNormalize":
        from entity_envs.vector.normalize import EntityNormalize

        return EntityNormalize
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""Experiments as a library: `train` makes a run, and `Run` opens one."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from entity_marl.run import Run, train

__all__ = ["Run", "train"]


def __getattr__(name: str) -> Any:
    """Torch takes seconds to import, so it waits until it is needed."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("entity_marl.run"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]

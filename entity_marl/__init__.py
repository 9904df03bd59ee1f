"""Experiments as a library: `train` makes a run and `Run` opens one. `sweep`, `report` and `crossplay` take many."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from entity_marl.recording import record
    from entity_marl.reports.crossplay import crossplay
    from entity_marl.reports.report import report
    from entity_marl.run import Run, train
    from entity_marl.sweeps.sweep import sweep

__all__ = ["Run", "crossplay", "record", "report", "sweep", "train"]

_MODULES = {
    "Run": "entity_marl.run",
    "crossplay": "entity_marl.reports.crossplay",
    "record": "entity_marl.recording",
    "report": "entity_marl.reports.report",
    "sweep": "entity_marl.sweeps.sweep",
    "train": "entity_marl.run",
}


def __getattr__(name: str) -> Any:
    """Torch takes seconds to import, so it waits until it is needed."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from train.commands.on_run import OnRun
from train.console import Terminal


@dataclass(frozen=True)
class Resume(OnRun):
    """Go on with a run that was stopped or killed, or extend one, from its last whole checkpoint."""

    steps: Annotated[int | None, Field(ge=1)] = None
    """Extend the run, finished or not, to this many steps in all. The earlier length takes an extension back."""
    callback: list[str] | None = None
    """The run's callbacks, each a package.module:name, or none to go on without."""
    device: str | None = None
    """A torch device (default: the run's)."""
    processes: Annotated[int | None, Field(ge=1, le=1024)] = None
    """Train in this many processes (default: the run's). With another number, the episodes start afresh."""
    imitate: tuple[str, ...] = ()
    """The run's teacher, if it is a package.module:name and the imitation hasn't faded yet."""

    def run(self) -> None:
        from entity_marl.training.loop import resume

        resume(*self.open().to_resume(self.processes, self.imitate), Terminal(), self.callback, self.steps)

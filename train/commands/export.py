from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from train.commands.on_run import OnRun


@dataclass(frozen=True)
class Export(OnRun):
    """Write a run's actor as ONNX. It takes raw observations: the normaliser is built in."""

    out: Path | None = None
    """The file (default: actor.onnx in the run's or the team's folder)."""
    team: str | None = None
    """The team, if several learned (default: the first)."""
    checkpoint: Literal["latest", "best"] = "latest"
    """best takes the weights that scored highest during training."""
    device: str | None = "cpu"
    """A torch device for loading the run. The file is the same on any."""

    def run(self) -> None:
        print(f"Actor: {self.open().export(self.out, team=self.team, checkpoint=self.checkpoint)}")

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from train.commands.on_run import OnRun


@dataclass(frozen=True)
class Export(OnRun):
    """Write a run's actor as ONNX, or as a player's folder. It takes raw observations."""

    out: Path | None = None
    """The file or folder (default: actor.onnx or player/ in the run's or the team's folder)."""
    format: Literal["onnx", "player"] = "onnx"
    """player gives a folder that policies.Player.load, eval, --opponent, --init-from and --imitate take."""
    team: str | None = None
    """The team, if several learned (default: the first)."""
    checkpoint: Literal["latest", "best"] = "latest"
    """best takes the weights that scored highest during training."""
    device: str | None = "cpu"
    """A torch device for loading the run. The file is the same on any."""

    def run(self) -> None:
        path = self.open().export(self.out, team=self.team, checkpoint=self.checkpoint, format=self.format)
        print(f"Actor: {path}")

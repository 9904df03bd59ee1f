from dataclasses import dataclass, replace
from pathlib import Path

from train.commands.on_run import OnRun


@dataclass(frozen=True)
class Export(OnRun):
    """Write a run's actor as ONNX. It takes raw observations: the normaliser is built in."""

    out: Path | None = None
    """The file (default: actor.onnx in the run's folder)."""
    device: str | None = "cpu"
    """A torch device for loading the run. The file is the same on any."""

    def run(self) -> None:
        from entity_marl.restoring import trained_model
        from policies import export_onnx

        run, config = self.open()
        out = self.out or run.path / "actor.onnx"
        with trained_model(run, replace(config, worlds=1, workers=0)) as (model, envs, _):
            export_onnx(model, out, envs)
        print(f"Actor: {out}")

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from entity_envs import EntityError
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.names import refuse_mistyped
from entity_marl.settings.toml import read_toml
from entity_marl.store.folder import RunFolder
from train.console import Terminal


@dataclass(frozen=True)
class Train(TrainConfig):
    """Train a team, score it, and draw its learning curve and a GIF.

    A setting left at None takes the value tuned for the learner and the environment's family.
    """

    env: Positional[str] = ""
    """An id from `entity-marl list`, or package.module:factory. Several, with commas between, make a mixture."""
    config: Path | None = None
    """A TOML file with any of the settings above. Flags override it."""
    out: Path | None = None
    """The run's folder (default: a new one under runs/)."""

    @classmethod
    def from_file(cls, path: Path) -> "Train":
        run = RunFolder(path.parent)
        of_a_run = path == run.config_file and run.record_file.exists()
        if of_a_run and (whole := run.whole()) is not run:
            raise EntityError(f"{path} holds only one team's settings. To repeat the run, give {whole.config_file}.")
        return cls(**cls.as_spelled(read_toml(path, nulls_in_lists=not of_a_run)).to_dict())

    def run(self) -> None:
        refuse_mistyped(config := TrainConfig.from_dict(self.to_dict()))
        from entity_marl.training.loop import train

        train(config, self.out, Terminal())

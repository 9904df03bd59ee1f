from dataclasses import asdict, dataclass
from pathlib import Path

from train.config import TrainConfig
from train.values import read_toml


@dataclass(frozen=True)
class Train(TrainConfig):
    """Train a team, score it, and draw its learning curve and a GIF.

    A setting left at None takes the value tuned for the learner and the environment's family.
    """

    config: Path | None = None
    """A TOML file with any of the settings above. Flags override it."""
    out: Path | None = None
    """The run's folder (default: a new one under runs/)."""

    @classmethod
    def from_file(cls, path: Path) -> "Train":
        return cls(**asdict(TrainConfig.from_dict(read_toml(path))))

    def run(self) -> None:
        from train.run.training import train

        train(TrainConfig.from_dict(self.to_dict()), self.out)

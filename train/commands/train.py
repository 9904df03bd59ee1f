from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from entity_envs import EntityError
from entity_marl.settings.config import TABLES, TrainConfig
from entity_marl.settings.gate import admit
from entity_marl.settings.names import refuse_mistyped
from entity_marl.settings.toml import read_toml
from entity_marl.store.folder import RunFolder
from train.console import Terminal

_ONLY_A_RUN_WRITES = {*TABLES, "label", "preset", "init_from", "worker_timeout", "checkpoint_seconds", "threads"}
"""A file with all of these keys is a copy of a run's. People leave most of them at their defaults."""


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
        run = _run_of(path)
        if run is None:
            return cls(**cls.as_spelled(read_toml(path)).to_dict())
        if (whole := run.whole()) is not run:
            raise EntityError(f"{path} holds only one team's settings. To repeat the run, give {whole.config_file}.")
        return cls(**run.config().to_dict())

    def refuse_unnamed(self, file: Path, names: list[str]) -> None:
        """A file that the user wrote is their own program. One that a run wrote may be anyone's."""
        if _run_of(file) or read_toml(file).keys() >= _ONLY_A_RUN_WRITES:
            folders = (self.init_from, self.opponent)  # Their names may be a stranger's choice too.
            admit(self, [name for name in names if name not in folders], to_train=True)

    def run(self) -> None:
        refuse_mistyped(config := TrainConfig.from_dict(self.to_dict()))
        from entity_marl.training.loop import train

        train(config, self.out, Terminal())


def _run_of(file: Path) -> RunFolder | None:
    """The run whose own config.toml this is, by whatever link."""
    for path in (file, file.resolve()):
        run = RunFolder(path.parent)
        if path == run.config_file and run.record_file.exists():
            return run
    return None

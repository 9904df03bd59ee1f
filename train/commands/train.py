from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tyro.conf import Positional

from entity_envs import EntityError
from entity_marl.settings.config import TABLES, TrainConfig, merged
from entity_marl.settings.gate import admit, texts_in
from entity_marl.settings.names import refuse_mistyped
from entity_marl.settings.toml import read_toml
from entity_marl.settings.values import with_underscores
from entity_marl.store.folder import RunFolder
from train.console import Terminal

_ONLY_A_RUN_WRITES = {*TABLES, "label", "preset", "init_from", "worker_timeout", "checkpoint_seconds", "threads"}
"""A file with all of these keys is a run's, or a copy of one. People leave most of them at their defaults."""


@dataclass(frozen=True)
class Train(TrainConfig):
    """Train a team, score it, and draw its learning curve and a GIF.

    A setting left at None takes the learner's own value.
    """

    env: Positional[str] = ""
    """An id from `entity-marl list`, package.module:factory or path/to/game.py:factory. Several, with commas
    between, make a mixture."""
    config: Path | None = None
    """A TOML file with any of the settings above. Flags override it."""
    out: Path | None = None
    """The run's folder (default: a new one under runs/)."""

    @classmethod
    def from_flags(cls, flags: dict[str, Any]) -> "Train":
        """The flags, over the settings in the --config file."""
        file = flags.pop("config", None)
        out = flags.pop("out", None)
        from_file = _settings_in(file) if file else {}
        unset = {name: None for name, value in flags.items() if value is None}
        config = TrainConfig.parse(merged(from_file, flags) | unset)
        # A file that the user wrote is their own program. One that a run wrote may be anyone's.
        if from_file.keys() >= _ONLY_A_RUN_WRITES:
            # The name of a folder may be a stranger's choice too.
            names = [value for name, value in flags.items() if name not in ("init_from", "opponent")]
            admit(config, list(texts_in(names)), to_train=True)
        return cls(**config.with_game_options().to_dict(), config=file, out=out)

    def run(self) -> None:
        config = TrainConfig(**self.to_dict())
        refuse_mistyped(config)
        from entity_marl.training.loop import train  # It loads torch.

        train(config, self.out, Terminal())


def _settings_in(file: Path) -> dict[str, Any]:
    run = _run_of(file)
    if run is None:
        return with_underscores(read_toml(file))
    whole = run.whole()
    if whole is not run:
        raise EntityError(f"{file} holds only one team's settings. To repeat the run, give {whole.config_file}.")
    return run.config().to_dict()


def _run_of(file: Path) -> RunFolder | None:
    """The run whose own config.toml this is, by whatever link."""
    for path in (file, file.resolve()):
        run = RunFolder(path.parent)
        if path == run.config_file and run.record_file.exists():
            return run
    return None

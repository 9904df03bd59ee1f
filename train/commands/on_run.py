from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tyro.conf import Positional

from train.config import TrainConfig
from train.values import Pairs

if TYPE_CHECKING:
    from train.run.folder import RunFolder


@dataclass(frozen=True)
class OnRun:
    """A command that opens a run. Code that the folder names is imported only if a flag names it again."""

    dir: Positional[Path]
    """The run's folder."""
    env: str | None = None
    """The environment (default: the run's). A package.module:factory must be given again."""
    env_arg: Pairs = field(default_factory=dict)
    """Options of the environment, such as N=6."""
    net: tuple[str, ...] = ()
    """The run's networks, if they are your own package.module:name."""
    device: str | None = "auto"
    """A torch device; auto takes a GPU if there is one."""

    def open(self) -> tuple["RunFolder", TrainConfig]:
        from train.run.folder import RunFolder
        from train.run.learner import resolve
        from train.run.restoring import config_on

        run = RunFolder.open(self.dir)
        config = resolve(config_on(run, self.env, self.env_arg, self.net), recorded=True)
        return run, replace(config, device=self.device or config.device)

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tyro.conf import Positional

from entity_marl.settings.config import TrainConfig
from entity_marl.settings.values import Pairs

if TYPE_CHECKING:
    from entity_marl.store.folder import RunFolder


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
        from entity_marl.models import resolve
        from entity_marl.restoring import config_on
        from entity_marl.store.folder import RunFolder

        run = RunFolder.open(self.dir)
        config = resolve(config_on(run, self.env, self.env_arg, self.net), recorded=True)
        return run, replace(config, device=self.device or config.device)

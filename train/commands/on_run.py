from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tyro.conf import Positional

import entity_marl
from entity_marl.settings.values import Pairs


@dataclass(frozen=True)
class OnRun:
    """A command that opens a run. Code that the folder names is imported only if a flag names it again."""

    dir: Positional[Path]
    """The run's folder. To be scored or exported, it may also be a player's folder, a shipped player or a zip."""
    env: str | None = None
    """The environment (default: the run's). A package.module:factory must be given again."""
    env_arg: Pairs = field(default_factory=dict)
    """Options of the environment, such as N=6."""
    algo: str | None = None
    """The run's learner, if it is your own package.module:Class. Several have commas between."""
    net: tuple[str, ...] = ()
    """The run's networks, if they are your own package.module:name."""
    device: str | None = "auto"
    """A torch device; auto takes a GPU if there is one."""

    def open(self) -> "entity_marl.Run":
        named: dict[str, Any] = {name: getattr(self, name) for name in ("env", "env_arg", "algo", "net", "device")}
        return entity_marl.Run(self.dir, **named)

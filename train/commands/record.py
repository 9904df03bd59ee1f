from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import Field
from tyro.conf import Positional

import entity_marl
from entity_marl.settings.values import MAX_EPISODES, Pairs


@dataclass(frozen=True)
class Record:
    """Save the episodes of a run, a player or a script, for train --imitate."""

    env: Positional[str]
    """An id from `entity-marl list`, package.module:factory or path/to/game.py:factory."""
    policy: str
    """A run, a player's folder, a zip, random, or package.module:name: a function from a batch of observations to
    actions, or a class with SB3's predict."""
    out: Path
    """A new or empty folder."""
    episodes: Annotated[int, Field(ge=1, le=MAX_EPISODES)] = 200
    """Episodes of a world."""
    env_arg: Pairs = field(default_factory=dict)
    """Options of the environment, such as N=6."""
    teams: tuple[str, ...] = ()
    """The game's teams. The first is recorded, against the game's script or else at random."""
    seed: Annotated[int, Field(ge=0)] = 0
    """Chooses the episodes."""
    net: tuple[str, ...] = ()
    """The policy's network, if it is your own package.module:name."""

    def run(self) -> None:
        entity_marl.record(**vars(self))

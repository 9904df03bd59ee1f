from contextlib import closing
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field
from tyro.conf import Positional

import entity_envs
from entity_envs.foreign import standard_form
from entity_envs.registry import make_game
from entity_marl.settings.values import Pairs

_N_WORLDS = 20


@dataclass(frozen=True)
class Discover:
    """Propose a spec and a layout for a game with flat observations."""

    env: Positional[str]
    """package.module:factory, which makes the game without wrapping it."""
    env_arg: Pairs = field(default_factory=dict)
    """Arguments of the factory, such as N=6."""
    steps: Annotated[int, Field(ge=100)] = 3000
    """Steps of random play."""
    seed: Annotated[int, Field(ge=0)] = 0
    """Of the game and the actions."""
    team: str | None = None
    """Look only at the agents whose names start so."""

    def run(self) -> None:
        with closing(standard_form(make_game(self.env, self.env_arg, _N_WORLDS))) as game:
            print(entity_envs.discover(game, self.steps, self.seed, team=self.team))

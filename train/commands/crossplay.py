import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import Field
from tyro.conf import Positional

from entity_marl.settings.values import Pairs
from train.tables import markdown_table


@dataclass(frozen=True)
class Crossplay:
    """Score runs against each other, as a table and a heat map."""

    dirs: Positional[tuple[Path, ...]]
    """The runs. Each is scored in a row, and is the opponent in a column."""
    against: tuple[str, ...] = ()
    """Other columns in place of those: runs, random or script."""
    team: str | None = None
    """The team that the rows play (default: the first run's first)."""
    env: str | None = None
    """The environment (default: the runs'). A package.module:factory must be given again."""
    env_arg: Pairs = field(default_factory=dict)
    """Options of the environment, over the runs'."""
    algo: str | None = None
    """The runs' learners, if they are your own package.module:Class. Several have commas between."""
    net: tuple[str, ...] = ()
    """The runs' networks, if they are your own package.module:name."""
    episodes: Annotated[int, Field(ge=1)] = 200
    """Episodes of a world for each pair."""
    seed: Annotated[int, Field(ge=0)] = 0
    """Chooses the episodes, which are the same for every pair."""
    stochastic: bool | None = None
    """Whether the rows sample their actions or act greedily (default: each as it does in a column)."""
    device: str = "auto"
    """A torch device; auto takes a GPU if there is one."""
    out: Path = Path("crossplay")
    """The folder for crossplay.csv and crossplay.png."""

    def run(self) -> None:
        from entity_marl.reports.crossplay import crossplay

        options = dict(vars(self))
        with redirect_stdout(sys.stderr):  # Some games print as they load.
            found = crossplay(options.pop("dirs"), **options)
        print(f"{found.title}\n")
        print(markdown_table([{"": row, **cells} for row, cells in found.table.items()], decimals=2))
        print(f"\nEvery figure: {self.out / 'crossplay.csv'}\nHeat map: {self.out / 'crossplay.png'}")

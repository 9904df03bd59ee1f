import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from tyro.conf import Positional

import entity_marl
from entity_envs import EntityError
from entity_marl.settings.values import Pairs
from entity_marl.store.files import write_csv, write_whole
from train.tables import markdown_table

_FIGURES = ("team", "episodes", "mean_return", "standard_error", "win_rate", "sum_return")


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
    stochastic: bool = True
    """The rows sample their actions, as opponents do."""
    device: str = "auto"
    """A torch device; auto takes a GPU if there is one."""
    out: Path = Path("crossplay")
    """The folder for crossplay.csv and crossplay.png."""

    def run(self) -> None:
        from train.report.plots import draw_heat_map

        if not self.dirs:
            raise EntityError("Name the runs, as in: entity-marl crossplay runs/a runs/b")
        named: dict[str, Any] = {name: getattr(self, name) for name in ("env", "env_arg", "algo", "net", "device")}
        runs = {str(path): entity_marl.Run(path, **named) for path in self.dirs}
        columns = list(dict.fromkeys(self.against or [*runs, "random"]))
        self._refuse_other_games(runs)
        self.out.mkdir(parents=True, exist_ok=True)
        options: dict[str, Any] = {"seed": self.seed, "stochastic": self.stochastic, "team": self.team}
        scores = {}
        with redirect_stdout(sys.stderr):  # Some games print as they load.
            for row, column in ((row, column) for row in runs for column in columns):
                score = scores[row, column] = runs[row].evaluate(self.episodes, opponent=column, **options)
                options["team"] = score.team
        pairs = [
            {"run": row, "opponent": column, **{name: getattr(score, name) for name in _FIGURES}}
            for (row, column), score in scores.items()
        ]
        write_csv(self.out / "crossplay.csv", pairs)
        shown = "win_rate" if any(score.win_rate is not None for score in scores.values()) else "mean_return"
        table = {row: {column: getattr(scores[row, column], shown) or 0 for column in columns} for row in runs}
        title = f"{shown.replace('_', ' ').capitalize()} of each row's {score.team} on {score.env}"
        write_whole(self.out / "crossplay.png", draw_heat_map(title, table, shares=shown == "win_rate"))
        print(f"{title}, over {score.episodes} episodes against each column\n")
        print(markdown_table([{"": row, **cells} for row, cells in table.items()], decimals=2))
        print(f"\nEvery figure: {self.out / 'crossplay.csv'}\nHeat map: {self.out / 'crossplay.png'}")

    def _refuse_other_games(self, runs: dict[str, Any]) -> None:
        """The rows of a table must be scores on one game."""
        games = {
            name: (self.env or run.config.env, run.config.env_arg | run.config.mix | self.env_arg)
            for name, run in runs.items()
        }
        first = next(iter(games))
        if other := next((name for name, game in games.items() if game != games[first]), None):
            raise EntityError(f"{first} plays {games[first]}, but {other} {games[other]}. Give --env or --env-arg.")

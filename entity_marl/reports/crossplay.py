"""Scoring runs against each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from entity_envs import EntityError
from entity_envs.files import write_whole
from entity_marl.reports.output import replacing_files_in
from entity_marl.reports.plots import draw_heat_map
from entity_marl.run import Run
from entity_marl.score import Score
from entity_marl.settings.teams import NOT_A_RUN
from entity_marl.store.folder import RunFolder
from entity_marl.store.migrations import chooses_play
from entity_marl.store.tables import write_csv

_FIGURES = (
    *("team", "play", "checkpoint_steps", "finished", "episodes"),
    *("mean_return", "standard_error", "win_rate", "sum_return"),
)


@dataclass(frozen=True)
class Crossplay:
    """What `crossplay` found.

    :param scores: the `Score` of each pair of a run and an opponent, by their names
    :param table: by row and column, the win rate, or the mean return in a game without a winner. A row's name says how
        it played.
    :param title: what the table holds
    """

    scores: dict[tuple[str, str], Score]
    table: dict[str, dict[str, float]]
    title: str


def crossplay(
    runs: Sequence[str | Path | Run],
    *,
    against: Sequence[str | Path | Run] = (),
    team: str | None = None,
    episodes: int = 200,
    seed: int = 0,
    stochastic: bool | None = None,
    out: str | Path | None = None,
    **options: Any,
) -> Crossplay:
    """Score each run against each opponent, on the same episodes.

    :param runs: the rows of the table, as runs or their folders
    :param against: the columns: runs, "random" or "script" (default: the rows, and "random")
    :param team: the team that the rows play (default: the first run's first)
    :param episodes: for each pair
    :param seed: chooses the episodes
    :param stochastic: whether the rows sample their actions or act greedily (default: each as it does in a column)
    :param out: a folder to write crossplay.csv and crossplay.png in
    :param options: `env`, `env_arg`, `algo`, `net` and `device`, with which each row is opened as a `Run`
    """
    rows = {}
    for given in _listed(runs):
        run = Run(given.path if isinstance(given, Run) else given, **options)
        rows[_name_of(run)] = run
    if not rows:
        raise EntityError("Name the runs, as in: entity-marl crossplay runs/a runs/b")
    columns = dict.fromkeys(map(_name_of, _listed(against) or [*rows, "random"]))
    for column in columns:
        if column.lower() not in NOT_A_RUN:
            RunFolder.open(Path(column))
    _refuse_other_games(rows, options.get("env"), options.get("env_arg") or {})
    if out is not None:
        Path(out).mkdir(parents=True, exist_ok=True)  # If that fails, it does so before the games are played.

    scores = {}
    for row, run in rows.items():
        samples = _samples(run) if stochastic is None else stochastic
        for column in columns:
            score = run.evaluate(episodes, team=team, opponent=column, seed=seed, stochastic=samples)
            scores[row, column] = score
            team = score.team
    found = _tabled(scores)
    if out is not None:
        _write(found, Path(out))
    return found


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | Path | Run) else list(given)


def _name_of(player: str | Path | Run) -> str:
    """A folder that is called "random" is not the random player."""
    if isinstance(player, str):
        return player
    name = str(player.path if isinstance(player, Run) else player)
    return f"./{name}" if name.lower() in NOT_A_RUN else name


def _samples(run: Run) -> bool | None:
    """None is the way that tested better. A run that is too old to know it samples, as it does in a column."""
    if chooses_play(RunFolder.open(run.path).record()["first_format"]):
        return None
    return True


def _refuse_other_games(rows: dict[str, Run], env: Any, env_arg: Mapping[str, Any]) -> None:
    """The rows of a table must be scores on one game."""
    games = {}
    for name, run in rows.items():
        config = run.config
        games[name] = (env or config.env, config.env_arg | config.mix | dict(env_arg))
    first = next(iter(games))
    for name, game in games.items():
        if game != games[first]:
            raise EntityError(f"{first} plays {games[first]}, but {name} {game}. Give --env or --env-arg.")


def _has_a_winner(scores: dict[tuple[str, str], Score]) -> bool:
    return any(score.win_rate is not None for score in scores.values())


def _tabled(scores: dict[tuple[str, str], Score]) -> Crossplay:
    has_a_winner = _has_a_winner(scores)
    table: dict[str, dict[str, float]] = {}
    for (row, column), score in scores.items():
        state = "" if score.finished else f", unfinished at {score.checkpoint_steps:,} steps"
        cells = table.setdefault(f"{row} ({score.play}{state})", {})
        # A game that tells only of wins gives no win rate to a team that never won.
        cells[column] = (score.win_rate or 0.0) if has_a_winner else score.mean_return
    figure = "Win rate" if has_a_winner else "Mean return"
    title = f"{figure} of each row's {score.team} on {score.env}, over {score.episodes} episodes against each column"
    return Crossplay(scores, table, title)


def _write(found: Crossplay, out: Path) -> None:
    pairs = []
    for (row, column), score in found.scores.items():
        pairs.append({"run": row, "opponent": column} | {name: getattr(score, name) for name in _FIGURES})
    heat_map = draw_heat_map(found.title, found.table, shares=_has_a_winner(found.scores))
    with replacing_files_in(out) as folder:
        write_csv(folder / "crossplay.csv", pairs)
        write_whole(folder / "crossplay.png", heat_map)

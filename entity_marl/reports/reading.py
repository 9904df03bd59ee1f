"""Finding runs, and reading what is sound in each. No code that a run names is imported."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from entity_envs import EntityError
from entity_envs.vector.variants import variants_of
from entity_marl.settings.code import listed
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.teams import SCRIPT
from entity_marl.store.folder import RunFolder
from entity_marl.store.metrics import Row, read_metrics, variant_prefix

AXES = {"steps": "World steps", "seconds": "Seconds of training"}
"""The columns of the metrics that curves are drawn against."""

_SUM_OF = {
    "mean_return": "sum_return",
    "greedy_return": "greedy_sum_return",
    "sampled_return": "sampled_sum_return",
    "eval/mean_return": "eval/sum_return",
    "eval/sampled_return": "eval/sampled_sum_return",
}
"""For each of a team's returns, the figure that adds up its agents' own rewards."""


@dataclass(frozen=True)
class Result:
    """What one team of a run achieved, on one game or on a mixture as a whole.

    :param rows: its metrics
    :param score: the figures of its final evaluation. Empty if there is none yet.
    :param play: "greedy" or "sampled": the way of playing that `mean_return` and `win_rate` in `score` are of
    :param rivals: the settings of the teams that learned beside it
    :param remarks: what sets its task apart, besides the environment
    """

    path: Path
    config: TrainConfig
    rows: list[Row]
    score: dict[str, float]
    play: str
    finished: bool
    adapter_version: Any
    rivals: dict[str, TrainConfig] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()

    @property
    def rows_reach_the_end(self) -> bool:
        return bool(self.rows) and self.rows[-1]["steps"] >= (self.config.steps or 0)

    @property
    def lacks_a_test_curve(self) -> bool:
        """It has scores to draw, but not from two tests during training."""
        tests = sum("eval/mean_return" in row for row in self.rows)
        return tests < 2 and any("mean_return" in row for row in self.rows)


def find_results(folders: Iterable[Path], notes: list[str], *, summed: bool = False) -> list[Result]:
    """One for each team that learned in a run in or under the folders, and one more for each variant of a mixture.

    :param notes: gets a line for each run that can't be read, or only in part
    :param summed: returns are the sums over agents, in place of the team's
    """
    paths: dict[Path, Path] = {}
    for folder in folders:
        records = sorted(folder.rglob(RunFolder(folder).record_file.name))
        if not records:
            raise EntityError(f"There is no run in or under {folder}.")
        for record in records:
            paths[record.parent.resolve()] = record.parent
    results = []
    for path in paths.values():
        try:
            run = RunFolder.open(path)
            if not run.teams():  # Or else each team's folder is found as a run of its own.
                results += _read(run, summed, notes)
        except (EntityError, OSError) as error:
            notes.append(f"{path} is left out: {error}")
    if not results:
        raise EntityError("\n".join(["There is no run that can be read.", *notes]))
    return results


def name_of(config: TrainConfig) -> str:
    """The name of a run's method."""
    if config.label:
        return config.label
    name = f"{config.algo} {config.net}"
    if config.net_arg.get("in_turn"):
        name += ", in turn"
    if config.self_play:
        name += ", self-play"
    if "env" in config.mix:
        name += ", mixed"
    return name


def _read(folder: RunFolder, summed: bool, notes: list[str]) -> list[Result]:
    config = folder.config()
    rows = read_metrics(folder.metrics_file) if folder.metrics_file.is_file() else []
    evaluation = _evaluation_of(folder, notes)
    rivals = _rivals_of(folder, config)
    remarks = []
    if config.opponent not in (None, SCRIPT):
        opponent = " and ".join(map(name_of, rivals.values())) or os.path.normpath(config.opponent or "")
        remarks.append(f"{config.teams[0]} against {opponent}")
    if summed:
        if not any("sum_return" in figures for figures in (evaluation, *rows)):
            raise EntityError("It holds no sums over agents.")
        remarks.append("summed over agents")

    whole = Result(
        path=folder.path,
        config=replace(config, env_arg=config.env_arg | config.mix, mix={}),
        rows=_rows_under("", rows, summed),
        score=_figures_under("", evaluation, summed),
        play=str(evaluation.get("play", "greedy")),
        finished=folder.finished,
        adapter_version=folder.record()["versions"].get("adapter"),
        rivals=rivals,
        remarks=tuple(remarks),
    )
    if evaluation.get("in_turn"):
        notes.append(f"In {folder.path} the teammates chose in turn, so they must hear each other as they play.")
    if whole.finished and not whole.rows_reach_the_end:
        notes.append(f"{folder.metrics_file} stops short of the run's end, and so does its curve.")
    results = [whole]
    for name, alone in _variants_alone(config).items():
        score = _figures_under("", evaluation.get("variants", {}).get(name, {}), summed)
        results.append(replace(whole, config=alone, rows=_rows_under(variant_prefix(name), rows, summed), score=score))
    return results


def _evaluation_of(folder: RunFolder, notes: list[str]) -> dict[str, Any]:
    try:
        evaluation = folder.evaluation()
        if evaluation and not _is_finite(evaluation["mean_return"]):
            raise EntityError(f"{folder.evaluation_file} has no finite mean_return.")
    except (EntityError, OSError) as error:
        notes.append(f"{folder.path} counts as not scored: {error}")
        return {}
    return evaluation or {}


def _rivals_of(folder: RunFolder, config: TrainConfig) -> dict[str, TrainConfig]:
    teams = folder.whole().teams()
    return {team: rival.config() for team, rival in teams.items() if team != config.teams[0]}


def _variants_alone(config: TrainConfig) -> dict[str, TrainConfig]:
    """For each variant of a mixture, a config that has it as its task, and the mixture as part of its method."""
    variants = config.variants()
    if len(variants) == 1:
        return {}
    envs = [env for env, _ in variants]
    options = [env_arg for _, env_arg in variants]
    mix = config.mix | {"env": listed(config.env)}
    alone = {}
    for name, (env, env_arg, _) in variants_of(envs, options).items():
        if not name.endswith("'"):  # That marks a variant that is repeated.
            alone[name] = replace(config, env=env, env_arg=dict(env_arg), mix=mix)
    return alone


def _rows_under(prefix: str, rows: list[Row], summed: bool) -> list[Row]:
    return [{axis: row[axis] for axis in AXES} | _figures_under(prefix, row, summed) for row in rows]


def _figures_under(prefix: str, figures: dict[str, Any], summed: bool) -> dict[str, float]:
    """The finite numbers whose names start with `prefix`, named without it."""
    found = {}
    for name, value in figures.items():
        if name.startswith(prefix) and _is_finite(value):
            found[name.removeprefix(prefix)] = value
    if summed:
        for mean, total in _SUM_OF.items():
            found.pop(mean, None)
            if total in found:
                found[mean] = found[total]
    return found


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)

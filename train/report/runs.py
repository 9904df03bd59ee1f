"""Finding runs, and reading what is sound in each."""

import math
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from entity_envs import EntityError
from entity_envs.vector.variants import variants_of
from entity_marl.settings.code import listed
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.teams import SCRIPT
from entity_marl.store.folder import RunFolder
from entity_marl.store.metrics import Row, read_metrics, variant_prefix

FINAL_SCORES = {
    "win_rate": "Win rate",
    "mean_return": "Team return",
    "sampled_win_rate": "Sampled win rate",
    "sampled_return": "Sampled return",
}
_SUMS = {
    f"{test}{summed}": f"{test}{mean}"
    for test in ("", "eval/")
    for summed, mean in (("sum_return", "mean_return"), ("sampled_sum_return", "sampled_return"))
}


@dataclass(frozen=True)
class Run:
    """`score` holds the figures of the trained team's evaluation, if there is one yet."""

    path: Path
    config: TrainConfig
    rows: list[Row]
    score: dict[str, float]
    finished: bool
    adapter_version: Any
    remarks: tuple[str, ...] = ()
    """What sets its task apart, besides the environment."""

    @property
    def rows_reach_the_end(self) -> bool:
        return bool(self.rows) and self.rows[-1]["steps"] >= (self.config.steps or 0)

    @property
    def lacks_a_test_curve(self) -> bool:
        """It has scores to draw, but not from two tests during training."""
        tests = sum("eval/mean_return" in row for row in self.rows)
        return tests < 2 and any("mean_return" in row for row in self.rows)


def find_runs(folders: Iterable[Path], *, summed: bool = False) -> list[Run]:
    """All runs in or under the folders. One that can't be read is named, and left out.

    Each team that learned counts as a run, and so does each variant of a mixture.

    :param summed: returns are the sums over agents, in place of the team's
    """
    paths: dict[Path, Path] = {}
    for folder in folders:
        if not (found := sorted(record.parent for record in folder.rglob(RunFolder(folder).record_file.name))):
            raise EntityError(f"There is no run in or under {folder}.")
        paths |= {path.resolve(): path for path in found}
    runs = []
    for path in paths.values():
        try:
            runs += [] if (run := RunFolder.open(path)).teams() else _read(run, summed)
        except (EntityError, OSError) as error:
            tell(f"{path} is left out: {error}")
    if not runs:
        raise EntityError("There is no run that can be read.")
    return runs


def tell(message: str) -> None:
    print(f"entity-marl: {message}", file=sys.stderr)


def _read(folder: RunFolder, summed: bool) -> list[Run]:
    config, finished, version = folder.config(), folder.finished, folder.record()["versions"].get("adapter")
    rows, score = read_metrics(folder.metrics_file) if folder.metrics_file.is_file() else [], _evaluation_of(folder)
    if summed and not any(name in figures for figures in (score, *rows) for name in _SUMS):
        raise EntityError("It holds no sums over agents.")
    config, remarks = _with_opponent(folder, config)
    remarks += ["summed over agents"] * summed

    def run_of(config: TrainConfig, prefix: str, score: dict[str, Any]) -> Run:
        own = [{axis: row[axis] for axis in ("steps", "seconds")} | _under(prefix, row, summed) for row in rows]
        figures = {name: value for name, value in _under("", score, summed).items() if _is_finite(value)}
        scores = {name: figures[name] for name in FINAL_SCORES if name in figures}
        return Run(folder.path, config, own, scores, finished, version, tuple(remarks))

    runs = [run_of(replace(config, env_arg=config.env_arg | config.mix, mix={}), "", score)]
    if finished and not runs[0].rows_reach_the_end:
        tell(f"{folder.metrics_file} stops short of the run's end, and so does its curve.")
    if len(variants := config.variants()) > 1:
        mixed = replace(config, mix=config.mix | {"env": listed(config.env)})
        for name, (env, options, _) in variants_of(*zip(*variants, strict=True)).items():
            alone = replace(mixed, env=env, env_arg=dict(options))
            runs += [run_of(alone, variant_prefix(name), score.get("variants", {}).get(name, {}))] * (name[-1] != "'")
    return runs


def _with_opponent(folder: RunFolder, config: TrainConfig) -> tuple[TrainConfig, list[str]]:
    """Who played against it is part of a run's task, and its rivals' settings are part of its method."""
    if config.opponent in (None, SCRIPT):
        return config, []
    rivals = {team: each.config() for team, each in folder.whole().teams().items() if team != config.teams[0]}
    opponent = " and ".join(map(name_of, rivals.values())) or os.path.normpath(config.opponent or "")
    return replace(config, team_arg=rivals), [f"{config.teams[0]} against {opponent}"]


def name_of(config: TrainConfig) -> str:
    kinds = ["self-play"] * config.self_play + ["mixed"] * ("env" in config.mix)
    return config.label or ", ".join([f"{config.algo} {config.net}", *kinds])


def _under(prefix: str, figures: dict[str, Any], summed: bool) -> dict[str, Any]:
    found = {name.removeprefix(prefix): value for name, value in figures.items() if name.startswith(prefix)}
    if not summed:
        return found
    return {_SUMS.get(name, name): value for name, value in found.items() if name not in _SUMS.values()}


def _evaluation_of(folder: RunFolder) -> dict[str, Any]:
    try:
        if (evaluation := folder.evaluation()) and not _is_finite(evaluation["mean_return"]):
            raise EntityError(f"{folder.evaluation_file} has no finite mean_return.")
    except (EntityError, OSError) as error:
        tell(f"{folder.path} counts as not scored: {error}")
        return {}
    return evaluation or {}


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)

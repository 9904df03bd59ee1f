"""Finding runs, and reading what is sound in each."""

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from entity_envs import EntityError
from entity_marl.settings.config import TrainConfig
from entity_marl.store.folder import RunFolder
from entity_marl.store.metrics import Row, read_metrics

FINAL_SCORES = {
    "win_rate": "Win rate",
    "mean_return": "Team return",
    "sampled_win_rate": "Sampled win rate",
    "sampled_return": "Sampled return",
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

    @property
    def rows_reach_the_end(self) -> bool:
        return bool(self.rows) and self.rows[-1]["steps"] >= (self.config.steps or 0)

    @property
    def lacks_a_test_curve(self) -> bool:
        """It has scores to draw, but not from two tests during training."""
        tests = sum("eval/mean_return" in row for row in self.rows)
        return tests < 2 and any("mean_return" in row for row in self.rows)


def find_runs(folders: Iterable[Path]) -> list[Run]:
    """All runs in or under the folders. One that can't be read is named, and left out."""
    paths: dict[Path, Path] = {}
    for folder in folders:
        if not (found := sorted(record.parent for record in folder.rglob(RunFolder(folder).record_file.name))):
            raise EntityError(f"There is no run in or under {folder}.")
        paths |= {path.resolve(): path for path in found}
    runs = []
    for path in paths.values():
        try:
            runs.append(_read(RunFolder.open(path)))
        except (EntityError, OSError) as error:
            tell(f"{path} is left out: {error}")
    if not runs:
        raise EntityError("There is no run that can be read.")
    return runs


def tell(message: str) -> None:
    print(f"entity-marl: {message}", file=sys.stderr)


def _read(folder: RunFolder) -> Run:
    config, finished, version = folder.config(), folder.finished, folder.record()["versions"].get("adapter")
    rows = read_metrics(folder.metrics_file) if folder.metrics_file.is_file() else []
    run = Run(folder.path, config, rows, _score_of(folder), finished, version)
    if finished and not run.rows_reach_the_end:
        tell(f"{folder.metrics_file} stops short of the run's end, and so does its curve.")
    return run


def _score_of(folder: RunFolder) -> dict[str, float]:
    try:
        if (evaluation := folder.evaluation()) is None:
            return {}
        if not _is_finite(evaluation["mean_return"]):
            raise EntityError(f"{folder.evaluation_file} has no finite mean_return.")
    except (EntityError, OSError) as error:
        tell(f"{folder.path} counts as not scored: {error}")
        return {}
    return {score: evaluation[score] for score in FINAL_SCORES if _is_finite(evaluation.get(score))}


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)

"""What the seeds of a method say together."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from train.report.runs import FINAL_SCORES, Run

AXES = {"steps": "World steps", "seconds": "Seconds of training"}

_POINTS = 50
_RESAMPLES = 10_000


class Curve(NamedTuple):
    """Over the seeds at each x: the 25th, 50th and 75th percentile, and how many seeds have got that far."""

    x: np.ndarray
    lower: np.ndarray
    median: np.ndarray
    upper: np.ndarray
    seeds: np.ndarray


def curve_of(runs: Sequence[Run], axis: str, column: str) -> Curve | None:
    """A finished run keeps its last score to the end of the axis. An unfinished one counts as far as it has got."""
    tracks = [
        (np.array(points).T, run.finished and run.rows_reach_the_end)
        for run in runs
        if (points := [(row[axis], row[column]) for row in run.rows if np.isfinite(row.get(column, np.nan))])
    ]
    if not tracks:
        return None
    start, stop = min(xs[0] for (xs, _), _ in tracks), max(xs[-1] for (xs, _), _ in tracks)
    x = np.unique(np.linspace(start, stop, _POINTS))
    values = np.array([np.interp(x, xs, ys, right=None if finished else np.nan) for (xs, ys), finished in tracks])
    lower, median, upper = np.nanpercentile(values, [25, 50, 75], axis=0)
    return Curve(x, lower, median, upper, np.isfinite(values).sum(0))


def final_scores(runs: Sequence[Run]) -> dict[str, Any]:
    """Each score's mean over the seeds that were evaluated, and its interval. A figure that doesn't exist is None."""
    scored = [run for run in runs if run.score]
    last_rows = [run.rows[-1] for run in scored if run.rows_reach_the_end]
    figures: dict[str, Any] = {"seeds": len(scored), "unscored": len(runs) - len(scored)}
    for axis in AXES:
        figures[axis] = round(np.median([row[axis] for row in last_rows])) if last_rows else None
    for score in FINAL_SCORES:
        values = [run.score[score] for run in scored if score in run.score]
        low, high = bootstrap_interval(values) if len(values) > 1 else (None, None)
        figures |= {score: float(np.mean(values)) if values else None, f"{score}_low": low, f"{score}_high": high}
    return figures


def bootstrap_interval(values: Sequence[float]) -> list[float]:
    """The 95% percentile interval of the mean."""
    means = np.random.default_rng(0).choice(values, (_RESAMPLES, len(values))).mean(1)
    return np.percentile(means, [2.5, 97.5]).tolist()

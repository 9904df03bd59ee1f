"""What the seeds of a method say together."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from entity_marl.reports.grouping import Methods
from entity_marl.reports.reading import AXES, Result

FINAL_SCORES = {
    "win_rate": "Win rate",
    "mean_return": "Team return",
    "greedy_win_rate": "Greedy win rate",
    "greedy_return": "Greedy return",
    "sampled_win_rate": "Sampled win rate",
    "sampled_return": "Sampled return",
}
"""The first two are of each run's own way of playing."""

_WIN_RATE_BESIDE = {
    "mean_return": "win_rate",
    "greedy_return": "greedy_win_rate",
    "sampled_return": "sampled_win_rate",
    "eval/mean_return": "eval/win_rate",
    "eval/sampled_return": "eval/sampled_win_rate",
}
_CONFIDENCE = 0.95
_POINTS = 50


class Curve(NamedTuple):
    """Over the seeds that have a score at each x: its mean with the 95% interval, its quartiles, and their number."""

    x: np.ndarray
    mean: np.ndarray
    mean_low: np.ndarray
    mean_high: np.ndarray
    lower: np.ndarray
    median: np.ndarray
    upper: np.ndarray
    seeds: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, values: np.ndarray, score: str) -> "Curve":
        """`values` are [seeds, points], with NaN where a seed has no score."""
        seeds = np.isfinite(values).sum(axis=0)
        scored = seeds > 0
        values = values[:, scored]
        quartiles = np.nanpercentile(values, [25, 50, 75], axis=0)
        mean, low, high = mean_with_interval(values, score)
        return cls(x[scored], mean, low, high, quartiles[0], quartiles[1], quartiles[2], seeds[scored])


def is_win_rate(score: str) -> bool:
    return score.endswith("win_rate")


def mean_with_interval(values: np.ndarray, score: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean of values [seeds, ...] and the ends of Student's t interval for it, which are NaN for a single seed.

    A value that is NaN doesn't count.
    """
    seeds = np.isfinite(values).sum(axis=0)
    mean = np.nanmean(values, axis=0)
    degrees_of_freedom = np.where(seeds > 1, seeds - 1, np.nan)
    variance = np.nansum((values - mean) ** 2, axis=0) / degrees_of_freedom
    radius = stats.t.ppf((1 + _CONFIDENCE) / 2, degrees_of_freedom) * np.sqrt(variance / seeds)
    if is_win_rate(score):
        return mean, np.clip(mean - radius, 0, 1), np.clip(mean + radius, 0, 1)
    return mean, mean - radius, mean + radius


def curve_of(results: Sequence[Result], axis: str, column: str) -> Curve | None:
    """A run counts from its first score on. A finished one keeps its last score to the end of the axis."""
    tracks = []
    for result in results:
        rows = [row for row in result.rows if column in row]
        if rows:
            complete = result.finished and result.rows_reach_the_end
            tracks.append(([row[axis] for row in rows], [row[column] for row in rows], complete))
    if not tracks:
        return None
    start = min(xs[0] for xs, _, _ in tracks)
    stop = max(xs[-1] for xs, _, _ in tracks)
    x = np.unique(np.linspace(start, stop, _POINTS))
    values = []
    for xs, ys, complete in tracks:
        values.append(np.interp(x, xs, ys, left=np.nan, right=ys[-1] if complete else np.nan))
    return Curve.of(x, np.array(values), column)


def final_scores(results: Sequence[Result]) -> dict[str, Any]:
    """Each score's mean over the seeds that were evaluated, and its interval. A figure that doesn't exist is None."""
    scored = [result for result in results if "mean_return" in result.score]
    figures: dict[str, Any] = {"seeds": len(scored), "unscored": len(results) - len(scored)}
    last_rows = [result.rows[-1] for result in scored if result.rows_reach_the_end]
    for axis in AXES:
        figures[axis] = round(np.median([row[axis] for row in last_rows])) if last_rows else None
    figures["play"] = _ways_of_playing(scored)
    episodes = round(sum(result.score.get("episodes", 0) for result in scored))
    for score in FINAL_SCORES:
        values = [result.score[score] for result in scored if score in result.score]
        if len(values) < len(scored):  # The mean of only some seeds would pass for that of all.
            values = []
        figures |= final_score(score, values, episodes)
    return figures


def final_score(score: str, values: Sequence[float], episodes: int) -> dict[str, float | None]:
    """The mean of the seeds' `values` and the ends of its interval. Together the seeds played `episodes`."""
    mean = low = high = None
    if len(values) == 1:
        mean = float(values[0])
    elif values:
        mean, low, high = map(float, mean_with_interval(np.array(values), score))
        if is_win_rate(score) and len(set(values)) == 1 and episodes > 0:
            # Seeds that agree, as when all win every episode, show no spread. The luck of the episodes remains.
            low, high = _binomial_interval(mean, episodes)
    return {score: mean, f"{score}_low": low, f"{score}_high": high}


def with_losses(methods: Methods) -> Methods:
    """Some games tell only of wins. Where some run on a task has a win rate, a return without one had no wins."""
    measured: set[str] = set()
    for results in methods.values():
        for result in results:
            measured.update(result.score, *result.rows)

    def filled(figures: dict[str, float]) -> dict[str, float]:
        zeros = {wins: 0.0 for name, wins in _WIN_RATE_BESIDE.items() if name in figures and wins in measured}
        return zeros | figures

    def with_zeros(result: Result) -> Result:
        return replace(result, score=filled(result.score), rows=list(map(filled, result.rows)))

    return {name: list(map(with_zeros, results)) for name, results in methods.items()}


def _binomial_interval(win_rate: float, episodes: int) -> tuple[float, float]:
    """Clopper and Pearson's."""
    wins = round(np.clip(win_rate, 0, 1) * episodes)
    low, high = stats.binomtest(wins, episodes).proportion_ci(_CONFIDENCE)
    return float(low), float(high)


def _ways_of_playing(results: Sequence[Result]) -> str:
    """Such as "greedy", or "2 greedy, 1 sampled" where the seeds differ."""
    counts = Counter(result.play for result in results)
    if len(counts) == 1:
        return results[0].play
    return ", ".join(f"{count} {play}" for play, count in sorted(counts.items()))

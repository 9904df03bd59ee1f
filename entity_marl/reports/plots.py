"""Pictures: a task's learning curves, and a table of runs that played each other."""

import io
import textwrap
from collections.abc import Mapping
from itertools import cycle, product
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, PercentFormatter

from entity_marl.curve import COLUMNS, SCORES
from entity_marl.reports.reading import AXES
from entity_marl.reports.statistics import Curve

_DASHES = ["-", "--", ":", "-."]
_COLOURS = [f"C{index}" for index in range(10)]
_NAMES_ARE_TEXT = matplotlib.rc_context({"text.parse_math": False, "text.usetex": False})
"""A $ in a user's name is no formula."""


class CurveKey(NamedTuple):
    column: str
    axis: str
    method: str


Curves = dict[CurveKey, Curve]


@_NAMES_ARE_TEXT
def draw_curves(task: str, curves: Curves) -> bytes:
    """A PNG with a row for each column of the metrics, so that no panel mixes tests and training episodes."""
    columns = list(dict.fromkeys(key.column for key in curves))
    methods = list(dict.fromkeys(key.method for key in curves))
    styles = dict(zip(methods, cycle(product(_DASHES, _COLOURS)), strict=False))
    legend_columns = _legend_columns(methods)
    figure = Figure(figsize=(11, 0.7 + 3.2 * len(columns) + 0.22 * len(methods) / legend_columns), layout="constrained")
    title = textwrap.fill(task, 110)  # Matplotlib's own wrapping would read formulas.
    if any(curve.seeds.max() > 1 for curve in curves.values()):
        title += "\nMean over seeds, with its 95% interval"
    figure.suptitle(title)
    panels = figure.subplots(len(columns), len(AXES), squeeze=False)
    lines = {}
    for (column, axis, method), curve in curves.items():
        panel = panels[columns.index(column), list(AXES).index(axis)]
        lines[method] = _draw_curve(panel, curve, *styles[method])
    for column, row in zip(columns, panels, strict=True):
        score, _ = COLUMNS[column]
        limits = _limits([curve for key, curve in curves.items() if COLUMNS[key.column][0] == score])
        for axis, panel in zip(AXES, row, strict=True):
            _label(panel, column, axis)
            panel.set_ylim(limits)
    # The space keeps Matplotlib from hiding a name that starts with an underscore.
    labels = [f" {method}" for method in lines]
    figure.legend(lines.values(), labels, loc="outside lower center", ncols=legend_columns, frameon=False)
    return _as_png(figure)


@_NAMES_ARE_TEXT
def draw_heat_map(title: str, table: Mapping[str, Mapping[str, float]], *, shares: bool) -> bytes:
    """A PNG of scores by row and column. `shares` lie between 0 and 1."""
    columns = list(next(iter(table.values())))
    values = np.array([list(cells.values()) for cells in table.values()])
    figure = Figure(figsize=(4.5 + 0.9 * len(columns), 2.2 + 0.7 * len(table)), layout="constrained")
    panel = figure.subplots()
    image = panel.imshow(values, "Blues", aspect="auto")
    form = ".2f"
    if shares:
        image.set_clim(0, 1)
        form = ".0%"
    darkness = np.asarray(image.norm(values))
    for (row, column), value in np.ndenumerate(values):
        colour = "white" if darkness[row, column] > 0.6 else "black"
        panel.text(column, row, format(value, form), color=colour, ha="center", va="center")
    panel.set_xticks(range(len(columns)), columns, rotation=30, ha="right")
    panel.set_yticks(range(len(table)), list(table))
    panel.set(xlabel="Opponent", ylabel="Run")
    figure.suptitle(textwrap.fill(title, 70))
    return _as_png(figure)


def _draw_curve(panel: Axes, curve: Curve, dashes: str, colour: str) -> Line2D:
    marker = "o" if len(curve.x) == 1 else ""
    panel.fill_between(curve.x, curve.mean_low, curve.mean_high, color=colour, alpha=0.15, linewidth=0)
    [line] = panel.plot(curve.x, curve.mean, linestyle=dashes, marker=marker, color=colour)
    return line


def _limits(curves: list[Curve]) -> tuple[float, float]:
    """The means, and the bands as far as they stay near. One wide band, as of two seeds, would flatten every line."""
    means = np.concatenate([curve.mean for curve in curves])
    spread = np.ptp(means) or max(abs(means[0]), 1)
    ends = np.concatenate([(curve.mean, curve.mean_low, curve.mean_high) for curve in curves], axis=1)
    shown = np.clip(ends, means.min() - spread / 4, means.max() + spread / 4)
    margin = spread / 20
    return np.nanmin(shown) - margin, np.nanmax(shown) + margin


def _label(panel: Axes, column: str, axis: str) -> None:
    score, episodes = COLUMNS[column]
    panel.set_xlabel(AXES[axis])
    panel.grid(True, alpha=0.3)
    if axis == "steps":
        panel.set_ylabel(f"{SCORES[score]}, {episodes}")
        panel.xaxis.set_major_formatter(EngFormatter())
    if score == "win_rate":
        panel.yaxis.set_major_formatter(PercentFormatter(1))


def _legend_columns(methods: list[str]) -> int:
    longest = max(len(method) for method in methods)
    if longest > 60:
        return 1
    if longest > 25:
        return 2
    return 4


def _as_png(figure: Figure) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100)
    return picture.getvalue()

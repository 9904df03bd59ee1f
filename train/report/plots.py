"""Pictures: a task's learning curves, and a table of runs that played each other."""

import io
import textwrap
from collections.abc import Mapping
from itertools import cycle, product

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from entity_marl.curve import COLUMNS, SCORES
from train.report.statistics import AXES, Curve

Curves = dict[tuple[str, str, str], Curve]
"""By column of the metrics, axis and method."""


@matplotlib.rc_context({"text.parse_math": False})  # A $ in a user's name is no formula.
def draw_curves(task: str, curves: Curves) -> bytes:
    """A PNG with a row for each column of the metrics, so that no panel mixes tests and training episodes."""
    columns, methods = (list(dict.fromkeys(key[part] for key in curves)) for part in (0, 2))
    styles = dict(zip(methods, cycle(product(["-", "--", ":", "-."], range(10))), strict=False))
    legend_columns = 1 if max(map(len, methods)) > 60 else 2 if max(map(len, methods)) > 25 else 4
    figure = Figure(figsize=(11, 0.7 + 3.2 * len(columns) + 0.22 * len(methods) / legend_columns), layout="constrained")
    figure.suptitle(textwrap.fill(task, 110))  # Matplotlib's own wrapping would read formulas.
    panels = figure.subplots(len(columns), len(AXES), squeeze=False)
    lines, first_of_score = {}, dict[str, Axes]()
    for (column, axis, method), curve in curves.items():
        panel = panels[columns.index(column), list(AXES).index(axis)]
        score, episodes = COLUMNS[column]
        panel.sharey(first_of_score.setdefault(score, panel))
        dashes, colour = styles[method]
        marker = "o" if len(curve.x) == 1 else ""
        [lines[method]] = panel.plot(curve.x, curve.median, linestyle=dashes, marker=marker, color=f"C{colour}")
        panel.fill_between(curve.x, curve.lower, curve.upper, color=f"C{colour}", alpha=0.2, linewidth=0)
        panel.set(xlabel=AXES[axis], ylabel=f"{SCORES[score]}, {episodes}" if axis == "steps" else "")
        panel.grid(True, alpha=0.3)
        if axis == "steps":
            panel.xaxis.set_major_formatter(EngFormatter())
        if score == "win_rate":
            panel.yaxis.set_major_formatter(PercentFormatter(1))
    # The space keeps Matplotlib from hiding a name that starts with an underscore.
    labels = [f" {method}" for method in lines]
    figure.legend(lines.values(), labels, loc="outside lower center", ncols=legend_columns, frameon=False)
    return _as_png(figure)


@matplotlib.rc_context({"text.parse_math": False})
def draw_heat_map(title: str, table: Mapping[str, Mapping[str, float]], *, shares: bool) -> bytes:
    """A PNG of scores by row and column. `shares` lie between 0 and 1."""
    columns, values = list(next(iter(table.values()))), [list(cells.values()) for cells in table.values()]
    figure = Figure(figsize=(4.5 + 0.9 * len(columns), 2.2 + 0.7 * len(table)), layout="constrained")
    panel = figure.subplots()
    image = panel.imshow(values, "Blues", aspect="auto", vmin=0 if shares else None, vmax=1 if shares else None)
    darkness = np.asarray(image.norm(np.array(values)))
    for (row, column), value in np.ndenumerate(values):
        colour = "white" if darkness[row, column] > 0.6 else "black"
        panel.text(column, row, f"{value:.0%}" if shares else f"{value:.2f}", color=colour, ha="center", va="center")
    panel.set_xticks(range(len(columns)), columns, rotation=30, ha="right")
    panel.set_yticks(range(len(table)), list(table))
    panel.set(xlabel="Opponent", ylabel="Run")
    figure.suptitle(textwrap.fill(title, 70))
    return _as_png(figure)


def _as_png(figure: Figure) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100)
    return picture.getvalue()

"""A report's files: a picture for each task, two CSV files, and a page that holds everything."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from itertools import product
from pathlib import Path
from typing import Any

import jinja2

from entity_marl.curve import COLUMNS, TRAINING
from entity_marl.store.files import write_csv, write_whole
from entity_marl.store.folder import safe_name
from train.report.grouping import Methods
from train.report.plots import Curves, draw_curves
from train.report.runs import FINAL_SCORES, tell
from train.report.statistics import AXES, curve_of, final_scores

PAGE = "report.html"


def write_report(tasks: Mapping[str, Methods], out: Path) -> list[dict[str, Any]]:
    """Returns the final scores, a row for each method of each task."""
    out.mkdir(parents=True, exist_ok=True)
    sections, scores, names = [], [], set()
    points: list[dict[str, Any]] = []
    for task, methods in tasks.items():
        curves = {
            (column, axis, method): curve
            for column, axis, method in product(COLUMNS, AXES, methods)
            if (curve := curve_of(methods[method], axis, column))
        }
        picture = draw_curves(task, drawn) if (drawn := _to_draw(methods, curves)) else b""
        if picture:
            name = safe_name(task)
            while name.lower() in names:
                name += "+"
            names.add(name.lower())
            write_whole(out / f"{name}.png", picture)
        rows = [{"task": task, "method": method, **final_scores(runs)} for method, runs in methods.items()]
        sections.append({"task": task, "rows": rows, "picture": base64.b64encode(picture).decode()})
        scores += rows
        points += _points_of(task, curves)
    write_csv(out / "scores.csv", list(map(_rounded, scores)))
    write_csv(out / "curves.csv", list(map(_rounded, points)))
    template = jinja2.Template(resources.files(__package__).joinpath("page.html").read_text("utf-8"), autoescape=True)
    write_whole(
        out / PAGE, template.render(sections=sections, scores_in=scores_in, with_interval=with_interval).encode()
    )
    return scores


def scores_in(rows: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """The final scores that get a column in a table of these rows, with their titles."""
    return {
        score: title
        for score, title in FINAL_SCORES.items()
        if score == "mean_return" or any(row[score] is not None for row in rows)
    }


def with_interval(row: Mapping[str, Any], score: str) -> str:
    """Such as "92.0% [90.5%, 93.5%]"."""
    form = ".1%" if score.endswith("win_rate") else ".2f"
    mean, low, high = (row[score + part] for part in ("", "_low", "_high"))
    return "" if mean is None else f"{mean:{form}}" + ("" if low is None else f" [{low:{form}}, {high:{form}}]")


def _to_draw(methods: Methods, curves: Curves) -> Curves:
    """The tests. If a run has none, then also every run's training episodes, on which all can be compared."""
    tests = {key: curve for key, curve in curves.items() if COLUMNS[key[0]][1] != TRAINING}
    untested = [run for runs in methods.values() for run in runs if run.lacks_a_test_curve]
    for run in untested if tests else ():
        tell(f"{run.path} has no curve of tests, so its task's picture also shows training episodes.")
    return curves if untested else tests


def _points_of(task: str, curves: Curves) -> Iterator[dict[str, Any]]:
    for (score, axis, method), curve in curves.items():
        for point in zip(*(column.tolist() for column in curve), strict=True):
            figures = dict(zip(curve._fields, point, strict=True))
            yield {"task": task, "method": method, "score": score, "axis": axis, **figures}


def _rounded(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: float(f"{value:.6g}") if isinstance(value, float) else value for name, value in row.items()}

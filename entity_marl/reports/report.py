"""A report on many runs: a picture for each task, two CSV files, and a page that holds everything."""

import base64
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from itertools import product
from pathlib import Path
from typing import Any

import jinja2

from entity_envs import EntityError
from entity_envs.files import write_whole
from entity_marl.curve import COLUMNS, TRAINING
from entity_marl.reports.grouping import Methods, by_task
from entity_marl.reports.output import replacing_files_in
from entity_marl.reports.plots import CurveKey, Curves, draw_curves
from entity_marl.reports.reading import AXES, find_results
from entity_marl.reports.statistics import FINAL_SCORES, curve_of, final_scores, is_win_rate, with_losses
from entity_marl.store.folder import safe_name
from entity_marl.store.tables import write_csv

_PAGE = "report.html"


@dataclass(frozen=True)
class Report:
    """What `report` found.

    :param page: the HTML page. The pictures and CSV files lie beside it.
    :param scores: the rows of scores.csv, one for each method on each task. A figure that doesn't exist is None.
    :param curves: the rows of curves.csv
    :param notes: a line for each run that was left out, kept apart or read only in part
    """

    page: Path
    scores: list[dict[str, Any]]
    curves: list[dict[str, Any]]
    notes: list[str]


def report(
    folders: str | Path | Sequence[str | Path], *, out: str | Path | None = None, summed: bool = False
) -> Report:
    """Compare runs: their learning curves and final scores, as PNG, CSV and one HTML page.

    :param folders: a run or a folder with runs under it, or a list of these
    :param out: the report's folder (default: report/ in a single folder, or else in the working directory)
    :param summed: returns are summed over the agents, in place of the team's mean
    """
    if isinstance(folders, str | Path):
        folders = [folders]
    paths = [Path(folder) for folder in folders]
    if not paths:
        raise EntityError("Name the runs, as in: entity-marl report runs")
    if out is None:
        out = paths[0] / "report" if len(paths) == 1 else "report"

    found = Report(Path(out, _PAGE), scores=[], curves=[], notes=[])
    tasks = by_task(find_results(paths, found.notes, summed=summed), found.notes)
    sections = []
    pictures: dict[str, bytes] = {}
    for task, methods in tasks.items():
        methods = with_losses(methods)
        scores = [{"task": task, "method": method, **final_scores(results)} for method, results in methods.items()]
        curves = _curves_of(methods)
        found.scores.extend(scores)
        found.curves.extend(points_of(task, curves))
        picture = b""
        if drawn := _to_draw(methods, curves, found.notes):
            picture = draw_curves(task, drawn)
            pictures[_file_name(task, pictures)] = picture
        sections.append({"task": task, "rows": scores, "picture": base64.b64encode(picture).decode()})

    with replacing_files_in(Path(out)) as folder:
        for name, picture in pictures.items():
            write_whole(folder / name, picture)
        write_csv(folder / "scores.csv", list(map(rounded, found.scores)))
        write_csv(folder / "curves.csv", list(map(rounded, found.curves)))
        write_whole(folder / _PAGE, _page(sections, found.notes).encode())
    return found


def scores_in(rows: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """The final scores that get a column in a table of these rows, with their titles."""
    ways = {row["play"] for row in rows if row["seeds"]}
    columns = {}
    for score, title in FINAL_SCORES.items():
        repeats_the_headline = ways == {score.partition("_")[0]}
        exists = score == "mean_return" or any(row[score] is not None for row in rows)
        if exists and not repeats_the_headline:
            columns[score] = title
    return columns


def with_interval(row: Mapping[str, Any], score: str) -> str:
    """Such as "92.0% [90.5%, 93.5%]"."""
    form = ".1%" if is_win_rate(score) else ".2f"
    if row[score] is None:
        return ""
    if row[f"{score}_low"] is None:
        return f"{row[score]:{form}}"
    return f"{row[score]:{form}} [{row[f'{score}_low']:{form}}, {row[f'{score}_high']:{form}}]"


def seeds_of(row: Mapping[str, Any]) -> str:
    if row["unscored"]:
        return f"{row['seeds']} (and {row['unscored']} not scored)"
    return str(row["seeds"])


def points_of(task: str, curves: Curves) -> Iterator[dict[str, Any]]:
    """The rows of curves.csv."""
    for (column, axis, method), curve in curves.items():
        for index in range(len(curve.x)):
            point: dict[str, Any] = {"task": task, "method": method, "score": column, "axis": axis}
            for name, values in curve._asdict().items():
                value = values[index].item()
                point[name] = None if math.isnan(value) else value
            yield point


def rounded(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: float(f"{value:.6g}") if isinstance(value, float) else value for name, value in row.items()}


def _curves_of(methods: Methods) -> Curves:
    curves = {}
    for column, axis, method in product(COLUMNS, AXES, methods):
        if curve := curve_of(methods[method], axis, column):
            curves[CurveKey(column, axis, method)] = curve
    return curves


def _to_draw(methods: Methods, curves: Curves, notes: list[str]) -> Curves:
    """The tests. If a run has none, then also every run's training episodes, on which all can be compared."""
    tests = {key: curve for key, curve in curves.items() if COLUMNS[key.column][1] != TRAINING}
    untested = [result.path for results in methods.values() for result in results if result.lacks_a_test_curve]
    if not untested:
        return tests
    if tests:
        notes += [
            f"{path} has no curve of tests, so its task's picture also shows training episodes." for path in untested
        ]
    return curves


def _file_name(task: str, taken: Collection[str]) -> str:
    """Some file systems take names that differ only in case for one."""
    name = safe_name(task)
    while f"{name}.png".lower() in map(str.lower, taken):
        name += "+"
    return f"{name}.png"


def _page(sections: list[dict[str, Any]], notes: list[str]) -> str:
    source = resources.files("entity_marl.reports").joinpath("page.html").read_text("utf-8")
    return jinja2.Template(source, autoescape=True).render(
        sections=sections, notes=notes, scores_in=scores_in, with_interval=with_interval, seeds_of=seeds_of
    )

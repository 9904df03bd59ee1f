"""Reports, on run folders whose figures are known."""

import csv
import json
import re

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from entity_envs import EntitySpec
from train.cli import main
from train.config import TrainConfig
from train.report.statistics import bootstrap_interval
from train.run.folder import RunFolder
from train.tables import write_csv


def make_run(path, slope, rows=5, seconds=1, won=None, **settings):
    """Its return is `slope` times its steps, and it is scored at `slope`. With fewer rows it is unfinished."""
    with RunFolder.create(path, TrainConfig(**{"env": "mpe/simple"} | settings), EntitySpec()) as run:
        wins = {} if won is None else {"win_rate": won}
        steps = 49 * np.arange(rows)
        write_csv(
            run.metrics_file, [{"steps": n, "seconds": seconds * n, "mean_return": slope * n, **wins} for n in steps]
        )
        if rows == 5:
            run.evaluation_file.write_text(json.dumps({"mean_return": slope, "win_rate": won}))
            run.mark_finished()


def report(folder, name):
    assert main(["report", str(folder)]) == 0
    with (folder / "report" / name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_curves_are_the_quartiles_over_seeds(tmp_path):
    for seed, slope in enumerate([1, 2, 3, 4, 50]):
        make_run(tmp_path / str(seed), slope, seed=seed)
    points = [point for point in report(tmp_path, "curves.csv") if point["axis"] == "steps"]
    figures = np.array([[float(point[name]) for name in ("x", "lower", "median", "upper")] for point in points])
    np.testing.assert_allclose(figures, np.outer(np.arange(0, 197, 4), [1, 2, 3, 4]))
    [scores] = report(tmp_path, "scores.csv")
    assert (scores["seeds"], float(scores["mean_return"]), scores["win_rate"]) == ("5", 12, "")


def test_an_unfinished_run_counts_as_far_as_it_got_and_a_quick_one_keeps_its_last_score(tmp_path):
    make_run(tmp_path / "quick", 1, seed=0, won=0.5)
    make_run(tmp_path / "slow", 3, seed=1, seconds=2, won=1.0)
    make_run(tmp_path / "unfinished", 100, rows=2, seed=2)
    make_run(tmp_path / "just begun", 100, rows=0, seed=3)
    points = [p for p in report(tmp_path, "curves.csv") if (p["axis"], p["score"]) == ("seconds", "mean_return")]
    assert (points[0]["seeds"], points[-1]["seeds"], float(points[-1]["median"])) == ("3", "2", 2 * 196)
    [scores] = report(tmp_path, "scores.csv")
    assert (scores["seeds"], scores["unscored"], scores["win_rate"]) == ("2", "2", "0.75")


def test_runs_are_pooled_only_if_they_differ_in_nothing_but_the_seed(tmp_path, capsys):
    make_run(tmp_path / "a", 1, algo_arg={"gamma": 0.9}, init_from="x/seed0")
    make_run(tmp_path / "b", 1, algo_arg={"gamma": 0.9}, init_from="x/seed1", seed=1, device="cpu")
    make_run(tmp_path / "b again", 9, algo_arg={"gamma": 0.9}, init_from="x/seed1", seed=1)
    make_run(tmp_path / "c", 1, algo_arg={"gamma": 0.5}, init_from="x/seed0")
    make_run(tmp_path / "d", 1, net="mlp")
    make_run(tmp_path / "e", 1, env_arg={"N": 6})
    assert [(row["task"], row["method"], row["seeds"]) for row in report(tmp_path, "scores.csv")] == [
        ("mpe/simple", "ppo hpn (algo_arg.gamma=0.5)", "1"),
        ("mpe/simple", "ppo hpn (algo_arg.gamma=0.9)", "2"),
        ("mpe/simple", "ppo mlp", "1"),
        ("mpe/simple (N=6)", "ppo hpn", "1"),
    ]
    assert "b again is left out" in capsys.readouterr().err
    assert [Image.open(path).width for path in tmp_path.glob("report/*.png")] == [1100, 1100]


def test_the_interval_agrees_with_scipys():
    values = np.random.default_rng(1).exponential(size=12)
    expected = stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    assert bootstrap_interval(values) == pytest.approx(expected, rel=0.02)


def test_a_users_names_stay_text_and_the_page_needs_no_other_file(tmp_path):
    label = '=1+1 <script>é</script> $\\bad{$ {{ 7*7 }} "'
    make_run(tmp_path / "run", -1, label=label, env="m:f", env_arg={"a": '"><b>/../$^$'})
    [scores] = report(tmp_path, "scores.csv")
    assert (scores["method"], scores["mean_return"]) == (f"'{label}", "-1.0")
    page = (tmp_path / "report" / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;é" in page and "{{ 7*7 }}" in page
    assert "<script" not in page and "<b>" not in page
    assert re.findall(r'(?:src|href)="(.{14})', page) == ["data:image/png"]


def test_a_folder_without_runs_is_named(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 1
    assert f"no run in or under {tmp_path}" in capsys.readouterr().err

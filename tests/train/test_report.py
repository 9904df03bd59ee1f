"""Reports, on run folders whose figures are known."""

import csv
import json
import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats

from entity_envs import EntitySpec
from entity_marl.settings.config import TrainConfig
from entity_marl.store.files import write_csv
from entity_marl.store.folder import RunFolder
from train.cli import main
from train.report.statistics import bootstrap_interval


def make_run(path, slope, rows=5, seconds=1, won=None, tests=(), sampled=False, **settings):
    """Its return is `slope` times its steps, and it is scored at `slope`. With fewer rows it is unfinished.

    At the rows in `tests` it scores minus its return, or half of that when sampled.
    """
    with RunFolder.create(path, TrainConfig(**{"env": "mpe/simple"} | settings), EntitySpec()) as run:
        wins = {} if won is None else {"win_rate": won}
        table = [
            {"steps": n, "seconds": seconds * n, "mean_return": slope * n, **wins}
            | {"eval/mean_return": -slope * n if index in tests else None}
            | {"eval/sampled_return": -slope * n / 2 if index in tests and sampled else None}
            for index, n in enumerate(49 * np.arange(rows))
        ]
        write_csv(run.metrics_file, table)
        if rows == 5:
            also = {"sampled_return": slope / 2, "sampled_win_rate": won and won / 2} if sampled else {}
            run.evaluation_file.write_text(json.dumps({"mean_return": slope, "win_rate": won, **also}))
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


@pytest.fixture
def drawn(monkeypatch):
    """By the label of its y axis, the last value of each line in the pictures' panels."""
    found, save = {}, Figure.savefig

    def note(figure, *args, **kwargs):
        found.update(
            {a.get_ylabel(): [line.get_ydata()[-1] for line in a.lines] for a in figure.axes if a.get_ylabel()}
        )
        save(figure, *args, **kwargs)

    monkeypatch.setattr(Figure, "savefig", note)
    return found


def test_curves_and_tables_show_greedy_and_sampled_tests(tmp_path, drawn, capsys):
    make_run(tmp_path / "ppo", 2, won=0.5, tests=(0, 2, 4), sampled=True)
    make_run(tmp_path / "qmix", 3, won=1.0, tests=(1, 4), algo="qmix")
    scores = report(tmp_path, "scores.csv")
    assert drawn == {"Team return, greedy test": [-392, -588], "Team return, sampled test": [-196]}
    assert [(row["sampled_return"], row["sampled_win_rate"]) for row in scores] == [("1.0", "0.25"), ("", "")]
    for table in (capsys.readouterr().out, (tmp_path / "report" / "report.html").read_text("utf-8")):
        assert "sampled return" in table.lower() and "25.0%" in table
    kinds = {point["score"] for point in report(tmp_path, "curves.csv")}
    assert kinds == {"eval/mean_return", "eval/sampled_return", "mean_return", "win_rate"}


@pytest.mark.parametrize("settings", [{"seed": 1}, {"net": "mlp"}], ids=["a seed", "a method"])
def test_training_episodes_stand_in_for_tests_in_panels_of_their_own(settings, tmp_path, drawn, capsys):
    make_run(tmp_path / "old", 1, **settings)
    report(tmp_path, "curves.csv")
    assert drawn == {"Team return, training episodes": [196]} and not capsys.readouterr().err
    make_run(tmp_path / "new", 3, tests=(0, 4))
    report(tmp_path, "curves.csv")
    training = [392] if "seed" in settings else [588, 196]
    assert drawn == {"Team return, greedy test": [-588], "Team return, training episodes": training}
    assert f"{tmp_path / 'old'} has no curve of tests" in capsys.readouterr().err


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


def pooled(folder):
    return {(row["task"], row["method"]): int(row["seeds"]) for row in report(folder, "scores.csv")}


@pytest.mark.parametrize(
    "origins",
    [
        ["runs/hpn-seed0", "runs/hpn-seed0/", "./runs/hpn-seed0"],
        ["runs/hpn-seed0", "runs/hpn-seed1", "runs/hpn-seed2"],
        ["try-1/a0b/0", "try-1/a0b/1", "try-1/a0b/2"],
    ],
)
def test_seeds_that_start_from_one_run_or_each_from_its_own_are_one_method(origins, tmp_path):
    for seed, origin in enumerate(origins):
        make_run(tmp_path / str(seed), 1, seed=seed, init_from=origin)
    assert pooled(tmp_path) == {("mpe/simple", "ppo hpn"): 3}


def test_one_origin_for_all_and_one_for_each_are_two_methods(tmp_path):
    for index, (seed, origin) in enumerate([(0, 0), (1, 0), (2, 0), (1, 1), (2, 2)]):
        make_run(tmp_path / str(index), 1, seed=seed, init_from=f"seed{origin}")
    assert pooled(tmp_path) == {("mpe/simple", f"ppo hpn (init_from=seed{origin})"): 3 for origin in ("0", "{seed}")}


@pytest.mark.parametrize(
    ("env", "defaults", "other"),
    [
        ("particles/simple_spread", {"N": 3, "max_cycles": 25.0, "radius": None}, {"N": 4}),
        ("particles/navigation", {"N": 6}, {"N": 3}),
        ("mpe/simple_tag", {"num_good": 1, "continuous_actions": False}, {"num_good": 2}),
        ("exchangeable/scavenger", {"render_mode": None}, {"render_mode": "rgb_array"}),
        ("grf/academy_corner", {"checkpoint_reward": 0}, {"checkpoint_reward": 1}),
        ("smax/3m", {"max_steps": 100, "enemy_shoots": True}, {"max_steps": 50}),
    ],
)
def test_defaults_that_are_spelled_out_make_no_new_task(env, defaults, other, tmp_path):
    make_run(tmp_path / "a", 1, env=env, env_arg=defaults)
    make_run(tmp_path / "b", 1, env=env.upper(), seed=1)
    make_run(tmp_path / "c", 1, env=env, seed=2, env_arg=other)
    tasks = pooled(tmp_path)
    assert (tasks[env, "ppo hpn"], len(tasks)) == (2, 2)


def test_a_factorys_options_are_compared_by_value_and_no_code_of_the_users_is_imported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("raise SystemExit('imported')")
    for seed, options in enumerate([{"a": 3, "b": [1]}, {"b": [1.0], "a": 3.0}, {"a": "3", "b": [1]}, {}]):
        make_run(tmp_path / str(seed), 1, env="mine:make", net="mine:net", seed=seed, env_arg=options)
    tasks = {task: seeds for (task, _), seeds in pooled(tmp_path).items()}
    assert tasks == {"mine:make": 1, "mine:make (a='3', b=[1])": 1, "mine:make (a=3, b=[1])": 2}


def test_how_a_run_is_watched_makes_no_method_and_a_users_learner_is_not_imported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_learner.py").write_text("raise SystemExit('imported')")
    watched = [{}, {"eval_every": 5, "curve_episodes": 2}, {"callback": ["my_learner:track"]}, {"keep_replay": True}]
    for seed, settings in enumerate(watched):
        make_run(tmp_path / str(seed), 1, algo="my_learner:Mine", algo_arg={"rate": 0.1}, seed=seed, **settings)
    make_run(tmp_path / "other", 1, algo="my_learner:Mine", algo_arg={"rate": 0.2})
    assert pooled(tmp_path) == {
        ("mpe/simple", "my_learner:Mine hpn (algo_arg.rate=0.1)"): 4,
        ("mpe/simple", "my_learner:Mine hpn (algo_arg.rate=0.2)"): 1,
    }


def test_a_run_from_before_a_setting_existed_had_its_default(tmp_path):
    make_run(tmp_path / "old", 1, algo="mappo")
    newer = {"algo_arg": {"n_epochs": 4}, "net_arg": {"heads": 1}, "policy_arg": {"log_std_init": 0.0}}
    make_run(tmp_path / "new", 1, algo="mappo", seed=1, warmup=0, **newer)
    assert pooled(tmp_path) == {("mpe/simple", "mappo hpn"): 2}


def test_versions_of_an_adapter_are_kept_apart(tmp_path, monkeypatch, capsys):
    for version in (7, 8):
        monkeypatch.setattr("entity_envs.mpe.VERSION", version)
        make_run(tmp_path / str(version), 1, seed=version)
    assert pooled(tmp_path) == {(f"mpe/simple, adapter version {version}", "ppo hpn"): 1 for version in (7, 8)}
    assert "versions 7 and 8" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("damage", "last_step"),
    [
        (lambda content: b"", None),
        (lambda content: content[:9], None),
        (lambda content: content[:-3], 147),
        (lambda content: content[: content.index(b"147")], 98),
        (lambda content: content.replace(b"98,98", b"\xff\x00"), 196),
    ],
)
def test_damaged_metrics_keep_the_score_and_the_sound_rows(damage, last_step, tmp_path, capsys):
    make_run(tmp_path / "run", 2, steps=196)
    file = tmp_path / "run" / "metrics.csv"
    file.write_bytes(damage(file.read_bytes()))
    [scores] = report(tmp_path, "scores.csv")
    assert (scores["mean_return"], scores["steps"]) == ("2.0", "196" if last_step == 196 else "")
    assert str(file) in capsys.readouterr().err
    points = [(float(point["x"]), float(point["median"])) for point in report(tmp_path, "curves.csv")]
    assert points[-1:] == ([(last_step, 2 * last_step)] if last_step else [])


@pytest.mark.parametrize("content", ["", "[1]", '{"status": "done"}', '{"format": 1}', '{"mean_return": NaN}'])
@pytest.mark.parametrize("name", ["run.json", "config.toml", "evaluation.json"])
def test_a_damaged_run_or_a_strangers_is_named_and_spoils_no_other(name, content, tmp_path, capsys):
    make_run(tmp_path / "sound", 1)
    make_run(tmp_path / "odd", 9, seed=1)
    (tmp_path / "odd" / name).write_text(content)
    [scores] = report(tmp_path, "scores.csv")
    assert (scores["seeds"], scores["mean_return"]) == ("1", "1.0")
    complaint = capsys.readouterr().err
    assert str(tmp_path / "odd") in complaint and "Upgrade" not in complaint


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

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
from entity_marl.reports import report as reporting
from entity_marl.reports.statistics import final_score, mean_with_interval
from entity_marl.settings.config import TrainConfig
from entity_marl.store import extension
from entity_marl.store.folder import RunFolder
from entity_marl.store.tables import write_csv
from train.cli import main
from train.tables import markdown_table

T_OF_3_SEEDS = 4.3027  # Student's t at 97.5% with 2 degrees of freedom, from a table
USUAL = {"env": "mpe/simple", "algo": "ppo", "net": "hpn"}


@pytest.fixture(autouse=True)
def without_pictures(request, monkeypatch):
    """Drawing takes most of a report's time, so only the tests that ask for `drawn` do it."""
    if "drawn" not in request.fixturenames:
        monkeypatch.setattr(reporting, "draw_curves", lambda task, curves: b"a picture")


def make_run(path, slope, rows=5, seconds=1, won=None, tests=(), sampled=False, evaluation=(), **settings):
    """Its return is `slope` times its steps, and it is scored at `slope`. With fewer rows it is unfinished.

    At the rows in `tests` it scores minus its return, or half of that when sampled.
    """
    with RunFolder.create(path, TrainConfig(**USUAL | settings), EntitySpec()) as run:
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
            run.evaluation_file.write_text(
                json.dumps({"mean_return": slope, "win_rate": won, **also, **dict(evaluation)})
            )
            run.mark_finished()


def report(folder, name):
    assert main(["report", str(folder)]) == 0
    with (folder / "report" / name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_curves_hold_the_quartiles_over_seeds(tmp_path):
    for seed, slope in enumerate([1, 2, 3, 4, 50]):
        make_run(tmp_path / str(seed), slope, seed=seed)
    points = [point for point in report(tmp_path, "curves.csv") if point["axis"] == "steps"]
    figures = np.array([[float(point[name]) for name in ("x", "lower", "median", "upper")] for point in points])
    np.testing.assert_allclose(figures, np.outer(np.arange(0, 197, 4), [1, 2, 3, 4]))
    [scores] = report(tmp_path, "scores.csv")
    assert (scores["seeds"], float(scores["mean_return"]), scores["win_rate"]) == ("5", 12, "")


def test_tables_and_bands_hold_students_interval(tmp_path, capsys):
    """Slopes of 1, 3 and 5 have a mean of 3 and a standard deviation of 2."""
    for seed, slope in enumerate([1, 3, 5]):
        make_run(tmp_path / str(seed), slope, seed=seed)
    radius = T_OF_3_SEEDS * 2 / 3**0.5
    [scores] = report(tmp_path, "scores.csv")
    assert [float(scores[f"mean_return{end}"]) for end in ("_low", "", "_high")] == pytest.approx(
        [3 - radius, 3, 3 + radius], rel=1e-4
    )
    for table in (capsys.readouterr().out, (tmp_path / "report" / "report.html").read_text("utf-8")):
        assert "3.00 [-1.97, 7.97]" in table
    points = [point for point in report(tmp_path, "curves.csv") if point["axis"] == "steps"]
    figures = np.array([[float(point[name]) for name in ("mean_low", "mean", "mean_high")] for point in points])
    np.testing.assert_allclose(figures, np.outer(np.arange(0, 197, 4), [3 - radius, 3, 3 + radius]), rtol=1e-4)


def test_the_interval_agrees_with_scipys():
    values = np.random.default_rng(1).exponential(size=12)
    expected = stats.ttest_1samp(values, 0).confidence_interval(0.95)
    assert mean_with_interval(values, "mean_return")[1:] == pytest.approx(expected)


@pytest.mark.parametrize("seeds", [2, 3, 5, 20])
def test_the_interval_covers_the_true_mean_95_times_in_100(seeds):
    values = np.random.default_rng(seeds).normal(7, 3, (seeds, 20_000))
    _, low, high = mean_with_interval(values, "mean_return")
    assert np.mean((low <= 7) & (high >= 7)) == pytest.approx(0.95, abs=0.005)


@pytest.mark.parametrize("chance", [0.002, 0.5, 0.999])
def test_a_win_rates_interval_stays_within_0_and_1_and_covers_even_a_rate_near_them(chance):
    rates = np.random.default_rng(0).binomial(200, chance, (300, 3)) / 200
    ends = np.array([list(final_score("win_rate", list(seeds), 600).values())[1:] for seeds in rates])
    assert ends.min() >= 0 and ends.max() <= 1
    assert np.mean((ends[:, 0] <= chance) & (chance <= ends[:, 1])) > 0.92


def test_seeds_that_win_every_episode_still_leave_doubt(tmp_path):
    for seed in range(3):
        make_run(tmp_path / str(seed), 1, won=1.0, seed=seed, evaluation={"episodes": 10})
    [scores] = report(tmp_path, "scores.csv")
    # At the lower end, 30 wins in a row have a chance of 2.5%.
    assert (float(scores["win_rate_low"]) ** 30, scores["win_rate_high"]) == (pytest.approx(0.025, 1e-3), "1.0")


def test_one_seed_has_no_interval(tmp_path):
    make_run(tmp_path / "run", 1, won=1.0, evaluation={"episodes": 10})
    [scores] = report(tmp_path, "scores.csv")
    assert {value for name, value in scores.items() if name.endswith(("_low", "_high"))} == {""}
    assert {point["mean_low"] + point["mean_high"] for point in report(tmp_path, "curves.csv")} == {""}


def test_a_run_counts_only_from_its_first_score(tmp_path):
    make_run(tmp_path / "tested early", 0, tests=(0, 4))
    make_run(tmp_path / "tested late", 1, seed=1, tests=(2, 4))
    points = [p for p in report(tmp_path, "curves.csv") if (p["axis"], p["score"]) == ("steps", "eval/mean_return")]
    early = {(point["seeds"], float(point["mean"])) for point in points if float(point["x"]) < 98}
    assert (early, points[-1]["seeds"], float(points[-1]["mean"])) == ({("1", 0)}, "2", -98)


def test_a_seed_that_never_heard_of_a_win_has_lost(tmp_path):
    make_run(tmp_path / "wins", 1, won=0.8)
    make_run(tmp_path / "never", 1, seed=1)
    make_run(tmp_path / "never either", 1, net="mlp")
    assert [row["win_rate"] for row in report(tmp_path, "scores.csv")] == ["0.4", "0.0"]
    curve = [point for point in report(tmp_path, "curves.csv") if point["score"] == "win_rate"]
    assert {(point["method"], point["mean"]) for point in curve} == {("ppo hpn", "0.4"), ("ppo mlp", "0.0")}


def test_a_score_that_only_some_seeds_have_is_left_out(tmp_path):
    make_run(tmp_path / "new", 2, sampled=True)
    make_run(tmp_path / "old", 4, seed=1)
    [scores] = report(tmp_path, "scores.csv")
    assert (scores["seeds"], scores["mean_return"], scores["sampled_return"]) == ("2", "3.0", "")


def test_the_way_of_playing_is_named_and_each_way_has_its_own_mean(tmp_path, capsys):
    """The last run is from before runs chose their way."""
    sampling = {"play": "sampled", "greedy_return": 0, "sampled_return": 9}
    make_run(tmp_path / "a", 9, evaluation=sampling)
    make_run(tmp_path / "b", 9, seed=1, evaluation=sampling)
    make_run(tmp_path / "c", 6, seed=2, sampled=True)
    [scores] = report(tmp_path, "scores.csv")
    assert [float(scores[name]) for name in ("mean_return", "greedy_return", "sampled_return")] == [8, 2, 7]
    for table in (scores["play"], capsys.readouterr().out, (tmp_path / "report" / "report.html").read_text("utf-8")):
        assert "1 greedy, 2 sampled" in table


def test_a_run_that_is_being_extended_has_no_score_at_its_new_length(tmp_path):
    make_run(tmp_path / "long", 1, steps=196)
    make_run(tmp_path / "extended", 9, steps=100, seed=1, evaluation={"checkpoint_steps": 100})
    extended = RunFolder(tmp_path / "extended")
    extension.keep_finished(extended)
    extended.reopen(196)
    [scores] = report(tmp_path, "scores.csv")
    assert (scores["seeds"], scores["unscored"], scores["mean_return"]) == ("1", "1", "1.0")


def test_runs_of_different_lengths_are_not_pooled(tmp_path):
    make_run(tmp_path / "short", 1, steps=100)
    make_run(tmp_path / "long", 1, steps=196, seed=1)
    assert pooled(tmp_path) == {("mpe/simple", f"ppo hpn (steps={steps})"): 1 for steps in (100, 196)}


def test_a_report_that_fails_leaves_the_last_one_as_it_was(tmp_path, monkeypatch):
    def files():
        return {path.name: path.read_bytes() for path in (tmp_path / "report").iterdir()}

    def fill_the_disk(path, content):
        if path.suffix == ".html":
            raise OSError("No space left on device")
        path.write_bytes(b"new")

    make_run(tmp_path / "first", 1)
    report(tmp_path, "scores.csv")
    before = files()
    make_run(tmp_path / "second", 2, seed=1)
    monkeypatch.setattr(reporting, "write_whole", fill_the_disk)
    assert main(["report", str(tmp_path)]) == 1
    assert files() == before


def test_links_in_a_strangers_report_folder_are_not_written_through(tmp_path):
    make_run(tmp_path / "theirs" / "run", 1)
    (tmp_path / "theirs" / "report").mkdir()
    (tmp_path / "thesis").write_text("mine")
    for name in ("scores.csv", "scores.csv.partial"):
        (tmp_path / "theirs" / "report" / name).symlink_to(tmp_path / "thesis")
    assert report(tmp_path / "theirs", "scores.csv")
    assert (tmp_path / "thesis").read_text() == "mine"


def test_a_script_gets_the_figures_and_the_notes_and_nothing_is_printed(tmp_path, capsys):
    make_run(tmp_path / "a", 2)
    make_run(tmp_path / "a again", 2)
    found = reporting.report(str(tmp_path))
    assert [(row["mean_return"], row["mean_return_low"]) for row in found.scores] == [(2, None)]
    [note] = found.notes
    assert "repeats" in note and note in found.page.read_text("utf-8")
    assert capsys.readouterr() == ("", "")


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


def test_runs_are_pooled_only_if_they_differ_in_nothing_but_the_seed(tmp_path, drawn, capsys):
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
@pytest.mark.sampled(3)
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
    newer = {"algo_arg": {"n_epochs": 3}, "net_arg": {"heads": 1}, "policy_arg": {"log_std_init": 0.0}}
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


def test_names_stay_text_in_the_terminal():
    table = markdown_table(
        [{"name": "1e3", "x": 1000.0}, {"name": "0.10", "x": 2.0}, {"name": "a|b\n\x1b[2J", "x": 3.0}]
    )
    names = [line.split(" | ")[0].strip("| ") for line in table.splitlines()[2:]]
    assert names == ["1e3", "0.10", "a\\|b\\n\\x1b[2J"]
    assert "1,000.0" in table
    assert "1e3" in markdown_table([{"name": "1e3"}])


def test_a_users_names_stay_text_and_the_page_needs_no_other_file(tmp_path, drawn):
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

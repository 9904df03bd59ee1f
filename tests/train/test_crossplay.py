"""What a table of cross-play says of itself. test_teams.py checks its scores on a game whose outcomes are known."""

import csv
import shutil
from pathlib import Path

import pytest

import entity_marl
from entity_envs import EntityError
from entity_marl.reports.crossplay import crossplay
from train.cli import main


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The predators are stochastic, and the prey are not."""
    settings = {"algo": "ippo", "net": "mlp", "team_arg": {"prey": {"algo": "iql"}}, "steps": 50, "worlds": 2}
    settings |= {"algo_arg": {"n_steps": 25}, "eval_episodes": 2, "gif": False}
    out = tmp_path_factory.mktemp("crossplay") / "run"
    return entity_marl.train("particles/simple_tag", teams=["predators", "prey"], out=out, **settings)


@pytest.fixture(autouse=True)
def beside_a_copy(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained.path, "run")


@pytest.mark.parametrize(
    ("flags", "play"),
    [("--stochastic", "sampled"), ("--no-stochastic", "greedy"), ("--stochastic --team prey", "greedy")],
)
def test_the_table_and_the_file_name_the_way_of_playing(flags, play, capsys):
    assert main(f"crossplay run --against random --episodes 2 {flags}".split()) == 0
    [row] = csv.DictReader(Path("crossplay/crossplay.csv").read_text().splitlines())
    assert row["play"] == play
    assert f"run ({play})" in capsys.readouterr().out


def test_a_row_plays_the_way_that_tested_better_and_a_script_sees_no_output(trained, capsys):
    found = crossplay([trained], against="random", episodes=2)
    assert list(found.scores.values()) == [trained.evaluate(2, opponent="random", seed=0)]
    assert capsys.readouterr() == ("", "")
    assert [path.name for path in Path().iterdir()] == ["run"]


def test_a_run_that_is_called_random_is_not_the_random_player(trained):
    shutil.move("run", "random")
    scores = crossplay(["random"], episodes=4).scores
    assert list(scores) == [("./random", "./random"), ("./random", "random")]
    assert scores["./random", "./random"].mean_return == trained.evaluate(4, seed=0).mean_return


def test_a_mistyped_opponent_is_refused_before_any_game(monkeypatch):
    monkeypatch.delattr(entity_marl.Run, "evaluate")
    with pytest.raises(EntityError, match="absent is not a run folder"):
        crossplay(["run"], against=["random", "absent"])

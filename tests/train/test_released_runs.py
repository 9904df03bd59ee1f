"""Runs that a release wrote open in every later one. Add to released/, and never rewrite what is there."""

import json
import shutil
from pathlib import Path

import pytest

from entity_marl.store.folder import FORMAT
from entity_marl.store.metrics import read_metrics
from train.cli import main

RELEASED = Path(__file__).with_name("released")


@pytest.fixture(params=sorted(path.name for path in RELEASED.glob("format-*")))
def runs(request, tmp_path):
    return shutil.copytree(RELEASED / request.param, tmp_path / "runs")


def test_a_finished_run_scores_as_it_did(runs, capsys):
    recorded = json.loads((runs / "finished" / "evaluation.json").read_text())
    assert main(["eval", str(runs / "finished"), "--episodes", str(recorded["episodes"]), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean_return"] == pytest.approx(recorded["mean_return"], abs=1e-4)


def test_a_stopped_run_goes_on_from_its_checkpoint(runs, capsys):
    before = read_metrics(runs / "stopped" / "metrics.csv")
    assert main(["resume", str(runs / "stopped")]) == 0
    assert capsys.readouterr().out.startswith("Resuming")
    after = read_metrics(runs / "stopped" / "metrics.csv")
    assert after[: len(before)] == before
    assert [row["steps"] for row in after] == list(range(2, 61, 2))


def test_a_new_run_starts_from_all_of_a_finished_ones_weights(runs, capsys):
    flags = ["--steps", "1", "--worlds", "1", "--algo", "ppo", "--eval-episodes", "0", "--no-gif"]
    new = ["--init-from", str(runs / "finished"), "--out", str(runs / "new")]
    assert main(["train", "particles/simple_spread", *flags, *new]) == 0
    assert "Not carried over: nothing." in capsys.readouterr().out


def test_both_are_reported(runs, capsys):
    assert main(["report", str(runs)]) == 0
    table = capsys.readouterr().out
    assert "ppo hpn" in table
    assert "qmix hpn" in table


@pytest.mark.parametrize("command", ["eval", "resume", "report", "export"])
def test_a_newer_format_is_refused_by_name(command, runs, capsys):
    record = runs / "stopped" / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": FORMAT + 1}))
    assert main([command, str(runs / "stopped")]) == 1
    assert f"has run format {FORMAT + 1}, but this release reads {FORMAT}" in capsys.readouterr().err

"""The benchmarks' instruments and bookkeeping. No test here depends on how long anything takes."""

import json
from dataclasses import replace

import pytest
import torch as th

from train.bench import agent, training
from train.bench.measure import kept_bytes, peak_bytes
from train.cli import main

CPU = th.device("cpu")


def test_the_peak_counts_what_is_held_at_once():
    def two_together_then_one():
        held = [th.empty(1000), th.empty(1000)]
        held.clear()
        th.empty(1500)

    assert peak_bytes(two_together_then_one, CPU) == 2 * 1000 * 4


def test_what_is_kept_leaves_out_inputs_and_counts_a_tensor_once():
    x = th.ones(1000, requires_grad=True)

    def forward():
        y = x.square().exp()  # Keeps x, and y.
        return y * y

    assert kept_bytes(forward, [x]) == 1000 * 4


def test_the_command_gives_each_contender_its_ratio_to_the_first(monkeypatch, capsys):
    monkeypatch.setattr(agent, "SHAPES", [agent.Shape(2, 3, 5, 2, 3)])
    assert main(["bench", "agent", "--repeats", "1", "--device", "cpu", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["agent"]
    assert [row["form"] for row in rows] == ["literal", "plain torch", "fused", "flat"]
    assert [row["times literal"] for row in rows] == pytest.approx([rows[0]["ms"] / row["ms"] for row in rows])


def test_training_is_compared_with_the_usual_route(monkeypatch):
    pytest.importorskip("supersuit")
    monkeypatch.setattr(training, "N_AGENTS", 2)
    usual, *ours = training.compare_training(CPU, repeats=1)
    assert usual["route"].startswith("SuperSuit")
    assert len(ours) == 2
    for row in ours:
        assert row["times the usual"] == pytest.approx(row["world steps a second"] / usual["world steps a second"])
        assert row["environment %"] + row["acting %"] + row["learning %"] == pytest.approx(100)


def test_scaling_relates_time_and_memory_to_the_rows_that_are_seen(monkeypatch):
    small = replace(training.SETUPS["MAPPO, hpn"], n_worlds=1, settings={"n_steps": 2, "n_epochs": 1})
    monkeypatch.setattr(training, "SETUPS", {"MAPPO, hpn": small})
    rows = list(training.measure_scaling(CPU, repeats=1))
    assert [row["times the work"] for row in rows] == [1, 10, 30 * 59 / (3 * 5)]
    assert [row["times the time"] for row in rows] == pytest.approx([row["ms"] / rows[0]["ms"] for row in rows])
    assert [row["run"] for row in training.time_runs(CPU, repeats=1)] == ["MAPPO, hpn"]

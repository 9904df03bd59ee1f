"""The benchmarks' instruments and bookkeeping. No test here depends on how long anything takes."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch as th
from mpe2._mpe_utils.simple_env import SimpleEnv
from stable_baselines3 import PPO

from entity_envs import make_vec, spec_of
from entity_marl.settings.resolving import resolve
from train.bench import agent, measure, training, update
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


class Clock:
    """It moves only when it is told to."""

    now = 0.0

    def __call__(self, device):
        return self.now

    def charge(self, monkeypatch, owner, name, seconds):
        """From now on a call of that method takes `seconds(its arguments)`."""
        method = getattr(owner, name)

        def charged(*args, **kwargs):
            self.now += seconds(*args)
            return method(*args, **kwargs)

        monkeypatch.setattr(owner, name, charged)


@pytest.fixture
def clock(monkeypatch):
    fake = Clock()
    monkeypatch.setattr(measure, "clock", fake)
    monkeypatch.setattr(training, "clock", fake)
    return fake


def test_a_timing_is_the_median_of_the_calls_that_follow_a_warm_up(clock):
    durations = iter([100, 1, 100, 9, 100, 2])

    def work():
        clock.now += next(durations)

    assert measure.median_seconds({"work": work}, CPU, repeats=3) == {"work": 2}


def test_the_command_compares_each_form_of_the_agent_with_the_literal_and_the_flat_one(clock, monkeypatch, capsys):
    def contenders(spec, obs, device):
        def taking(seconds):
            def forward():
                clock.now += seconds
                return layer(th.ones(1))

            layer = th.nn.Linear(1, 1)
            return agent.Contender(layer, forward)

        return {"literal": taking(0.8), "fused": taking(0.1), "flat": taking(0.05)}

    monkeypatch.setattr(agent, "SHAPES", [agent.Shape(2, 3, 5, 2, 3)])
    monkeypatch.setattr(agent, "_contenders", contenders)
    assert main(["bench", "agent", "--repeats", "1", "--device", "cpu", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["agent"]
    figures = [[row[name] for name in ("ms", "times literal", "times flat's cost")] for row in rows]
    np.testing.assert_allclose(figures, [[800, 1, 16], [100, 8, 2], [50, 16, 1]])


def test_every_form_of_the_agent_runs(monkeypatch):
    monkeypatch.setattr(agent, "SHAPES", [agent.Shape(2, 3, 5, 2, 3)])
    assert [row["form"] for row in agent.compare_agents(CPU, repeats=1)] == ["literal", "plain torch", "fused", "flat"]


def test_the_literal_update_runs_beside_ours_on_padding_that_ours_skips(monkeypatch):
    monkeypatch.setattr(update, "EPISODES", 16)
    literal, ours = update.compare_updates(CPU, repeats=1)
    assert literal["agent steps"] > ours["agent steps"] > 16 * 10


def test_training_counts_the_steps_of_worlds_and_splits_its_time(clock, monkeypatch):
    """A step of one world costs the usual route 4 ms and ours 1 ms. Only the usual route's updates take time."""
    pytest.importorskip("supersuit")
    monkeypatch.setattr(training, "N_AGENTS", 2)
    monkeypatch.setattr(
        training, "resolve", lambda config: resolve(replace(config, worlds=4, algo_arg={"n_steps": 25}))
    )
    clock.charge(monkeypatch, SimpleEnv, "_execute_world_step", lambda world: 0.004)
    clock.charge(monkeypatch, PPO, "train", lambda model: 0.1)
    make_envs = training.make_envs

    def charged_envs(config):
        envs = make_envs(config)
        clock.charge(monkeypatch, envs.unwrapped.worlds, "step", lambda actions, *rest: 0.001 * len(actions))
        return envs

    monkeypatch.setattr(training, "make_envs", charged_envs)
    rows = list(training.compare_training(CPU, repeats=2))
    assert rows[0]["route"].startswith("SuperSuit")
    names = ("world steps a second", "times the usual", "environment %", "acting %", "learning %")
    expected = [[200, 1, 80, 0, 20], [1000, 5, 100, 0, 0], [1000, 5, 100, 0, 0]]
    np.testing.assert_allclose([[row[name] for name in names] for row in rows], expected, atol=1e-6)


def test_scaling_counts_the_rows_that_agents_really_see(clock, monkeypatch):
    """Each row that is observed takes a millisecond."""

    def charged_worlds(*arguments):
        envs = make_vec(*arguments)
        observations = envs.reset()
        rows = sum(observations[f"{group}_mask"].sum() for group in spec_of(envs).groups)
        clock.charge(monkeypatch, envs.unwrapped.worlds, "step", lambda *_: 0.001 * float(rows))
        return envs

    small = replace(training.SETUPS["MAPPO, hpn"], n_worlds=1, settings={"n_steps": 2, "n_epochs": 1})
    monkeypatch.setattr(training, "SETUPS", {"MAPPO, hpn": small})
    monkeypatch.setattr("entity_envs.make_vec", charged_worlds)
    rows = list(training.measure_scaling(CPU, repeats=1))
    assert [row["rows"] for row in rows] == [15, 150, 1770]
    assert [row["ms"] for row in rows] == pytest.approx([30, 300, 3540])
    for name in ("times the work", "times the time"):
        assert [row[name] for row in rows] == pytest.approx([1, 10, 118])
    [speed] = training.time_runs(CPU, repeats=1)
    assert speed == {"run": "MAPPO, hpn", "world steps a second": pytest.approx(1000 / 15)}


@pytest.mark.parametrize("flag", ["--repeats", "--threads"])
def test_an_absurd_benchmark_is_refused(flag, capsys):
    assert main(["bench", flag, "1e9"]) == 1
    assert flag.strip("-") in capsys.readouterr().err

"""What a release wrote opens in every later one. Add a folder for each release, and never rewrite one."""

import json
import re
import shutil
import zipfile
from base64 import b64decode
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch as th
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, PPO, SAC

import policies
from entity_envs import EntityNormalize
from entity_marl.store.metrics import read_metrics
from tests.released.playing import WORLDS, assert_alike, behaviour_of, behaviour_of_run, observations_of, worlds_of
from train.cli import main

EXPECTED = {path.parent: json.loads(path.read_text()) for path in Path(__file__).parent.glob("*/expected.json")}


def every(part, ending=""):
    cases = [
        pytest.param(release, name, expected, id=f"{release.name}-{name}")
        for release, parts in EXPECTED.items()
        for name, expected in parts.get(part, {}).items()
        if name.endswith(ending)
    ]
    assert cases
    return pytest.mark.parametrize(("release", "name", "expected"), cases)


@every("models")
@pytest.mark.sampled(6)
def test_a_model_acts_as_it_did_and_goes_on_training(release, name, expected):
    load = SAC.load if name == "sac" else policies.load
    model = load(release / "models" / f"{name}.zip", env=worlds_of(expected["worlds"]), device="cpu")
    assert type(model).__name__ == expected["learner"]
    assert_alike(behaviour_of(model, release, expected["worlds"]), expected)
    assert (model.policy if name != "sac" else model.actor).optimizer.state, "the optimiser goes on too"
    before, steps = deepcopy(model.policy.state_dict()), model.num_timesteps
    assert model.learn(72, reset_num_timesteps=False).num_timesteps >= steps + 72 >= 144
    assert any(not th.equal(weight, before[key]) for key, weight in model.policy.state_dict().items())


@every("models")
@pytest.mark.sampled(3)
def test_a_model_acts_as_it_did_through_its_own_class_and_after_another_save(release, name, expected, tmp_path):
    stock = {"PPO": PPO, "A2C": A2C, "SAC": SAC, "MaskablePPO": MaskablePPO}
    learner = stock.get(expected["learner"]) or getattr(policies, expected["learner"])
    learner.load(release / "models" / f"{name}.zip", device="cpu").save(tmp_path / "again.zip")
    model = learner.load(tmp_path / "again.zip", device="cpu")
    assert_alike(behaviour_of(model, release, expected["worlds"]), expected)


@every("normalized")
def test_a_model_that_trained_under_a_normalizer_acts_and_scores_as_it_did(release, name, expected):
    worlds = EntityNormalize.load(release / "models" / f"{name}.pkl", worlds_of("spread"))
    model = policies.load(release / "models" / f"{name}.zip", env=worlds, device="cpu")
    assert_alike(behaviour_of(model, release, "spread", worlds.normalize_obs), expected)
    alone = policies.load(release / "models" / f"{name}.zip", device="cpu")
    assert policies.evaluate(alone, worlds_of("spread"), episodes=4).mean_return == pytest.approx(expected["score"])


@pytest.mark.parametrize("release", EXPECTED, ids=lambda path: path.name)
@pytest.mark.parametrize("name", ["ppo", "qmix"])
def test_a_policy_saved_alone_acts_as_it_did(release, name):
    policy_class = type(policies.load(release / "models" / f"{name}.zip").policy)
    policy = policy_class.load(release / "models" / f"{name}-policy.pth", device="cpu")
    assert_alike(behaviour_of(policy, release, "skirmish"), EXPECTED[release]["models"][name])


@pytest.mark.parametrize("release", EXPECTED, ids=lambda path: path.name)
def test_a_normalizer_scales_as_it_did_and_goes_on_counting(release):
    worlds, expected = (
        EntityNormalize.load(release / "models" / "normalizer.pkl", worlds_of("spread")),
        EXPECTED[release],
    )
    obs = worlds.normalize_obs(observations_of(release, "spread")[0])
    np.testing.assert_allclose(obs["landmarks"], expected["normalizer"]["landmarks"], atol=1e-6)
    assert worlds.normalize_reward(np.ones(1)).item() == pytest.approx(expected["normalizer"]["reward"])
    count = worlds.statistics()["own.count"]
    worlds.reset()
    assert worlds.statistics()["own.count"] == pytest.approx(count + 6)


def named_again(expected):
    """A run on a user's factory opens only if that is named."""
    return ["--env", WORLDS["duel"]["env"]] if expected.get("worlds") == "duel" else []


def first_team_of(run):
    return min(run.glob("team-*"), default=run)


@every("runs")
def test_a_runs_team_acts_as_it_did(release, name, expected):
    assert_alike(behaviour_of_run(release / "runs" / name, release, expected.get("worlds", "spread")), expected)


@every("runs", "finished")
@pytest.mark.sampled(2)
def test_a_finished_run_scores_as_it_did(release, name, expected, capsys):
    run = release / "runs" / name
    assert main(["eval", str(run), "--episodes", "4", "--json", *named_again(expected)]) == 0
    recorded = json.loads((first_team_of(run) / "evaluation.json").read_text())["mean_return"]
    assert json.loads(capsys.readouterr().out)["mean_return"] == pytest.approx(recorded, abs=1e-4)


@every("runs", "finished")
@pytest.mark.sampled(11)
def test_a_finished_run_seeds_a_new_one(release, name, expected, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(release / "runs")  # Where its opponent is.
    new = ["--config", f"{name}/config.toml", "--init-from", name, "--steps", "60", "--out", str(tmp_path)]
    assert main(["train", *named_again(expected)[1:], *new]) == 0
    assert "Not carried over: nothing." in capsys.readouterr().out


@every("runs", "stopped")
@pytest.mark.sampled(14)
def test_a_stopped_run_goes_on_in_mid_episode(release, name, expected, tmp_path):
    run = shutil.copytree(release / "runs" / name, tmp_path / name)
    finished = release / "runs" / name.replace("stopped", "finished")
    before = read_metrics(first_team_of(run) / "metrics.csv")
    assert main(["resume", str(run), *named_again(expected)]) == 0
    after, unbroken = (read_metrics(first_team_of(path) / "metrics.csv") for path in (run, finished))
    assert after[: len(before)] == before
    assert [row["steps"] for row in after][: len(unbroken)] == [row["steps"] for row in unbroken]
    if expected.get("worlds") == "prey":  # Each team had worlds of its own, and this one waits for the other.
        return
    assert len(after) == len(unbroken)
    assert after[-1]["train/n_updates"] == unbroken[-1]["train/n_updates"]
    assert after[-1]["train/learning_rate"] == pytest.approx(unbroken[-1]["train/learning_rate"])
    if expected.get("worlds") == "duel":  # A user's game can't be put back in mid-episode.
        return
    assert [row["episodes"] for row in after] == [row["episodes"] for row in unbroken]
    if release.name != "714f8bf":  # Its learners drew their random numbers in another way.
        returns, then = ([row["mean_return"] for row in rows if "mean_return" in row] for rows in (after, unbroken))
        assert returns == pytest.approx(then, rel=0.01)


def test_no_released_file_holds_a_path_of_the_machine_that_wrote_it():
    for path in (path for release in EXPECTED for path in release.rglob("*") if path.is_file()):
        contents = [path.read_bytes()]
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                contents = list(map(archive.read, archive.namelist()))
        contents += [b64decode(pickled) for pickled in re.findall(rb'":serialized:": "(.*?)"', contents[0])]
        assert not any(mark in content for content in contents for mark in (b"site-packages", b".py\x94")), path

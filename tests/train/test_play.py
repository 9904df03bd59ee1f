"""Greedy or sampled: a run plays the way that did better in its own tests, everywhere, and says which."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch as th
from PIL import ImageDraw

import entity_marl
from entity_envs import EntityError, EntitySpec, wrap
from entity_marl import Run
from entity_marl.store.checkpoints import Checkpoints, read_checkpoint, write_checkpoint
from entity_marl.store.folder import RunFolder
from entity_marl.trained import Trained
from tests.envs.contests import duel
from train.cli import main

UNTRAINED = {"algo": "ippo", "net": "mlp", "steps": 40, "worlds": 4, "gif": False, "eval_episodes": 32}
UNTRAINED |= {"algo_arg": {"n_steps": 5, "learning_rate": 1e-9}}


class Coin(gym.Env):
    """The agent sees nothing, and is paid for each of ten actions that differs from its last, or that repeats it.

    So a greedy agent gets 0 or 10, and one that tosses a fair coin gets 5.
    """

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, change, repeat, render_mode):
        self.change, self.repeat, self.render_mode = change, repeat, render_mode

    def reset(self, *, seed=None, options=None):
        self.actions = []
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.actions.append(action)
        reward = 0
        if len(self.actions) > 1:
            reward = self.repeat if action == self.actions[-2] else self.change
        return np.ones(1, np.float32), float(reward), len(self.actions) == 11, False, {}

    def render(self):
        return np.zeros((4, 4, 3), np.uint8)


def coin(change=0, repeat=0, render_mode=None):
    return wrap(Coin(change, repeat, render_mode), EntitySpec(["one"]), lambda raw: {"own": raw})


@pytest.fixture(scope="module")
def restless(tmp_path_factory):
    return entity_marl.train(coin, env_arg={"change": 1}, eval_every=20, out=tmp_path_factory.mktemp("r"), **UNTRAINED)


@pytest.mark.parametrize("tests", [{"eval_every": 20}, {"eval_every": 0}, {"eval_episodes": 0}])
@pytest.mark.parametrize(
    ("pay", "play", "greedy", "sampled"),
    [
        ({"change": 1}, "sampled", 0, 5),
        ({"repeat": 1}, "greedy", 10, 5),
        ({"change": 1, "repeat": 1}, "greedy", 10, 10),
    ],
)
@pytest.mark.sampled(2)
def test_the_headline_is_of_the_better_way_and_a_tie_is_greedy(pay, play, greedy, sampled, tests, tmp_path):
    run = entity_marl.train(coin, env_arg=pay, out=tmp_path, **UNTRAINED | tests)
    score = run.evaluate(32)
    assert (score.play, score.greedy_return) == (play, greedy)
    assert score.sampled_return == pytest.approx(sampled, abs=1)
    assert score.mean_return == max(score.greedy_return, score.sampled_return)
    assert f"of {play} actions" in str(score)
    if run.config.eval_episodes:
        assert json.loads(score.to_json()).items() < run.score.items()
        assert run.model().play == play


def test_the_way_is_chosen_on_other_episodes_than_those_of_the_score(tmp_path, monkeypatch):
    seeds, score_on = [], Trained.score_on
    monkeypatch.setattr(Trained, "score_on", lambda *given: seeds.append(given[-1]) or score_on(*given))
    entity_marl.train(coin, eval_every=0, out=tmp_path, **UNTRAINED)
    assert len(seeds) == len(set(seeds)) == 2


def test_the_curves_columns_keep_their_meaning(restless):
    assert restless.metrics[-1]["eval/mean_return"] == 0
    assert restless.metrics[-1]["eval/sampled_return"] == pytest.approx(5, abs=1)


def test_the_best_weights_are_judged_by_their_better_way_and_have_a_way_of_their_own(tmp_path):
    def stiffen(locals, globals):
        """From step 28 on, the policy all but always takes its best action."""
        if locals["self"].num_timesteps == 28:
            locals["self"].policy.actor.scale_output(1e6)
        return True

    run = entity_marl.train(coin, env_arg={"change": 1}, eval_every=20, callback=stiffen, out=tmp_path, **UNTRAINED)
    best, latest = run.evaluate(32, checkpoint="best"), run.evaluate(32)
    assert (best.checkpoint_steps, best.play, latest.play, latest.mean_return) == (20, "sampled", "greedy", 0)
    assert best.mean_return == pytest.approx(5, abs=1)


@pytest.mark.parametrize(
    ("flag", "play"), [("", "sampled"), ("--stochastic", "sampled"), ("--no-stochastic", "greedy")]
)
def test_a_score_and_its_video_take_the_recorded_way_or_a_forced_one(
    flag, play, restless, tmp_path, monkeypatch, capsys
):
    captions, write = [], ImageDraw.ImageDraw.text
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda *a, **k: captions.append(a[2]) or write(*a, **k))
    line = f"eval {flag} {restless.path} --env {__name__}:coin --episodes 8 --json --video {tmp_path}/a.gif"
    assert main(line.split()) == 0
    score = json.loads(capsys.readouterr().out)
    assert (score["play"], score["mean_return"]) == (play, score[f"{play}_return"])
    assert f"Step 0, {play}" in captions
    assert ("Final return 0.00" in captions) == (play == "greedy")


def test_an_export_samples_if_the_run_does(restless, tmp_path):
    session = onnxruntime.InferenceSession(restless.export(tmp_path / "actor.onnx"))
    assert session.get_modelmeta().custom_metadata_map["play"] == "sampled"
    [actions] = session.run(
        ["sampled_action"], {"own": np.ones((4000, 1), "f"), "action_mask": np.ones((4000, 2), "b")}
    )
    assert actions.mean() == pytest.approx(0.5, abs=0.06)
    assert [path.name for path in tmp_path.iterdir()] == ["actor.onnx"]


@pytest.mark.parametrize(("play", "varies"), [("greedy", False), ("sampled", True), (None, True)])
def test_an_opponent_plays_its_recorded_way_and_samples_if_it_has_none(play, varies, tmp_path):
    run = entity_marl.train(duel, teams=["red", "blue"], out=tmp_path, **UNTRAINED | {"eval_episodes": 0})
    [path] = Checkpoints(tmp_path / "team-red" / "checkpoints").paths()
    write_checkpoint(path, read_checkpoint(path) | {"play": play})
    assert (run.evaluate(16, team="blue", stochastic=False).standard_error > 0) == varies


def test_an_old_run_stays_greedy_even_if_sampling_is_better_and_it_is_extended(tmp_path):
    run = Run(shutil.copytree(Path(__file__).with_name("released") / "format-2" / "finished", tmp_path / "run"))
    recorded = RunFolder.open(run.path).evaluation()
    assert recorded["sampled_return"] > recorded["greedy_return"] == recorded["mean_return"]
    assert recorded["play"] == run.evaluate(4).play == run.model().play == "greedy"
    assert Checkpoints(run.resume(80).path / "checkpoints").latest()["play"] is None


@pytest.mark.parametrize("which", ["latest", "best"])
def test_weights_name_their_format_and_a_newer_one_is_refused(which, restless, tmp_path):
    copy = shutil.copytree(restless.path, tmp_path / "run")
    path = copy / "best.pt" if which == "best" else Checkpoints(copy / "checkpoints").paths()[-1]
    assert th.load(path)["format"] == 3
    th.save({"format": 4}, path)
    with pytest.raises(EntityError, match="has run format 4"):
        Run(copy, env=coin).model(checkpoint=which)

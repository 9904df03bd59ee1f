"""Runs from Python: training, opening, evaluation on the way, extending, and a user's own code."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter

import entity_marl
import policies
from entity_envs import EntityError, EntityNormalize, make_vec
from entity_marl import Run
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.resolving import resolve
from entity_marl.store.checkpoints import Checkpoints
from entity_marl.store.folder import RunFolder
from entity_marl.trained import EVALUATION_SEED
from entity_marl.training.evaluator import Evaluator
from tests.train import mine
from tests.train.runs import assert_same_run, assert_same_weights
from train.cli import main

pytestmark = pytest.mark.filterwarnings("error::UserWarning:entity_marl")

SPREAD = "particles/simple_spread"
QUICK = {"steps": 120, "worlds": 2, "eval_episodes": 3, "gif": False, "anneal": False, "net_arg": {"hidden_size": 8}}
ON_POLICY = {"n_steps": 10, "n_epochs": 1}
REPLAY = {"buffer_size": 8, "steps_per_episode": 7, "batch_size": 2, "train_freq": 3}
ARGUMENTS = {
    "ppo": ON_POLICY | {"batch_size": 20},
    "mappo": ON_POLICY,
    "qmix": REPLAY,
    "maddpg": REPLAY | {"learning_starts": 2},
    "dqn": {"buffer_size": 120, "batch_size": 8, "learning_starts": 10},
}


def train(out, algo="mappo", env=SPREAD, **settings):
    game = {"env_arg": {"max_cycles": 7}} if env == SPREAD else {}
    return entity_marl.train(env, algo=algo, out=out, **QUICK | game | {"algo_arg": ARGUMENTS.get(algo)} | settings)


class At(BaseCallback):
    """Returns what `action` does at this step of a world."""

    def __init__(self, steps, action):
        super().__init__()
        self.steps, self.action = steps, action

    def _on_step(self):
        return self.action() if self.num_timesteps == 3 * self.steps else True


def interrupt():
    raise KeyboardInterrupt


def curve(run):
    return {row["steps"]: row["eval/mean_return"] for row in run.metrics if "eval/mean_return" in row}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"), eval_every=25, algo_arg=ON_POLICY | {"learning_rate": 0.03})


SCRIPT = """
import sys
import entity_envs, entity_marl

def game(N=2, render_mode=None):
    return entity_envs.make("mpe/simple_spread", N=N, max_cycles=5, render_mode=render_mode)

if __name__ == "__main__":
    assert "torch" not in sys.modules
    entity_marl.train(game, algo="mappo", steps=1e2, worlds=2, workers=1, eval_every=50, eval_episodes=2, out="a")
    run = entity_marl.Run("a", env=game)
    assert (run.path / "team.gif").exists()
    assert (run.config.env, run.config.steps) == ("train:game", 100)
    assert run.evaluate(2, env_arg={"N": 6}).mean_return < run.evaluate(2).mean_return
    larger = entity_envs.make_vec(game, 2, env_kwargs={"N": 4})
    assert entity_marl.Run("a").model(env=larger).predict(larger.reset())[0].shape == (8,)
    assert not {"tyro", "train"} & sys.modules.keys()
"""


@pytest.mark.slow
def test_a_script_named_train_py_trains_reopens_resizes_and_scores_in_silence(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    environment = os.environ | {"PYTHONPATH": str(Path(entity_marl.__file__).parents[1])}
    result = subprocess.run([sys.executable, "train.py"], cwd=tmp_path, capture_output=True, text=True, env=environment)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_a_thread_trains_with_any_kind_of_number_and_path_and_the_thread_count_stays(run, tmp_path):
    def job():
        before = th.get_num_threads()
        new = train(str(tmp_path), steps="0.04k", seed=np.int64(1), threads=before + 1, init_from=run.path)
        new.resume(6e1).evaluate(1)
        return new.config.steps, th.get_num_threads() - before

    with ThreadPoolExecutor() as pool:
        assert pool.submit(job).result() == (60, 0)


def test_a_score_is_the_same_on_every_call_and_is_the_recorded_one(run):
    score = run.evaluate(3)
    th.rand(1)
    assert score == Run(str(run.path)).evaluate(episodes=3) != run.evaluate(3, seed=1)
    assert json.loads(score.to_json()).items() < run.score.items()
    assert run.evaluate(3, stochastic=True).mean_return == score.sampled_return != score.greedy_return


@pytest.mark.parametrize("algo", ARGUMENTS)
@pytest.mark.sampled(2)
def test_a_model_takes_raw_observations_at_any_size(algo, tmp_path):
    class Plays(BaseCallback):
        def _on_step(self):
            return True

        def _on_training_end(self):
            worlds = make_vec(SPREAD, 2, EVALUATION_SEED, {"max_cycles": 7})
            self.score = policies.evaluate(self.model, worlds, 3).mean_return

    run = train(tmp_path, algo, normalize_obs=True, callback=(plays := Plays()))
    score = run.evaluate(3)
    assert score.greedy_return == pytest.approx(plays.score)
    assert (score.sampled_return is None) == (algo in ("qmix", "maddpg", "dqn"))
    larger = make_vec(SPREAD, 2, EVALUATION_SEED, {"max_cycles": 7, "N": 5})
    expected = run.evaluate(3, env_arg={"N": 5}).greedy_return
    assert policies.evaluate(run.model(larger), larger, 3, deterministic=True).mean_return == expected
    with pytest.raises(EntityError, match="without EntityNormalize"):
        run.model(EntityNormalize(larger))


@pytest.mark.parametrize(("algo", "env"), [("ppo", SPREAD), ("qmix", SPREAD), ("mappo", mine.dice), ("dqn", mine.dice)])
@pytest.mark.sampled(2)
def test_evaluation_leaves_training_as_it_was(algo, env, tmp_path):
    quiet, watched = (
        train(tmp_path / str(every), algo, env, eval_every=every, normalize_obs=True) for every in (0, 50)
    )
    assert_same_weights(quiet.path, watched.path)
    assert list(curve(watched)) == [50, 100, 120] and not curve(quiet)
    with pytest.raises(EntityError, match="--eval-every"):
        quiet.model(checkpoint="best")


def test_evaluation_is_on_for_every_game_and_never_joins_an_old_run():
    envs = (SPREAD, "smac/3m", "tests.train.mine:dice")
    assert [resolve(TrainConfig(env, steps=10**6)).eval_every for env in envs] == [50_000] * 3
    assert not resolve(TrainConfig(SPREAD, eval_episodes=0)).eval_every
    assert not resolve(
        Run(Path(__file__).with_name("released") / "format-1" / "stopped").config, recorded=True
    ).eval_every


def test_seconds_leave_evaluation_out(tmp_path, monkeypatch):
    clock, evaluate, days = time.perf_counter, Evaluator.evaluate, []
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 86_400 * len(days))
    monkeypatch.setattr(Evaluator, "evaluate", lambda *arguments: days.append(1) or evaluate(*arguments))
    assert train(tmp_path, eval_every=50).metrics[-1]["seconds"] < 86_400 < 86_400 * len(days)


def test_the_best_checkpoint_is_the_one_that_scored_highest(tmp_path, capsys):
    for seed in range(10):  # The first run whose best isn't its last.
        run = train(tmp_path / str(seed), eval_every=40, seed=seed)
        tests = [row for row in reversed(run.metrics) if "eval/mean_return" in row]
        row = max(tests, key=lambda row: max(row["eval/mean_return"], row["eval/sampled_return"]))
        if (best := row["steps"]) < 120:
            break
    assert best < 120
    assert main(["eval", str(run.path), "--checkpoint", "best", "--episodes", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["checkpoint_steps"] == best
    worlds = make_vec(SPREAD, 2, 2**96 + seed, {"max_cycles": 7})
    assert policies.evaluate(run.model(checkpoint="best"), worlds, 3, True).mean_return == row["eval/mean_return"]
    with pytest.raises(EntityError, match="'latest' or 'best'"):
        run.model(checkpoint="bset")


def test_callbacks_see_each_row_and_evaluation_once(tmp_path):
    class Watcher(BaseCallback, KVWriter):
        def _on_training_start(self):
            self.dumps, self.seen = [], {}
            self.config = Run(self.logger.dir).config
            self.logger.output_formats.append(self)

        def write(self, values, excluded, step=0):
            self.dumps.append((step, dict(values)))

        def _on_step(self):
            if steps := self.logger.name_to_value.get("eval/steps"):
                self.seen[steps] = self.logger.name_to_value["eval/mean_return"]
            return True

        _on_training_end = _on_step

    handler = signal.getsignal(signal.SIGINT)
    same_handler = At(50, lambda: signal.getsignal(signal.SIGINT) is handler)
    run = train(tmp_path, eval_every=50, callback=[watcher := Watcher(), mine.Counter, same_handler])
    assert watcher.seen == curve(run) and watcher.config == run.config and run.config.steps == 120
    for name in ("mean_return", "eval/sampled_return", "episodes"):
        dumped = [(step, values[name]) for step, values in watcher.dumps if name in values]
        assert dumped == [(row["steps"], row[name]) for row in run.metrics if name in row] != []
    assert {"mine/timesteps", "train/n_updates"} <= run.metrics[-1].keys() & watcher.dumps[-2][1].keys()


@pytest.mark.parametrize("algo", ["ppo", "mappo", "qmix"])
def test_a_callback_that_returns_false_ends_the_run_with_the_steps_that_it_had(algo, tmp_path):
    run = train(tmp_path, algo, callback=At(46, lambda: False))
    score = json.loads((tmp_path / "evaluation.json").read_text())
    assert (
        run.finished
        and run.config.steps == run.metrics[-1]["steps"] == score["checkpoint_steps"] == max(curve(run)) == 46
    )
    assert run.resume(80).metrics[-1]["steps"] >= 80


def test_an_interrupt_raises_and_leaves_a_run_that_resumes(run, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, eval_every=25, algo_arg=run.config.algo_arg, callback=At(78, interrupt))
    assert not Run(tmp_path).evaluate(1, checkpoint="best").finished
    assert_same_run(Run(tmp_path).resume().path, run.path)


@pytest.mark.parametrize("algo", ["ppo", "mappo", "qmix", "maddpg"])
@pytest.mark.sampled(3)
def test_an_extended_run_equals_an_unbroken_one_even_if_it_is_interrupted(algo, tmp_path):
    unbroken = train(tmp_path / "unbroken", algo, eval_every=0)
    extended = train(tmp_path / "extended", algo, steps=55, eval_every=0)
    before = extended.metrics
    with pytest.raises(KeyboardInterrupt):
        extended.resume(120, callback=At(64, interrupt))
    assert not extended.finished and RunFolder.open(extended.path).evaluation() is None
    assert main(["resume", str(extended.path)]) == 0
    assert_same_weights(extended.path, unbroken.path)
    assert extended.config == unbroken.config and extended.metrics[: len(before)] == before
    assert (extended.path / "evaluation.json").read_text() == (unbroken.path / "evaluation.json").read_text()
    with pytest.raises(EntityError, match="already set to 120"):
        extended.resume(60)


@pytest.mark.parametrize(("keep", "kept"), [(None, True), (False, False)])
def test_the_replay_is_dropped_only_on_request(keep, kept, tmp_path, capsys):
    train(tmp_path, "qmix", keep_replay=keep)
    assert (Checkpoints(tmp_path / "checkpoints").latest()["training"]["learner"]["replay"] is not None) == kept
    assert main(["resume", str(tmp_path), "--steps", "180"]) == 0
    assert ("replay was not kept" not in capsys.readouterr().err) == kept


@pytest.mark.parametrize("algo", ["ppo", "mappo", "qmix", "maddpg"])
def test_a_finished_run_of_format_1_is_extended_from_its_weights(algo, tmp_path, capsys):
    run = Run(shutil.copytree(Path(__file__).parents[1] / f"released/714f8bf/runs/{algo}-finished", tmp_path / "run"))
    before = run.metrics
    assert main(["resume", str(run.path), "--steps", "300"]) == 0
    assert "start afresh" in capsys.readouterr().err
    assert run.metrics[: len(before)] == before and 300 <= run.metrics[-1]["steps"] < 340
    assert RunFolder.open(run.path).record()["format"] == 3 and not curve(run)


def test_objects_that_no_name_can_import_work_and_are_asked_for_again(tmp_path):
    class Local(mine.BonusMAPPO):
        pass

    game = partial(lambda: mine.dice())
    run = train(tmp_path, Local, game, algo_arg=ON_POLICY | {"bonus": 2}, gif=True).resume(140)
    assert (type(model := run.model()), model.bonus, model.n_steps) == (Local, 2, 10)
    for named, asked in [({}, "--env"), ({"env": game}, "--algo")]:
        with pytest.raises(EntityError, match=asked):
            Run(tmp_path, **named).evaluate()
    assert Run(tmp_path, env=game, algo=Local).evaluate(2) == run.evaluate(2)


def test_opening_a_run_or_starting_from_it_imports_nothing_that_it_names(run, tmp_path, capsys):
    copy = shutil.copytree(run.path, tmp_path / "run")
    config = copy / "config.toml"
    config.write_text(config.read_text().replace("callback = []", 'callback = ["absent:make"]'))
    assert main(["resume", str(copy), "--steps", "140"]) == 1
    assert "--callback absent:make" in capsys.readouterr().err
    assert main(["resume", str(copy), "--steps", "140", "--callback", "none"]) == 0
    config.write_text(config.read_text().replace('"mappo"', '"absent:Learner"'))
    for command in ("eval", "export", "resume"):
        assert main([command, str(copy)]) == 1
        assert "--algo absent:Learner" in capsys.readouterr().err
    assert train(tmp_path / "new", init_from=copy, steps=20).finished


def test_a_subclass_takes_a_runs_defaults_but_keeps_its_own_defaults():
    ours, slow = (resolve(TrainConfig(SPREAD, algo)).algo_arg for algo in ("ppo", "tests.train.mine:SlowPPO"))
    assert slow == ours | {"learning_rate": 1e-5}
    for algo, message in [("tests.train.mine:Counter", "must extend"), ("tests.train.mine:SlowPPO", "2 for gamma")]:
        with pytest.raises(EntityError, match=message):
            resolve(TrainConfig(SPREAD, algo, algo_arg={"gamma": 2}))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Cautious", "learning_rate=0.1 --anneal true --normalize-reward true"),
        ("BonusMAPPO", "n_steps=10 bonus=1"),
        ("SlowPPO", "n_steps=10 batch_size=20"),
        ("PlainDQN", "buffer_size=99"),
    ],
)
@pytest.mark.slow
def test_a_users_learner_and_callbacks_train_resume_and_are_reported(name, arguments, tmp_path, capsys):
    code = ["--algo", f"tests.train.mine:{name}", "--callback", "tests.train.mine:Counter"]
    flags = f"--steps 60 --worlds 2 --eval-episodes 2 --no-gif --algo-arg {arguments}".split()
    assert main(["train", SPREAD, *flags, *code, "--out", str(tmp_path)]) == 0
    assert main(["resume", str(tmp_path), "--steps", "120", *code]) == 0
    assert Run(tmp_path).metrics[-1]["mine/timesteps"] == 3 * 118
    capsys.readouterr()
    assert main(["report", str(tmp_path)]) == 0
    assert name in capsys.readouterr().out


@pytest.mark.slow
def test_a_sweep_takes_a_users_code_and_finishes_a_run_that_was_being_extended(tmp_path):
    (file := tmp_path / "sweep.toml").write_text(
        f'env = "{SPREAD}"\nalgo = "tests.train.mine:BonusMAPPO"\ncallback = ["tests.train.mine:Counter"]\n'
        "steps = 40\nworlds = 2\neval_episodes = 2\ngif = false\nalgo_arg.n_steps = 10\n"
    )
    sweep = ["sweep", str(file), "--out", str(tmp_path / "runs")]
    assert main(sweep) == 0
    [path] = (tmp_path / "runs").glob("*/seed0")
    with pytest.raises(KeyboardInterrupt):
        Run(path, algo=mine.BonusMAPPO).resume(100, callback=At(70, interrupt))
    assert main(sweep) == 0
    assert Run(path).finished and Run(path).metrics[-1]["mine/timesteps"] == 3 * 98

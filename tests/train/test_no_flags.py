"""What a run with no flags chooses, and what it says of how it went."""

import json
import logging
import sys

import pytest

import entity_marl
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.resolving import resolve
from tests.policies.tasks import pick_weakest, salary
from tests.policies.test_defaults import compare
from train.bench import arena
from train.cli import main, parse

GAME = """
import gymnasium as gym
from entity_envs import EntitySpec, wrap
from {neighbour} import FEATURES

def make():
    return wrap(gym.make("CartPole-v1"), EntitySpec(FEATURES), lambda raw: {{"own": raw}})
"""


@pytest.fixture(autouse=True)
def messages_are_kept(caplog):
    caplog.set_level(logging.INFO)


def test_a_run_names_its_network_and_scores_random_play_on_the_same_game(tmp_path, caplog):
    run = entity_marl.train(pick_weakest, env_arg={"targets": 2}, steps=1500, eval_episodes=400, out=tmp_path)
    assert (run.config.algo, run.config.net) == ("mappo", "hpn")
    assert "The network is hpn, because the spec has sets of entities." in caplog.text
    assert run.score["mean_return"] == 1
    assert run.score["random_return"] == pytest.approx(1 / 3, abs=0.07)  # Waiting, or either of two targets.
    assert "With random actions: mean return 0.3" in caplog.text
    assert "not clearly better" not in caplog.text


@pytest.mark.parametrize(("steps", "cause"), [(200, "200 steps are very few"), (20_000, "never earned anything but 5")])
def test_a_run_that_is_no_better_than_random_play_says_so_and_why(steps, cause, tmp_path, caplog):
    quick = {"algo_arg": {"n_epochs": 1, "n_minibatches": 1}, "worlds": 16}
    entity_marl.train(salary, env_arg={"length": 5}, steps=steps, out=tmp_path, **quick)
    assert "This is not clearly better than random play." in caplog.text
    assert cause in caplog.text


@pytest.mark.parametrize("length", [2, 5, 50])
@pytest.mark.sampled(3)
def test_a_users_game_gets_a_curve_within_a_tenth_of_its_steps(length, tmp_path):
    """An evaluation plays 16 episodes in two ways. The last one, of the final weights, is always made."""
    run = entity_marl.train(salary, env_arg={"length": length}, steps=4096, eval_episodes=16, gif=False, out=tmp_path)
    *during, last = (row["steps"] for row in run.metrics if "eval/mean_return" in row)
    affordable = 4096 / 10 // (2 * 16 * length)
    assert last == 4096 and affordable - 1 <= len(during) <= affordable


def test_options_are_read_as_their_types_before_the_network_is_chosen():
    config = resolve(parse("train", ["mpe/simple", "--net-arg", "recurrent=no", "hidden_size=1e2"]))
    assert (config.net, config.net_arg) == ("auto", {"recurrent": False, "hidden_size": 100})


def test_no_default_depends_on_the_name_of_a_game():
    def settings(env, algo):
        return resolve(TrainConfig(env, algo)).to_dict() | {"env": None, "env_arg": None}

    for algo in ("mappo", "ppo", "qmix", "pqn", "maddpg"):
        for env in ("mpe/simple_spread", "particles/navigation", "exchangeable/convoy"):
            assert settings(env, algo) == settings("tests.train.mine:dice", algo)


@pytest.mark.parametrize("file", ["my_own_game.py", "train.py", "my game v1.2.py"])
def test_a_game_is_named_by_its_file(file, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.chdir(tmp_path)
    neighbour = f"features_{len(file)}"
    (tmp_path / "games").mkdir()
    (tmp_path / "games" / file).write_text(GAME.format(neighbour=neighbour))
    (tmp_path / "games" / f"{neighbour}.py").write_text("FEATURES = ['x', 'speed', 'angle', 'spin']")
    game = f"games/{file}:make"
    assert main(["train", game, "--steps", "128", "--eval-episodes", "2", "--out", "run"]) == 0
    assert main(["eval", "run", "--env", game, "--episodes", "2"]) == 0

    # A run's folder may be anyone's, so the file that it names is run only if it is named again.
    capsys.readouterr()
    assert main(["eval", "run", "--episodes", "2"]) == 1
    assert "--env" in capsys.readouterr().err


def test_a_file_that_is_not_there_is_named(capsys):
    assert main(["train", "games/lost.py:make"]) == 1
    assert "There is no file games/lost.py." in capsys.readouterr().err


def test_the_arena_sets_a_run_beside_a_script_and_random_play(tmp_path, monkeypatch, capsys):
    def script(obs):
        return obs["own"].argmax(1)

    games = {"compare": arena.Game(compare, 1500, script), "lost": arena.Game(compare, 1, script, needs="absent")}
    monkeypatch.setattr(arena, "GAMES", games)
    assert main(["bench", "arena", "--seeds", "2", "--out", str(tmp_path), "--json"]) == 0
    played, skipped = json.loads(capsys.readouterr().out)["arena"]
    assert (played["network"], played["script"]) == ("mlp", 1)
    assert played["random"] == pytest.approx(0.5, abs=0.06)
    assert 0.9 < played["worst seed"] <= played["score"] <= played["best seed"]
    assert skipped == {"game": "lost", "network": "not run: pip install absent"}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "seeds"), [("spread-3", 1), ("cartpole", 1), ("noughts", 3)])
def test_the_defaults_come_near_the_script_in_the_arena(name, seeds, tmp_path):
    """Another processor rounds differently, which is like another seed. At tic-tac-toe the seeds lie far apart."""
    [row] = arena.play_arena([name], seeds, tmp_path)
    assert (row["score"] - row["random"]) / (row["script"] - row["random"]) > 0.7


def test_a_run_from_earlier_weights_keeps_their_network_and_critic(tmp_path, caplog):
    quick = {"steps": 64, "worlds": 2, "eval_episodes": 0, "gif": False}
    game, critic = "particles/simple_spread", {"critic_network": "attention"}
    first = entity_marl.train(game, net="hpn", policy_arg=critic, out=tmp_path / "first", **quick)
    entity_marl.train(game, init_from=first.path, out=tmp_path / "second", **quick)
    assert "Not carried over: nothing." in caplog.text

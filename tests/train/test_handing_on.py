"""A run, its player's folder and a model's zip stand for each other."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch as th

import entity_marl
from entity_envs import EntityError
from policies import Player
from tests.train.runs import assert_same_weights
from train.cli import main

SPREAD = "particles/simple_spread"
BRIEF = {"worlds": 4, "eval_episodes": 2, "eval_every": 0, "gif": False, "check": False}
FEW_STEPS = {"n_steps": 8, "n_minibatches": 2, "cloning_steps": 3}
every_kind = pytest.mark.parametrize("kind", ["run", "player", "model.zip"])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    run = entity_marl.train(SPREAD, steps=64, algo_arg=FEW_STEPS, frames=2, out=folder / "run", **BRIEF)
    assert main(["export", str(folder / "run"), "--format", "player", "--out", str(folder / "player")]) == 0
    run.model().save(folder / "model.zip")
    return folder


def test_all_score_the_same_at_another_size(saved, capsys):
    scores = []
    for kind in ("run", "player", "model.zip"):
        command = ["eval", str(saved / kind), "--env", SPREAD, "--env-arg", "N=5", "--episodes", "4"]
        assert main([*command, "--json"]) == 0
        scores.append(json.loads(capsys.readouterr().out)["mean_return"])
    assert scores[1:] == pytest.approx(scores[:2])


@every_kind
def test_a_new_run_starts_with_its_actor(kind, saved, tmp_path):
    still = FEW_STEPS | {"learning_rate": 1e-12}
    run = entity_marl.train(SPREAD, steps=32, init_from=saved / kind, frames=2, algo_arg=still, out=tmp_path, **BRIEF)
    th.testing.assert_close(
        run.player().policy.actor.state_dict(), Player.load(saved / "player").policy.actor.state_dict()
    )


@every_kind
def test_each_can_teach_and_be_recorded(kind, saved, tmp_path):
    run = entity_marl.train(SPREAD, steps=64, imitate=saved / kind, algo_arg=FEW_STEPS, out=tmp_path / "run", **BRIEF)
    assert run.metrics[-1]["train/imitation_loss"] > 0
    scores = [
        entity_marl.record(SPREAD, saved / each, tmp_path / name, 2) for each, name in ((kind, "a"), ("run", "b"))
    ]
    assert scores[0].mean_return == pytest.approx(scores[1].mean_return)


def test_a_player_is_the_same_opponent_as_its_run(tmp_path):
    settings = {"env": "particles/simple_tag", "steps": 32, "algo_arg": FEW_STEPS} | BRIEF
    prey = entity_marl.train(teams=["agent"], opponent="random", out=tmp_path / "prey", **settings)
    prey.export(tmp_path / "player", format="player")
    runs = [
        entity_marl.train(teams=["adversary"], opponent=tmp_path / name, out=tmp_path / f"against-{name}", **settings)
        for name in ("prey", "player")
    ]
    assert_same_weights(runs[0].path, runs[1].path)


def test_a_player_is_never_written_to(saved):
    before = sorted(path.name for path in (saved / "player").iterdir())
    with pytest.raises(EntityError, match="player"):
        entity_marl.Run(saved / "player").resume(steps=100)
    assert sorted(path.name for path in (saved / "player").iterdir()) == before


@pytest.mark.parametrize("network", ["os:theirs.py:net", "theirs.py:net", "hpn+os:theirs.py:net"])
def test_a_players_network_never_runs_a_file(network, saved, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(saved / "player", tmp_path / "player"))
    for name in ("os:theirs.py", "theirs.py"):
        Path(name).write_text("open('ran', 'w').close()")
    settings = json.dumps(json.loads(Path("player.json").read_text()) | {"network": network})
    Path("player.json").write_text(settings)
    Path("weights.safetensors").write_bytes(safetensors.torch.save({}, {"settings": settings}))
    with pytest.raises(EntityError, match="import it first"):
        Player.load(".")
    assert not Path("ran").exists()

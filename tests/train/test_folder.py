"""Run folders that are cut, foreign, or left by a run that never began."""

import json
import shutil
from pathlib import Path

import pytest
import torch as th

import entity_envs
from entity_envs import EntityError, EntitySpec
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.resolving import resolve
from entity_marl.store.checkpoints import Checkpoints, latest_checkpoints
from entity_marl.store.folder import RunFolder
from entity_marl.store.metrics import read_metrics
from train.cli import main

RELEASED = Path(__file__).parents[1] / "released" / "714f8bf" / "runs"
CONFIG = TrainConfig(env="mpe/simple")
TINY = ["--steps", "10", "--worlds", "1", "--algo", "a2c", "--eval-episodes", "0", "--no-gif", "--no-check"]


def game(installed=True):
    def launch(**_):
        raise OSError("The game isn't installed.")

    env = entity_envs.make("exchangeable/scavenger")
    if not installed:
        env.reset = launch
    return env


@pytest.fixture
def run(tmp_path):
    return RunFolder(shutil.copytree(RELEASED / "mappo-stopped", tmp_path / "run"))


@pytest.mark.parametrize("released", [True, False])
def test_a_config_that_is_cut_anywhere_is_refused(released, run, tmp_path):
    if not released:
        config = resolve(TrainConfig("mpe/simple", "qmix", policy_arg={"mixer_kwargs": {"a": 1, "b": 25}}))
        with RunFolder.create(tmp_path / "new", config, EntitySpec()) as run:
            assert run.config() == config
    whole = run.config_file.read_bytes()
    for length in range(len(whole)):
        run.config_file.write_bytes(whole[:length])
        with pytest.raises(EntityError, match=r"config\.toml"):
            run.config()


@pytest.mark.parametrize("damage", ["2,2\n", "2,2,2,2\n", '2,"2,2\n', "2,2,x\n", ",,2\n"])
def test_a_damaged_line_of_metrics_is_named_and_skipped(damage, tmp_path, caplog):
    (file := tmp_path / "metrics.csv").write_text(f'steps,seconds,"a,b"\n1,0.5,\n{damage}\n3,1,7\n4,2,8')
    assert read_metrics(file) == [{"steps": 1, "seconds": 0.5}, {"steps": 3, "seconds": 1, "a,b": 7}]
    assert "damaged at line 3" in caplog.text


def test_a_config_may_be_edited(run):
    run.config_file.write_text(run.config_file.read_text().replace("\nsteps = 240", '\n# longer\nsteps = "1k"'))
    assert run.config().steps == 1000


@pytest.mark.parametrize("command", ["eval", "resume", "export"])
@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.toml", "", "config.toml is damaged"),
        ("run.json", '{"format": 1, "fini', "run.json is damaged"),
        *(("run.json", text, "didn't write") for text in ("[]", "{}", '{"format": "v2"}', '{"format": 1}')),
        ("run.json", '{"format": 1, "finished": false, "versions": {}, "spec": {}}', "spec can't be read"),
    ],
)
def test_a_cut_or_foreign_file_gets_one_line(command, file, content, message, run, capsys):
    (run.path / file).write_text(content)
    assert main([command, str(run.path)]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_strangers_format_is_not_a_newer_one_of_ours(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 9, "status": "done"}')
    with pytest.raises(EntityError, match="not a run folder"):
        RunFolder.open(tmp_path)


@pytest.mark.parametrize("content", ['{"mean_ret', "[1]", '{"accuracy": 1}', '{"mean_return": 1, "win_rate": "a"}'])
def test_an_evaluation_without_a_score_is_named(content, run):
    run.evaluation_file.write_text(content)
    with pytest.raises(EntityError, match=r"evaluation\.json is damaged"):
        run.evaluation()


def test_stray_files_among_the_checkpoints_are_neither_used_nor_removed(run):
    checkpoints = Checkpoints(run.checkpoint_folder)
    ours = checkpoints.paths()
    strays = [run.checkpoint_folder / name for name in ("best.pt", "._000000000001.pt", "0 copy.pt", "a.partial")]
    for stray in strays:
        shutil.copy(ours[0], stray)
    th.save({"weight": th.ones(1)}, run.checkpoint_folder / "999999999999.pt")
    assert latest_checkpoints([checkpoints])[0]["metrics"]["steps"] == int(ours[-1].stem)
    checkpoints.set_aside_after(int(ours[-1].stem))
    checkpoints.keep_latest(1)
    assert checkpoints.paths() == ours[-1:]
    assert all(stray.exists() for stray in strays)


@pytest.mark.parametrize("out", [[], ["--out", "new/run"], ["--out", "mine"]])
def test_a_run_that_cannot_start_leaves_things_as_they_were(out, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("mine").mkdir()
    command = ["train", f"{__name__}:game", *TINY, *out]
    assert main([*command, "--env-arg", "installed=no"]) == 1
    assert "isn't installed" in capsys.readouterr().err
    assert list(Path().rglob("*")) == [Path("mine")]
    assert main(command) == 0


@pytest.mark.parametrize("trained", ["metrics.csv", "checkpoints/000000000010.pt", "checkpoints/000000000010.damaged"])
def test_a_run_that_has_trained_loses_nothing(trained, tmp_path):
    with pytest.raises(ZeroDivisionError), RunFolder.create(tmp_path, CONFIG, EntitySpec()) as run:
        run.checkpoint_folder.mkdir()
        (tmp_path / trained).write_text("steps\n10\n")
        raise ZeroDivisionError
    assert (tmp_path / trained).exists() and run.config() == CONFIG
    run.lock_file.touch()
    with pytest.raises(EntityError, match="never overwritten"):
        run.refuse_if_used()


def test_a_folder_without_training_is_free_once_its_process_has_gone(tmp_path):
    with RunFolder.create(tmp_path, CONFIG, EntitySpec()) as run:
        run.metrics_file.write_text("\n")
        with pytest.raises(EntityError, match="Another process"), RunFolder.create(tmp_path, CONFIG, EntitySpec()):
            pass
        assert json.loads(run.record_file.read_text())["format"] == 3
    run.lock_file.touch()
    with RunFolder.create(tmp_path, TrainConfig(env="mpe/simple_tag"), EntitySpec()):
        assert run.config().env == "mpe/simple_tag"

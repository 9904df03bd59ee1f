"""A run that is stopped, killed or fails loses nothing."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch as th

from entity_marl.store.checkpoints import Checkpoints
from entity_marl.store.folder import RunFolder
from entity_marl.store.metrics import read_metrics
from entity_marl.training.recorder import Recorder
from tests.train.runs import assert_same_run
from train.cli import main

QUICK = "--steps 240 --worlds 2 --workers 0 --eval-episodes 2 --eval-every 50 --no-gif"
ON_POLICY = "--algo-arg n_steps=10 n_epochs=1"
REPLAY = "--algo-arg buffer_size=8 steps_per_episode=7 batch_size=2 train_freq=3"
SPREAD = "particles/simple_spread --env-arg max_cycles=7"
MAPPO = f"{SPREAD} --algo mappo {ON_POLICY} --net-arg recurrent=true"
FAULTY = "tests.train.faults:faulty"


def start(flags, out):
    return main(["train", *f"{QUICK} {flags}".split(), "--out", str(out)])


def at_step(patch, steps, action):
    on_step = Recorder._on_step

    def act_then_step(recorder):
        if recorder.steps == steps:
            action()
        return on_step(recorder)

    patch.setattr(Recorder, "_on_step", act_then_step)


def stopped(flags, out, signal_number=signal.SIGTERM):
    with pytest.MonkeyPatch.context() as patch:
        at_step(patch, 110, lambda: signal.raise_signal(signal_number))
        assert start(flags, out) == 128 + signal_number
    return out


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    path = tmp_path_factory.mktemp("unbroken")
    assert start(MAPPO, path) == 0
    return path


@pytest.fixture(scope="module")
def _halfway(tmp_path_factory):
    return stopped(MAPPO, tmp_path_factory.mktemp("halfway"), signal.SIGINT)


@pytest.fixture
def halfway(_halfway, tmp_path):
    return shutil.copytree(_halfway, tmp_path / "é run")


@pytest.mark.parametrize(
    "flags",
    [
        f"mpe/simple_tag --env-arg max_cycles=7 others=random {ON_POLICY} batch_size=20",
        "mpe/simple --env-arg max_cycles=7 continuous_actions=true --algo a2c",
        f"mpe/simple_spread --env-arg max_cycles=7 --workers 1 --algo ippo {ON_POLICY}",
        f"{SPREAD} --algo dqn --algo-arg buffer_size=120 batch_size=8 target_update_interval=100 train_freq=4",
        f"{SPREAD} --algo qmix --net dpn {REPLAY} half_precision=true target_update_interval=9 permuted_copies=1",
        f"{SPREAD} --algo cds {REPLAY}",
        f"{SPREAD} --algo casec {REPLAY}",
        f"{SPREAD} --algo maddpg {REPLAY} learning_starts=2",
        f"exchangeable/convoy {ON_POLICY} batch_size=20",
    ],
)
@pytest.mark.sampled(9)
def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit(flags, tmp_path):
    assert start(flags, tmp_path / "unbroken") == 0
    assert main(["resume", str(stopped(flags, tmp_path / "broken"))]) == 0
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")


@pytest.mark.slow
def test_rows_written_after_the_last_checkpoint_are_not_repeated(halfway, unbroken):
    Checkpoints(halfway / "checkpoints").paths()[-1].rename(halfway / "checkpoints" / "000000000120.pt.partial")
    assert main(["resume", str(halfway)]) == 0
    assert_same_run(halfway, unbroken)
    assert len(list((halfway / "checkpoints").iterdir())) == 1


def test_a_run_killed_before_its_first_checkpoint_starts_again(halfway, unbroken):
    shutil.rmtree(halfway / "checkpoints")
    best = (halfway / "best.pt").read_bytes()
    assert main(["resume", str(halfway)]) == 0
    assert (halfway / "best-before-restart.pt").read_bytes() == best
    assert_same_run(halfway, unbroken)


def flip_a_bit(content):
    return content[: len(content) // 2] + bytes([content[len(content) // 2] ^ 1]) + content[len(content) // 2 + 1 :]


@pytest.mark.parametrize("damage", [flip_a_bit, lambda content: content[:-100], lambda content: b""])
@pytest.mark.slow
def test_a_damaged_checkpoint_is_named_and_the_one_before_it_used(damage, halfway, unbroken, capsys):
    latest = Checkpoints(halfway / "checkpoints").paths()[-1]
    latest.write_bytes(damage(latest.read_bytes()))
    assert main(["eval", str(halfway)]) == 1
    assert f"{latest} is damaged. Resume the run" in capsys.readouterr().err
    assert main(["resume", str(halfway)]) == 0
    assert f"{latest} is damaged" in capsys.readouterr().err
    assert_same_run(halfway, unbroken)


def test_a_checkpoint_that_would_run_code_is_refused(halfway, capsys):
    class Code:
        def __reduce__(self):
            return Path.touch, (halfway / "ran",)

    for path in Checkpoints(halfway / "checkpoints").paths():
        th.save({"policy": Code()}, path)
    assert main(["resume", str(halfway)]) == 1
    assert "no whole checkpoint" in capsys.readouterr().err
    assert not (halfway / "ran").exists()


def test_a_full_disk_keeps_the_last_checkpoint(halfway, unbroken, capsys):
    before = Checkpoints(halfway / "checkpoints").paths()

    def fill_the_disk(tree, file, save=th.save):
        if "checkpoints" not in Path(file.name).parts:
            return save(tree, file)
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(th, "save", fill_the_disk)
        assert main(["resume", str(halfway)]) == 1
    assert "No space left on device. The checkpoint at 120 steps is kept" in capsys.readouterr().err
    assert sorted((halfway / "checkpoints").iterdir()) == before
    assert main(["resume", str(halfway)]) == 0
    assert_same_run(halfway, unbroken)


def test_two_processes_cannot_write_one_run(halfway, capsys):
    with RunFolder.open(halfway).writing():
        assert main(["resume", str(halfway)]) == 1
    assert "Another process is writing" in capsys.readouterr().err


def test_a_finished_run_is_left_alone_and_another_environment_is_refused(unbroken, halfway, capsys):
    before = (unbroken / "metrics.csv").stat().st_mtime_ns
    assert main(["resume", str(unbroken)]) == 0
    assert (unbroken / "metrics.csv").stat().st_mtime_ns == before
    assert main(["resume", str(halfway), "--env-arg", "N=4"]) == 1
    assert "its own environment" in capsys.readouterr().err


def test_a_folder_is_free_again_if_its_run_was_killed_as_it_began(tmp_path):
    for name in ("config.toml", "run.json.partial"):
        (tmp_path / name).touch()
    assert start(MAPPO, tmp_path) == 1
    (tmp_path / "run.lock").touch()
    assert start(MAPPO, tmp_path) == 0


def test_worlds_that_cannot_be_put_back_start_new_episodes(tmp_path):
    stopped(f"{FAULTY} --algo vdn --eval-every 0 {REPLAY}", tmp_path)
    assert main(["resume", str(tmp_path), "--env", FAULTY]) == 0
    assert [row["steps"] for row in read_metrics(tmp_path / "metrics.csv")] == [
        steps for steps in range(2, 241, 2) if steps * 100 // 240 > (steps - 2) * 100 // 240
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env-arg fault=crash --workers 1 --algo a2c", "died with exit code 3"),
        ("--env-arg fault=hang --workers 1 --worker-timeout 3 --algo a2c", "no answer for 3 seconds"),
        ("--env-arg fault=nan --algo a2c", "The reward of the agent at step"),
        (f"--env-arg fault=nan --algo ippo {ON_POLICY}", "The reward of the agent at step"),
    ],
)
def test_a_fault_ends_in_a_message_with_a_good_checkpoint_and_no_process_left(flags, message, tmp_path, capsys):
    assert start(f"{FAULTY} --eval-every 0 {flags}", tmp_path) == 1
    line = capsys.readouterr().err.splitlines()[-1]
    assert message in line
    assert "is kept" in line
    assert all(weight.isfinite().all() for weight in Checkpoints(tmp_path / "checkpoints").latest()["policy"].values())
    assert not [child for child in psutil.Process().children() if "spawn_main" in " ".join(child.cmdline())]


@pytest.mark.slow
def test_a_signal_to_all_of_a_runs_processes_and_then_sigkill_lose_nothing(tmp_path):
    flags = f"{MAPPO} --workers 1 --steps 2000 --eval-every 700 --checkpoint-seconds 0"
    run, checkpoints = tmp_path / "broken", Checkpoints(tmp_path / "broken" / "checkpoints")
    commands = [["train", *f"{QUICK} {flags}".split(), "--out", run], ["resume", run]]
    for command, signal_number, status in zip(commands, (signal.SIGTERM, signal.SIGKILL), (143, -9), strict=True):
        before = checkpoints.paths()
        with subprocess.Popen([sys.executable, "-m", "train", *command], start_new_session=True) as process:
            while checkpoints.paths() == before and process.poll() is None:
                time.sleep(0.01)
            children = psutil.Process(process.pid).children()
            (os.killpg if signal_number == signal.SIGTERM else os.kill)(process.pid, signal_number)
        assert process.returncode == status
        _, alive = psutil.wait_procs(children, timeout=20)
        assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    assert main(["resume", str(run)]) == 0
    assert start(f"{flags} --workers 0 --checkpoint-seconds 300", tmp_path / "unbroken") == 0
    assert_same_run(run, tmp_path / "unbroken")

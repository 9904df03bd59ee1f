"""Sweeps, in real processes and on a real Slurm."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import submitit
from filelock import FileLock

from entity_envs import EntitySpec
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.resolving import resolve
from entity_marl.store.checkpoints import Checkpoints
from entity_marl.store.folder import RunFolder
from entity_marl.sweeps import local, slurm
from entity_marl.sweeps.file import SlurmSettings, SweepFile
from entity_marl.sweeps.plan import plan, try_out
from entity_marl.sweeps.sweep import sweep
from tests.train.runs import assert_same_run
from train.cli import main

SWEEPS = Path(__file__).parents[2] / "sweeps"
QUICK = """
env = "particles/simple_spread"
algo = "mappo"
net = "mlp"
worlds = 2
eval_episodes = 2
gif = false
checkpoint_seconds = 0
algo_arg = { n_steps = 10, n_epochs = 1 }
"""
OWN_TASK = """
import entity_envs

def make(fails=False, render_mode=None):
    env = entity_envs.make("exchangeable/scavenger")
    if fails:
        env.step = None
    return env
"""
FRAGILE_TASK = """
import os, pathlib, signal, entity_envs

def make():
    env = entity_envs.make("exchangeable/scavenger")
    step = env.step

    def fragile_step(action):
        if list(pathlib.Path("runs").rglob("*.pt")) and not pathlib.Path("told").exists():
            pathlib.Path("told").touch()
            os.kill(os.getpid(), signal.SIGUSR2)
            raise ConnectionError("The game is gone")
        return step(action)

    env.step = fragile_step
    return env
"""

needs_slurm = pytest.mark.skipif("TEST_SLURM" not in os.environ, reason="run under scripts/with-slurm.sh")


@pytest.fixture(autouse=True)
def in_a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text("raise SystemExit('the script of the user was run')")


def planned(text):
    Path("my sweep.toml").write_text(text)
    return plan(SweepFile(Path("my sweep.toml")), Path("runs/my sweep"))


def start_sweep(*flags):
    command = [sys.executable, "-P", "-m", "train", "sweep", "my sweep.toml", *flags]
    return subprocess.Popen(command, start_new_session=True, stdout=subprocess.PIPE, text=True)


def wait_for_checkpoint(path, process):
    while not Checkpoints(path / "checkpoints").paths():
        assert process.poll() is None
        time.sleep(0.01)


def assert_same_as_unbroken(run, out):
    config = str(RunFolder(run.path).config_file)
    assert main(["train", "--config", config, "--checkpoint-seconds", "300", "--out", out]) == 0
    assert_same_run(run.path, Path(out))


def assert_all_end(processes):
    alive = processes
    for _ in range(600):
        with suppress(psutil.NoSuchProcess):
            alive = [process for process in alive if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]
        if not alive:
            return
        time.sleep(0.1)
    for process in alive:
        process.kill()
    pytest.fail(f"{alive} went on.")


def test_runs_are_every_task_with_every_method_and_every_value_of_the_grid():
    runs = planned("""
        steps = 1e6
        env-arg = { max-cycles = 5 }
        grid = { seed = [0, 1], net_arg.hidden_size = [16, 32], algo = "QMIX" }
        task = [{ env = "smac/mmm2", steps = 2_000 }, { env = "mpe/simple_spread", env_arg.N = 4 }]
        method = [{ net = "mlp", label = "flat" }, { net = "hpn" }]
    """)
    configs = [run.config for run in runs]
    assert len({run.path for run in runs}) == 16
    assert {(c.steps, str(c.env_arg)) for c in configs} == {
        (2000, "{'max_cycles': 5}"),
        (1_000_000, "{'max_cycles': 5, 'N': 4}"),
    }
    assert {(c.label, c.net) for c in configs} == {("flat", "mlp"), (None, "hpn")}
    assert runs[0].path.parent.name.startswith("smac-MMM2-qmix-mlp-")


def test_a_null_undoes_a_shared_setting():
    runs = planned(QUICK + "warmup = 0.5\nmethod = [{}, { warmup = 'none' }]")
    assert [run.config.warmup for run in runs] == [0.5, None]


def test_tables_merge_at_every_depth():
    runs = planned("""
        env = "particles/simple_tag"
        teams = ["predators", "prey"]
        algo = "mappo"
        team_arg.prey.algo-arg.gamma = 0.5
        policy_arg.critic_kwargs.hidden_size = 8
        task = [{ team_arg.predators.net = "deepset", policy_arg.critic_kwargs.n_layers = 2 }]
        method = [{ team_arg.prey.algo_arg.n_epochs = 3, team_arg.prey.init_from = "small/{seed}" }]
        grid = { seed = [7], team_arg.prey.algo_arg.n_steps = [10, 20] }
    """)
    for run, n_steps in zip(runs, [10, 20], strict=True):
        assert run.config.policy_arg == {"critic_kwargs": {"hidden_size": 8, "n_layers": 2}}
        assert run.config.team_arg == {
            "predators": {"net": "deepset"},
            "prey": {"algo_arg": {"gamma": 0.5, "n_epochs": 3, "n_steps": n_steps}, "init_from": "small/7"},
        }


@pytest.mark.parametrize(("values", "mixtures"), [("[2, 3]", [[2, 3]]), ("[[2, 3], [4, 5]]", [[2, 3], [4, 5]])])
def test_a_grid_takes_one_mixture_or_several(values, mixtures):
    assert [run.config.mix["N"] for run in planned(QUICK + f"grid.mix.N = {values}")] == mixtures


def test_a_sweep_of_an_earlier_release_finds_its_folders():
    runs = planned("""
        env = "particles/simple_tag"
        algo = "mappo"
        net = "mlp"
        steps = 1e3
        env_arg.max-cycles = 9
        algo_arg.gamma = 0.9
        method = [{}, { teams = ["predators", "prey"], team_arg.prey.algo_arg.gamma = 0.5 }]
    """)
    assert [run.path.parent.name[-8:] for run in runs] == ["0352447e", "cb1e9a50"]


def test_more_runs_at_once_than_the_machine_could_hold_are_refused(monkeypatch, capsys):
    monkeypatch.setattr(local, "MAX_RUNS_PER_CORE", 0)
    planned(QUICK + "grid.seed = [0, 1, 2]")
    assert main(["sweep", "my sweep.toml", "--cores", "1e9"]) == 1
    assert "3 runs would start at once" in capsys.readouterr().err
    assert not Path("runs").exists()


def test_a_runs_folder_depends_on_what_it_learns_and_on_nothing_else():
    [run] = planned('env = "smac/MMM2"\nsteps = 1e6\nalgo_arg.n_steps = 100')
    respelled = (
        '\ufeffenv = "smac/mmm2"\r\nalgo-arg.n_steps = 1e2\r\nsteps = 1_000_000\r\ndevice = "cpu"\r\nlabel = "a"'
    )
    assert planned(respelled + '\r\ngrid = { net = ["Auto", "mlp"], seed = [0, 1] }')[0].path == run.path
    assert planned('env = "smac/MMM2"\nsteps = 1e6\nalgo_arg.n_steps = 50')[0].path != run.path


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid.net = ['hpn', 'mpl']", "the run with {'net': 'mpl'}: Unknown network 'mpl'. Did you mean 'mlp'?"),
        ("grid.seeds = [0, 1]", "Did you mean 'seed'?"),
        ("seed = [0, 1]", "[grid]"),
        ("grid.seed = []", "is empty"),
        ("grid.seed = [1, 1]", "twice"),
        ("grid.env_arg = [3]", "grid.env_arg must be a table"),
        ("grid.env_arg.N = [3, 0]", "N must be"),
        ("grid.env_arg.N = [3, 1_000_000]", "from 1 to 1000"),
        ("grid.net_arg.recurrent = [true]\ngrid.algo_arg.chunk_length = [5, 7]", "must divide"),
        (f"grid.seed = {list(range(101))}\ngrid.steps = {list(range(1, 101))}", "10,100 runs, and the limit is 10,000"),
        ("[task]\nseed = 1", "[[task]]"),
        ("[[method]]\n[[method]]\nenv_arg = 1", "method 2: Wrong value 1 for env_arg"),
        ('slurm.partition = "a\\ntouch b"', "for partition"),
        ("slurm.partiton = 'a'", "Did you mean 'partition'?"),
        ("slurm.time = 2", "told to stop as it starts"),
        ("init_from = 'absent'", "not a run folder"),
        ("grid.seed = [0, 1", "TOML"),
        ("grid.net = ['mlp']\nmethod = [{ net = 'hpn' }]", "[[method]] sets net to 'hpn', and [grid] to 'mlp'"),
        ("grid.env-arg.max-cycles = [5]\ntask = [{}, { env_arg.max_cycles = 9 }]", "sets env_arg.max_cycles to 9"),
        ("task = [{ team_arg.a.net = 'mlp' }]\ngrid.team-arg.a.net = ['hpn']", "sets team_arg.a.net to 'mlp'"),
        ("\n".join(f"grid.env_arg.a{n} = [0, 1]" for n in range(64)), "the limit is 10,000"),
        ("task = [{ steps = 5 }]\nmethod = [{ steps = 9 }]", "[[task]] sets steps to 5, and [[method]] to 9"),
        ("grid.worlds = [2, 65_536]\nenv_arg.N = 1000", "of memory is free"),
    ],
)
def test_a_mistake_anywhere_stops_the_sweep_before_it_starts(text, message, capsys):
    Path("sweep.toml").write_text(QUICK + text)
    assert main(["sweep", "sweep.toml"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("runs").exists()


@pytest.mark.parametrize("file", sorted(SWEEPS.rglob("*.toml")), ids=lambda file: file.stem)
@pytest.mark.sampled(3)
def test_a_shipped_sweep_is_valid(file):
    runs = plan(SweepFile(file), Path("runs"))
    assert runs
    try_out(
        [run for run in runs if run.config.env.startswith(("particles", "exchangeable")) and not run.config.init_from]
    )


@pytest.mark.slow
def test_a_failing_run_stops_no_other_and_only_it_is_tried_again(capsys):
    Path("own_task.py").write_text(OWN_TASK)
    bad, good = planned(
        QUICK.replace("particles/simple_spread", "own_task:make") + "steps = 40\ngrid.env_arg.fails = [true, false]"
    )
    assert main(["sweep", "my sweep.toml"]) == 1
    output = capsys.readouterr()
    assert (bad.finished, good.finished) == (False, True)
    assert "1 of 2 runs failed" in output.err
    [log] = [line.partition("FAILED. See ")[2] for line in output.out.splitlines() if "FAILED" in line]
    assert "not callable" in Path(log).read_text()
    assert main(["sweep", "my sweep.toml", "--dry-run"]) == 0
    assert capsys.readouterr().out.splitlines()[1:] == [f"start   {bad.path}"]


def test_nothing_runs_from_a_strangers_sweep_folder(capsys):
    """The stranger has left an unfinished run that names a network, and files that Python might import."""
    [run] = planned(QUICK + "steps = 20")
    for module in ("theirs", "submitit", "numpy"):
        Path(f"{module}.py").write_text("open('ran', 'w')")
    with RunFolder.create(run.path, replace(resolve(run.config), net="theirs:Net"), EntitySpec()):
        pass
    assert main(["sweep", "my sweep.toml"]) == 1
    [log] = Path("runs/my sweep/logs").iterdir()
    assert "theirs:Net" in log.read_text()
    assert not Path("ran").exists()


def test_a_runs_own_config_is_no_sweep_file(capsys):
    Path("their_game.py").write_text("open('ran', 'w')")
    with RunFolder.create(Path("theirs"), TrainConfig(env="their_game:make"), EntitySpec()):
        pass
    assert main(["sweep", "theirs/config.toml", "--dry-run"]) == 1
    assert "no sweep file" in capsys.readouterr().err
    assert not Path("ran").exists()


def test_slurm_jobs_find_no_pickle_that_was_there_before(monkeypatch):
    folders = []

    def submit_array(executor, jobs):
        folders.append((executor.folder, list(executor.folder.iterdir())))
        return range(len(jobs))

    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(slurm, "_queued", lambda logs: set())
    monkeypatch.setattr(submitit.SlurmExecutor, "submit_array", submit_array)
    Path("logs").mkdir()
    Path("logs/1_submitted.pkl").touch()
    for _ in range(2):
        slurm.submit(planned(QUICK), Path("logs"), SlurmSettings())
        (folders[-1][0] / "2_submitted.pkl").touch()
    assert [files for _, files in folders] == [[], []]


@pytest.mark.slow
def test_ctrl_c_checkpoints_and_the_same_command_goes_on():
    first, second = planned(QUICK + "steps = 1000\ngrid.seed = [0, 1]")
    with start_sweep("--cores", "1") as process:
        wait_for_checkpoint(first.path, process)
        family = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 130
    assert not any(child.is_running() for child in family)
    assert not first.finished and not second.started
    planned(QUICK.replace("checkpoint_seconds = 0", "") + "steps = 1000")
    assert main(["sweep", "my sweep.toml"]) == 0
    assert_same_as_unbroken(first, "unbroken")


@pytest.mark.slow
def test_the_runs_of_a_killed_sweep_checkpoint_and_stop():
    [run] = planned(QUICK + "steps = 1e8")
    with start_sweep() as process:
        wait_for_checkpoint(run.path, process)
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert_all_end(family)
    [log] = Path("runs/my sweep/logs").glob("*.out")
    assert "Stopped after" in log.read_text()


def test_a_run_that_another_process_writes_has_not_failed(monkeypatch, capsys):
    [run] = planned(QUICK + "steps = 20")
    run.path.mkdir(parents=True)
    with RunFolder(run.path).writing(), monkeypatch.context() as patch:
        patch.setattr(local, "_PATIENCE_SECONDS", 0)
        assert main(["sweep", "my sweep.toml"]) == 1
    assert capsys.readouterr().out.splitlines()[1:] == [f"[1/1] {run.path} is being written by another process"]
    lock = FileLock(RunFolder(run.path).lock_file, thread_local=False)
    lock.acquire()
    monkeypatch.setattr(local.time, "sleep", lambda seconds, sleep=time.sleep: (lock.release(), sleep(seconds)))
    with monkeypatch.context() as patch:  # From a script, a sweep prints nothing and sets no handler.
        patch.delattr(signal, "signal")
        assert sweep("my sweep.toml") == [run.path]
    assert run.finished and capsys.readouterr() == ("", "")


@pytest.mark.slow
def test_a_job_is_requeued_even_if_the_signal_that_its_time_is_up_ends_its_game():
    Path("fragile_task.py").write_text(FRAGILE_TASK)
    [run] = planned(QUICK.replace("particles/simple_spread", "fragile_task:make") + "steps = 60")
    executor = submitit.LocalExecutor("logs", python=f"{sys.executable} -P")  # It requeues as Slurm does.
    executor.update_parameters(timeout_min=60, stderr_to_stdout=True)
    job = executor.submit(slurm.SlurmJob(run.config, run.path))
    job.wait()
    assert run.finished
    assert "The game is gone" in job.stdout() and "Resuming" in job.stdout()


@pytest.mark.slow
def test_without_posix_signals_only_a_dry_run_works():
    planned(QUICK)
    script = """if True:
        import signal
        del signal.SIGUSR2, signal.pthread_sigmask
        from train.cli import main
        assert main(["sweep", "my sweep.toml", "--dry-run"]) == 0
        assert main(["sweep", "my sweep.toml"]) == 1
    """
    result = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True, check=True)
    assert "needs the signals of Linux or macOS" in result.stderr


def test_slurm_is_refused_where_there_is_none(monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    planned(QUICK)
    assert main(["sweep", "my sweep.toml", "--slurm"]) == 1
    assert "no sbatch" in capsys.readouterr().err


@needs_slurm
def test_a_partition_that_does_not_exist_is_named(capsys):
    planned(QUICK + "slurm.partition = 'absent'")
    assert main(["sweep", "my sweep.toml", "--slurm"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "invalid partition specified: absent" in line


@needs_slurm
def test_on_slurm_a_preempted_job_and_one_out_of_time_are_requeued_and_lose_nothing(capsys):
    odd = "é run's $(touch ran) #1"
    Path("my sweep.toml").write_text(QUICK + f'steps = 6000\ngrid.net = ["hpn", "mlp"]\nslurm.comment = "{odd}"')
    runs = plan(SweepFile(Path("my sweep.toml")), Path(odd))
    with start_sweep("--slurm", "--out", odd) as process:
        submitted = [process.stdout.readline() for _ in range(2)][-1]
        array = submitted.partition("from ")[2].partition("_")[0]
        jobs = [f"{array}_0", f"{array}_1"]
        wait_for_checkpoint(runs[0].path, process)
        subprocess.run(["scontrol", "requeue", jobs[0]], check=True)
        wait_for_checkpoint(runs[1].path, process)
        subprocess.run(["scancel", "--signal=USR2", jobs[1]], check=True)
        assert main(["sweep", "my sweep.toml", "--slurm", "--out", odd]) == 1
        assert "jobs in the queue" in capsys.readouterr().err
        while process.poll() is None:  # Slurm holds a requeued job back for two minutes.
            subprocess.run(["scontrol", "update", f"JobId={array}", "StartTime=now"], capture_output=True)
            time.sleep(1)
    assert process.returncode == 0
    for job, run in zip(jobs, runs, strict=True):
        [log] = Path(odd, "logs").glob(f"*/{job}_0_log.out")
        assert "Stopped after" in log.read_text() and "Resuming" in log.read_text()
        assert_same_as_unbroken(run, job)
    assert not Path("ran").exists()


def test_a_sweep_takes_teams_and_mixtures(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sweep.toml").write_text(
        'steps = 64\nworlds = 4\nalgo = "mappo"\n'
        '[[task]]\nenv = "particles/simple_tag"\nteams = ["predators", "prey"]\n'
        'team_arg.prey.net = "geo"\n[[task]]\nenv = "particles/simple_spread"\nmix.N = [2, 3]\n'
    )
    assert main(["sweep", "sweep.toml", "--dry-run"]) == 0
    assert "2 runs" in capsys.readouterr().out

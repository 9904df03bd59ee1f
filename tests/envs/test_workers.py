"""Workers as processes: signals, deaths, and the games that they start. Workers import this, so it loads no torch."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
import psutil
import pytest

from entity_envs import EntityError, EntitySpec, wrap
from entity_envs.vector import processes
from entity_envs.vector.workers import WorkerError, WorkerWorlds
from entity_envs.vector.wrapped import WrappedWorlds
from tests.envs.toys import Solo, squad

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


class WithEngine(WrappedWorlds):
    """Worlds whose game is a process of its own, as StarCraft II is."""

    def __init__(self, n_worlds):
        super().__init__([squad() for _ in range(n_worlds)])

    def call(self, world, name, args, kwargs):
        if name == "hang":
            time.sleep(600)
        return os.getpid(), subprocess.Popen(["sleep", "600"], **kwargs).pid


def launch(worlds, **options):
    """The worker and a new engine of its."""
    return map(psutil.Process, worlds.call(0, "launch", (), options))


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        for _ in range(600):
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
            time.sleep(0.05)
        process.kill()
        return False
    return True


def test_workers_survive_a_schedulers_signals_from_their_start(monkeypatch):
    def start_and_signal(worker, start=processes.start):
        start(worker)
        for number in SIGNALS:
            os.kill(worker.pid, number)

    monkeypatch.setattr(processes, "start", start_and_signal)
    with closing(WorkerWorlds(WithEngine, 1, 1, 60)) as worlds:
        worker, engine = launch(worlds)
        for number in SIGNALS:
            worker.send_signal(number)
        engine.send_signal(signal.SIGUSR2)
        assert len(worlds.reset([0], [None])["own"]) == 1
        assert engine.status() != psutil.STATUS_ZOMBIE
        engine.terminate()
        assert has_ended(engine)
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])


def test_workers_whose_worlds_differ_are_refused():
    def make_worlds(n_worlds):
        worlds = WithEngine(n_worlds)
        worlds.info = replace(worlds.info, agents=worlds.info.agents[:n_worlds])
        return worlds

    before = set(multiprocessing.active_children())
    with pytest.raises(EntityError, match="agents"):
        WorkerWorlds(make_worlds, 3, 2, 60)
    assert set(multiprocessing.active_children()) == before


def test_a_killed_workers_game_ends():
    worlds = WorkerWorlds(WithEngine, 1, 1, 60)
    worker, engine = launch(worlds)
    worker.kill()
    with pytest.raises(WorkerError, match="died with exit code -9"):
        worlds.reset([0], [None])
    assert has_ended(engine)


def test_a_hung_workers_game_ends_even_in_a_session_of_its_own():
    worlds = WorkerWorlds(WithEngine, 1, 1, 60)
    _, engine = launch(worlds, start_new_session=True)
    worlds._timeout = 0.1
    with pytest.raises(WorkerError, match="gave no answer"):
        worlds.call(0, "hang", (), {})
    assert has_ended(engine)


def hang_in_a_worker(pipe):
    worlds = WorkerWorlds(WithEngine, 1, 1, 60)
    pids = worlds.call(0, "launch", (), {})
    worlds._send(0, "call", (0, "hang", (), {}))
    pipe.send(pids)
    time.sleep(600)


def test_a_hung_worker_and_its_game_end_with_their_parent():
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    parent = context.Process(target=hang_in_a_worker, args=(theirs,))
    parent.start()
    theirs.close()
    left = [psutil.Process(pid) for pid in ours.recv()]
    parent.kill()
    parent.join()
    assert [has_ended(process) for process in left] == [True, True]


def test_it_imports_where_there_are_no_such_signals():
    script = "import _signal; del _signal.SIGUSR1, _signal.SIGUSR2; import entity_envs.vector.workers"
    subprocess.run([sys.executable, "-c", script], check=True)


class Dice(Solo):
    """Shows what it draws from the global generators, when it is made and at each reset."""

    def __init__(self):
        super().__init__()
        self.when_made = np.random.random()
        np.random.seed(1)
        random.seed(1)

    def reset(self, **options):
        obs, info = super().reset(**options)
        obs[:3] = self.when_made, np.random.random(), random.random()
        return obs, info


def test_global_generators_in_workers_follow_the_seed_and_differ():
    def rolls(seed):
        def dice():
            return wrap(Dice(), EntitySpec(["made", "numpy", "python"]), lambda raw: {"own": raw[:3]})

        with closing(WorkerWorlds(lambda n: WrappedWorlds([dice()]), 2, 2, 60, seed)) as worlds:
            return [worlds.reset([each, each + 1], [None] * 2)["own"][:, 0] for each in (0, 2, 0)]

    first, other, again = rolls(0)
    assert first.tolist() == again.tolist() == rolls(0)[0].tolist()
    assert len(np.unique([first, other])) == 2 + 8


class OnDevice:
    """Like a tensor on a GPU, it can't be pickled for NumPy or read by it, but only copied to the host."""

    def __init__(self, array):
        self.cpu = lambda: array

    def __reduce__(self):
        raise TypeError("It is on a device.")


class WorldsOnDevice(WrappedWorlds):
    def step_teams(self, actions, with_state=()):
        [step] = super().step_teams(actions).values()
        obs = {key: OnDevice(array) for key, array in step.obs.items()}
        return {"": replace(step, obs=obs, final_obs=obs, rewards=OnDevice(step.rewards))}


def test_arrays_on_a_device_go_through_the_host():
    with closing(WorkerWorlds(lambda n: WorldsOnDevice([squad()]), 1, 1, 60)) as worlds:
        worlds.reset([0], [None])
        step = worlds.step(OnDevice(np.zeros((1, 3), int)))
    assert step.rewards.tolist() == step.obs["own"][..., 0].tolist() == [[1, 1, 1]]

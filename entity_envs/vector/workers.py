"""A batch whose worlds are shared out among worker processes."""

import atexit
import multiprocessing
import random
import sys
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from entity_envs.arrays import all_on_host, on_host
from entity_envs.errors import EntityError
from entity_envs.registry import without_working_directory
from entity_envs.spaces import Arrays, concatenate, take
from entity_envs.spec import checked_count
from entity_envs.vector import processes
from entity_envs.vector.infos import JoinedInfos
from entity_envs.vector.worlds import TeamWorlds, Worlds, WorldsStep, common_info

MAX_WORKERS = 1024

_SECONDS_TO_START = 60
_LONGEST_WAIT = 2e6  # Seconds. The system's poll takes no more.


class WorkerError(RuntimeError):
    """A worker process died, stopped answering, or raised an error that can't be pickled."""


class WorkerWorlds(TeamWorlds):
    """Each worker holds the batch that `make_worlds(its number of worlds)` gives.

    :param timeout: seconds after which a silent worker counts as hung
    :param seed: for the global generators while the worlds are made. From a seeded reset on, they follow its seeds.
    """

    def __init__(
        self,
        make_worlds: Callable[[int], Worlds],
        n_worlds: int,
        n_workers: int,
        timeout: float,
        seed: int | None = None,
    ) -> None:
        checked_count("n_workers", min(n_workers, n_worlds), 1, MAX_WORKERS)
        if not timeout > 0:
            raise EntityError(f"worker_timeout must be a number of seconds above 0, not {timeout!r}.")
        self.n_worlds = n_worlds
        self._timeout = max(timeout, _SECONDS_TO_START)  # Imports can take longer than any step.
        self._shares = np.array_split(np.arange(n_worlds), min(n_workers, n_worlds))
        self._pipes: list[Connection] = []
        self._processes = []
        # Forking a process that already runs torch's or JAX's threads can deadlock.
        context = multiprocessing.get_context("spawn")
        factory = cloudpickle.dumps(make_worlds)
        seeds = np.random.SeedSequence(seed).spawn(len(self._shares))
        for share, own_seed in zip(self._shares, seeds, strict=True):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, factory, len(share), own_seed), daemon=True)
            with without_working_directory():
                processes.start(process)
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)
        self._unended = list(self._processes)
        atexit.register(self.close)  # Workers ignore the SIGTERM with which Python would end them.
        try:
            self.info = common_info(self._gather(range(len(self._pipes))))
        except WorkerError as error:
            error.add_note("A script that uses workers needs an `if __name__ == '__main__':` guard.")
            raise
        except BaseException:
            self.close()
            raise
        self._timeout = timeout

    def reset_teams(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> dict[str, Arrays]:
        arguments = [([seeds[i] for i in share], [options[i] for i in share]) for share in self._shares]
        return self._joined_teams(self._ask_all("reset_teams", arguments))

    def step_teams(self, actions: Mapping[str, Any], with_state: Collection[str] = ()) -> dict[str, WorldsStep]:
        actions = all_on_host(actions)
        answers = self._ask_all("step_teams", [(take(actions, share), with_state) for share in self._shares])
        return {team: self._joined_steps([answer[team] for answer in answers]) for team in self.info.teams}

    def observe_teams(self) -> dict[str, Arrays]:
        return self._joined_teams(self._ask_all("observe_teams"))

    def state_of(self, team: str) -> Arrays:
        return concatenate(self._ask_all("state_of", [(team,)] * len(self._shares)))

    def render(self) -> list[Any]:
        return [picture for pictures in self._ask_all("render") for picture in pictures]

    def snapshot(self) -> list[Any] | None:
        snapshots = self._ask_all("snapshot")
        return None if snapshots[0] is None else snapshots

    def restore(self, snapshot: Sequence[Any]) -> None:
        self._ask_all("restore", [(share,) for share in snapshot])

    def game_of_world(self) -> np.ndarray:
        answers = self._ask_all("game_of_world")
        return np.concatenate([games + share[0] for games, share in zip(answers, self._shares, strict=True)])

    def get_attr(self, world: int, name: str) -> Any:
        return self._ask_world("get_attr", world, name)

    def set_attr(self, world: int, name: str, value: Any) -> None:
        self._ask_world("set_attr", world, name, value)

    def call(self, world: int, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self._ask_world("call", world, name, args, kwargs)

    def is_wrapped(self, world: int, wrapper_class: type) -> bool:
        return self._ask_world("is_wrapped", world, wrapper_class)

    def close(self) -> None:
        atexit.unregister(self.close)
        for pipe in self._pipes:
            pipe.close()
        for process in self._unended:
            process.join(processes.SECONDS_TO_CLOSE)
        while self._unended:  # Once only, since its id may then go to a stranger.
            processes.kill(self._unended.pop())

    def _joined_teams(self, answers: Sequence[Mapping[str, Arrays]]) -> dict[str, Arrays]:
        return {team: concatenate([answer[team] for answer in answers]) for team in self.info.teams}

    def _joined_steps(self, steps: Sequence[WorldsStep]) -> WorldsStep:
        return WorldsStep(
            obs=concatenate([step.obs for step in steps]),
            rewards=np.concatenate([step.rewards for step in steps]),
            terminated=np.concatenate([step.terminated for step in steps]),
            truncated=np.concatenate([step.truncated for step in steps]),
            final_obs=concatenate([step.final_obs for step in steps]),
            state=concatenate([step.state or {} for step in steps]) or None,
            final_state=concatenate([step.final_state or {} for step in steps]) or None,
            infos=JoinedInfos([step.infos for step in steps], self._shares),
            paid=None if steps[0].paid is None else np.concatenate([step.paid for step in steps]),
            waiting=None if steps[0].waiting is None else np.concatenate([step.waiting for step in steps]),
        )

    def _ask_all(self, method: str, arguments: Sequence[tuple[Any, ...]] | None = None) -> list[Any]:
        for worker in range(len(self._pipes)):
            self._send(worker, method, arguments[worker] if arguments else ())
        return self._gather(range(len(self._pipes)))

    def _ask_world(self, method: str, world: int, *arguments: Any) -> Any:
        worker = next(index for index, share in enumerate(self._shares) if world in share)
        self._send(worker, method, (world - int(self._shares[worker][0]), *arguments))
        return self._gather([worker])[0]

    def _send(self, worker: int, method: str, arguments: tuple[Any, ...]) -> None:
        with suppress(OSError):  # A dead worker is reported when its answer is awaited.
            self._pipes[worker].send_bytes(cloudpickle.dumps((method, arguments)))

    def _gather(self, workers: Sequence[int]) -> list[Any]:
        # Every answer is read before an error is raised, so that the pipes stay in step.
        answers = [self._receive(worker) for worker in workers]
        for succeeded, value in answers:
            if not succeeded:
                raise value
        return [value for _, value in answers]

    def _receive(self, worker: int) -> tuple[bool, Any]:
        process = self._processes[worker]
        try:
            if self._pipes[worker].poll(min(self._timeout, _LONGEST_WAIT)):
                return self._pipes[worker].recv()
            problem = f"gave no answer for {self._timeout:g} seconds"
            self._unended.remove(process)
            processes.kill(process)
        except (EOFError, OSError):
            process.join(processes.SECONDS_TO_CLOSE)
            problem = f"died with exit code {process.exitcode}"
        self.close()
        raise WorkerError(f"The worker that runs worlds {self._shares[worker].tolist()} {problem}.")


def _serve(pipe: Connection, factory: bytes, n_worlds: int, seed: np.random.SeedSequence) -> None:
    """Answer requests until the parent closes the pipe, or dies."""
    processes.settle_in(pipe)
    try:
        make_worlds = cloudpickle.loads(factory)  # First, since a game's module may seed the generators itself.
        _seed_globals(seed)
        worlds = make_worlds(n_worlds)
    except Exception as error:
        pipe.send_bytes(_failure(error))
        return
    with suppress(EOFError, ConnectionError):
        pipe.send((True, worlds.info))
        while True:
            method, arguments = pipe.recv()
            try:
                answer = cloudpickle.dumps((True, _answer(worlds, method, arguments)))
            except Exception as error:
                answer = _failure(error)
            pipe.send_bytes(answer)
    worlds.close()


def _answer(worlds: Worlds, method: str, arguments: tuple[Any, ...]) -> Any:
    if method == "reset_teams" and None not in arguments[0]:
        _seed_globals(np.random.SeedSequence(arguments[0], spawn_key=[MAX_WORKERS]))  # Unlike any other stream.
    answer = getattr(worlds, method)(*arguments)
    return _on_host(answer) if method in ("reset_teams", "step_teams", "observe_teams", "state_of") else answer


def _on_host(answer: Any) -> Any:
    """Of an array, a step, or a dict of these. A simulator's arrays may be on a GPU."""
    if isinstance(answer, dict):
        return {key: _on_host(value) for key, value in answer.items()}
    if isinstance(answer, WorldsStep):
        arrays = {name: value for name, value in vars(answer).items() if name != "infos" and value is not None}
        return replace(answer, **_on_host(arrays))
    return on_host(answer)


def _seed_globals(seed: np.random.SeedSequence) -> None:
    """For games that draw from the global generators, which each process has for itself."""
    for_numpy, for_python, for_torch = seed.generate_state(3).tolist()
    np.random.seed(for_numpy)
    random.seed(for_python)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(for_torch)


def _failure(error: Exception) -> bytes:
    where = "In a worker process:\n" + "".join(traceback.format_tb(error.__traceback__))
    try:
        portable = cloudpickle.loads(cloudpickle.dumps(error))
    except Exception:  # Such as an error whose constructor takes other arguments than its message.
        portable = WorkerError(f"{type(error).__name__}: {error}")
    portable.add_note(where)
    return cloudpickle.dumps((False, portable))

"""A batch whose worlds are shared out among worker processes."""

import atexit
import multiprocessing
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from entity_envs.registry import without_working_directory
from entity_envs.spaces import Arrays, concatenate, take
from entity_envs.vector import processes
from entity_envs.vector.worlds import Worlds, WorldsStep, common_info

_SECONDS_TO_START = 60


class WorkerError(RuntimeError):
    """A worker process died, stopped answering, or raised an error that can't be pickled."""


class WorkerWorlds(Worlds):
    """Each worker holds the batch that `make_worlds(its number of worlds)` gives.

    :param timeout: seconds after which a silent worker counts as hung
    """

    def __init__(self, make_worlds: Callable[[int], Worlds], n_worlds: int, n_workers: int, timeout: float) -> None:
        self.n_worlds = n_worlds
        self._timeout = max(timeout, _SECONDS_TO_START)  # Imports can take longer than any step.
        self._shares = np.array_split(np.arange(n_worlds), min(n_workers, n_worlds))
        self._pipes: list[Connection] = []
        self._processes = []
        # Forking a process that already runs torch's or JAX's threads can deadlock.
        context = multiprocessing.get_context("spawn")
        factory = cloudpickle.dumps(make_worlds)
        for share in self._shares:
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, factory, len(share)), daemon=True)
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

    def reset(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> Arrays:
        arguments = [([seeds[i] for i in share], [options[i] for i in share]) for share in self._shares]
        return concatenate(self._ask_all("reset", arguments))

    def step(self, actions: np.ndarray, with_state: bool = False) -> WorldsStep:
        steps: list[WorldsStep] = self._ask_all("step", [(actions[share], with_state) for share in self._shares])
        return WorldsStep(
            concatenate([step.obs for step in steps]),
            np.concatenate([step.rewards for step in steps]),
            np.concatenate([step.terminated for step in steps]),
            np.concatenate([step.truncated for step in steps]),
            concatenate([step.final_obs for step in steps]),
            concatenate([step.state or {} for step in steps]) or None,
            concatenate([step.final_state or {} for step in steps]) or None,
            {
                int(share[world]): infos
                for share, step in zip(self._shares, steps, strict=True)
                for world, infos in step.infos.items()
            },
            None if steps[0].paid is None else np.concatenate([step.paid for step in steps]),
        )

    def observe_others(self) -> dict[str, Arrays]:
        shares = self._ask_all("observe_others")
        return {team: concatenate([share[team] for share in shares]) for team in self.info.others}

    def move_others(self, actions: Mapping[str, np.ndarray]) -> None:
        self._ask_all("move_others", [(take(dict(actions), share),) for share in self._shares])

    def state(self) -> Arrays:
        return concatenate(self._ask_all("state"))

    def render(self) -> list[Any]:
        return [picture for pictures in self._ask_all("render") for picture in pictures]

    def snapshot(self) -> list[Any] | None:
        snapshots = self._ask_all("snapshot")
        return None if snapshots[0] is None else snapshots

    def restore(self, snapshot: Sequence[Any]) -> None:
        self._ask_all("restore", [(share,) for share in snapshot])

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
            if self._pipes[worker].poll(self._timeout):
                return self._pipes[worker].recv()
            problem = f"gave no answer for {self._timeout:g} seconds"
            self._unended.remove(process)
            processes.kill(process)
        except (EOFError, OSError):
            process.join(processes.SECONDS_TO_CLOSE)
            problem = f"died with exit code {process.exitcode}"
        self.close()
        raise WorkerError(f"The worker that runs worlds {self._shares[worker].tolist()} {problem}.")


def _serve(pipe: Connection, factory: bytes, n_worlds: int) -> None:
    """Answer requests until the parent closes the pipe, or dies."""
    processes.settle_in(pipe)
    try:
        worlds = cloudpickle.loads(factory)(n_worlds)
    except Exception as error:
        pipe.send_bytes(_failure(error))
        return
    with suppress(EOFError, ConnectionError):
        pipe.send((True, worlds.info))
        while True:
            method, arguments = pipe.recv()
            try:
                answer = cloudpickle.dumps((True, getattr(worlds, method)(*arguments)))
            except Exception as error:
                answer = _failure(error)
            pipe.send_bytes(answer)
    worlds.close()


def _failure(error: Exception) -> bytes:
    where = "In a worker process:\n" + "".join(traceback.format_tb(error.__traceback__))
    try:
        portable = cloudpickle.loads(cloudpickle.dumps(error))
    except Exception:  # Such as an error whose constructor takes other arguments than its message.
        portable = WorkerError(f"{type(error).__name__}: {error}")
    portable.add_note(where)
    return cloudpickle.dumps((False, portable))

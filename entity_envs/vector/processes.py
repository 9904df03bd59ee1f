"""A worker's life as a process: it outlives a scheduler's signals, and its games don't outlive it."""

import multiprocessing
import os
import signal
import threading
import time
from contextlib import suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import psutil

SECONDS_TO_CLOSE = 5

_POSIX = os.name == "posix"
# Terminals and schedulers signal every process, but the parent needs its workers for a last checkpoint.
_FOR_THE_PARENT = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")]


def start(worker: BaseProcess) -> None:
    """Start it with the parent's signals held back, until it calls `settle_in`."""
    if not _POSIX:
        worker.start()
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _FOR_THE_PARENT)
    try:
        resource_tracker.ensure_running()  # `start` would, and that lets two of the signals through again.
        signal.pthread_sigmask(signal.SIG_BLOCK, _FOR_THE_PARENT)
        worker.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def settle_in(pipe: Connection | None) -> None:
    """What a worker does before it makes any game."""
    for number in _FOR_THE_PARENT:
        # Only SIG_IGN is passed on to a game's processes. They must survive Slurm's warning, but may need the others.
        signal.signal(number, signal.SIG_IGN if number.name == "SIGUSR2" else lambda *_: None)
    if _POSIX:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _FOR_THE_PARENT)
        os.setsid()  # Its games join its process group, where they can be found after its death.
    if _POSIX and pipe:
        os.set_inheritable(pipe.fileno(), False)  # A game that held the pipe open would hide that death.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def kill(worker: BaseProcess) -> None:
    """End a worker, unless it has ended, and every process that it started."""
    assert worker.pid is not None
    if worker.is_alive():
        _kill_descendants(worker.pid)
        worker.kill()
    _kill_group(worker.pid)
    worker.join()


def _exit_with_parent() -> None:
    """A worker that hangs in its game never sees the pipe close."""
    if parent := multiprocessing.parent_process():
        parent.join()
        time.sleep(SECONDS_TO_CLOSE)
        _kill_descendants(os.getpid())
        _kill_group(os.getpid())
        os._exit(1)


def _kill_descendants(pid: int) -> None:
    """Reaches those that left the group, but only while `pid` lives."""
    with suppress(psutil.Error):
        for descendant in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                descendant.kill()


def _kill_group(leader: int) -> None:
    if _POSIX:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)

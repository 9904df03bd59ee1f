"""Starting the processes of a data-parallel run, or joining those that torchrun or Slurm started."""

import logging
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cloudpickle
import psutil
import torch as th
from torch import distributed

from entity_envs.registry import without_working_directory
from entity_envs.vector import processes
from entity_marl.training.attendant import Stopped, launched_as
from policies.ranks import RankLost, Ranks

_SECONDS_BETWEEN_BEATS = 2
_SECONDS_OF_SILENCE = 40
_LONGEST_WAIT = timedelta(hours=2)
"""For the leader, which may be testing the team. A rank that has died is noticed by its silence, long before."""


@contextmanager
def among_ranks(count: int, follow: Callable[[Ranks], Any]) -> Iterator[Ranks]:
    """This process's place in a run. The ranks part when the context ends, so the leader can go on alone.

    :param count: processes to have on this machine, counting this one, which leads. Under torchrun or Slurm it is
        their number that counts.
    :param follow: what each of the new ones does
    """
    launched = launched_as()
    if launched:
        rank, size, local_rank = launched
        store, *_ = next(distributed.rendezvous("env://", rank, size, timeout=timedelta(minutes=10)))
        with _in_group(store, Ranks(rank, size), local_rank) as ranks:
            yield ranks
    elif count > 1:
        with _with_followers(count, follow) as store, _in_group(store, Ranks(0, count), 0) as ranks:
            yield ranks
    else:
        yield Ranks()


@contextmanager
def _with_followers(count: int, follow: Callable[[Ranks], Any]) -> Iterator[Any]:
    """They meet in a private file and talk over the loopback interface, so no other machine can reach them."""
    loopback = next(name for name, its in psutil.net_if_addrs().items() if any(a.address == "127.0.0.1" for a in its))
    interfaces = {"GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"}
    context = multiprocessing.get_context("spawn")
    with TemporaryDirectory() as folder, ExitStack() as running:
        for name in interfaces - os.environ.keys():
            os.environ[name] = loopback
            running.callback(os.environ.pop, name)
        file = str(Path(folder, "store"))
        store = distributed.FileStore(file, -1)
        followers = []
        for rank in range(1, count):
            arguments = file, Ranks(rank, count), cloudpickle.dumps(follow)
            followers.append(context.Process(target=_follow, args=arguments))
            with without_working_directory():
                processes.start(followers[-1])
            running.callback(_end, followers[-1])
        while store.add("ready", 0) < len(followers):
            if not all(follower.is_alive() for follower in followers):
                raise RankLost("A process failed to start. A script needs an `if __name__ == '__main__':` guard.")
            time.sleep(0.02)
        yield store


def _follow(file: str, ranks: Ranks, follow: bytes) -> None:
    processes.settle_in(None)
    work = cloudpickle.loads(follow)
    store = distributed.FileStore(file, -1)
    store.add("ready", 1)
    with suppress(Stopped, RankLost), _in_group(store, ranks, ranks.rank):  # The leader tells the user.
        work(ranks)


def _end(follower: Any) -> None:
    follower.join(processes.SECONDS_TO_CLOSE)
    processes.kill(follower)


@contextmanager
def _in_group(store: Any, ranks: Ranks, local_rank: int) -> Iterator[Ranks]:
    has_gpus = th.cuda.is_available() and distributed.is_nccl_available()
    if has_gpus:
        th.cuda.set_device(local_rank % th.cuda.device_count())
    backend = "cpu:gloo,cuda:nccl" if has_gpus else "gloo"
    distributed.init_process_group(backend, store=store, rank=ranks.rank, world_size=ranks.size, timeout=_LONGEST_WAIT)
    log = logging.getLogger("entity_marl")
    with ExitStack() as parting:
        parting.callback(distributed.destroy_process_group)
        parting.callback(log.setLevel, log.level)
        if not ranks.leads:
            log.setLevel(logging.ERROR)
        with _watching(store, ranks):
            yield ranks
            ranks.largest(0)  # Nobody leaves while another may still be reading what it sent.


@contextmanager
def _watching(store: Any, ranks: Ranks) -> Iterator[None]:
    """A machine that vanishes closes no connection. So each rank listens to the next one's heartbeat.

    This process can't be woken from waiting for that rank, so it ends. A checkpoint is only ever replaced whole.
    """
    is_over = threading.Event()
    heard_at = time.monotonic()
    neighbour = (ranks.rank + 1) % ranks.size

    def beat() -> None:
        nonlocal heard_at
        beats = 0
        with suppress(RuntimeError):  # The store has gone, which `watch` will find.
            while not is_over.wait(_SECONDS_BETWEEN_BEATS):
                store.add(f"beats {ranks.rank}", 1)
                before, beats = beats, store.add(f"beats {neighbour}", 0)
                if beats != before:
                    heard_at = time.monotonic()

    def watch() -> None:
        while not is_over.wait(1):
            if time.monotonic() - heard_at > _SECONDS_OF_SILENCE:
                print(f"entity-marl: Rank {neighbour} has gone silent. The last checkpoint is kept.", file=sys.stderr)
                os._exit(1)

    for task in (beat, watch):
        threading.Thread(target=task, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()

"""Leaving a process's threads and random numbers as they were."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch as th


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = th.get_num_threads()
    th.set_num_threads(count)
    try:
        yield
    finally:
        th.set_num_threads(before)


def seed_globals(seed: int) -> None:
    """The generators of Python, NumPy and torch, from a number of any size."""
    short = int(np.random.SeedSequence(seed).generate_state(1)[0])
    for reseed in (random.seed, np.random.seed, th.manual_seed):
        reseed(short)


@contextmanager
def own_randomness(seed: int) -> Iterator[None]:
    """Inside, the global generators of Python, NumPy and torch start from `seed`. Afterwards they go on unaffected."""
    python, numpy = random.getstate(), np.random.get_state(legacy=False)
    with th.random.fork_rng(range(th.cuda.device_count() if th.cuda.is_initialized() else 0)):
        seed_globals(seed)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)

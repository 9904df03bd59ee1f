"""Seeding for SMACv2, whose own `seed` reaches the game but not its teams, positions or observations."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def seed_distributions(distributions: Iterable[Any], rng: np.random.Generator) -> None:
    """Make SMACv2's distributions, and those nested in them, draw from `rng`."""
    for distribution in distributions:
        if hasattr(distribution, "rng"):
            distribution.rng = rng
        seed_distributions([part for part in vars(distribution).values() if hasattr(part, "generate")], rng)


@contextmanager
def seeded_globals(rng: np.random.Generator) -> Iterator[None]:
    """Seed Python's and numpy's global generators from `rng`, and afterwards put them back as they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    seed = int(rng.integers(2**32))
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)

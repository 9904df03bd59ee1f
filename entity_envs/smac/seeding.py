"""Seeding for SMACv2, whose own `seed` reaches the game but not its teams, positions or observations."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator


def seed_distributions(distributions: Iterable[Any], rng: np.random.Generator) -> None:
    """Make SMACv2's distributions, and those nested in them, draw from `rng`."""
    for distribution in distributions:
        if hasattr(distribution, "rng"):
            distribution.rng = rng
        seed_distributions([part for part in vars(distribution).values() if hasattr(part, "generate")], rng)


@contextmanager
def seeded_globals(rng: np.random.Generator) -> Iterator[None]:
    """Make Python's and numpy's global generators follow `rng`, and afterwards put them back."""
    python_state, numpy_bits = random.getstate(), get_bit_generator()
    random.seed(rng.bit_generator.random_raw())
    set_bit_generator(rng.bit_generator)
    try:
        yield
    finally:
        random.setstate(python_state)
        set_bit_generator(numpy_bits)

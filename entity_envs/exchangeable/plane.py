"""Points and moves in the plane, as complex numbers x + iy."""

import numpy as np

COMPASS = ("east", "north-east", "north", "north-west", "west", "south-west", "south", "south-east")
MOVES = np.array([0, *np.exp(2j * np.pi * np.arange(len(COMPASS)) / len(COMPASS))])
"""The velocity of each discrete action: stay, then the compass."""


def to_points(pairs: np.ndarray) -> np.ndarray:
    """[..., 2] -> [...]."""
    return np.ascontiguousarray(pairs, np.float64).view(np.complex128)[..., 0]


def to_pairs(points: np.ndarray) -> np.ndarray:
    """[...] -> float32 [..., 2]."""
    return np.asarray(points)[..., None].astype(np.complex64).view(np.float32)


def capped(vectors: np.ndarray, length: float) -> np.ndarray:
    """Shorten the vectors that are longer than `length`."""
    return vectors * (length / np.maximum(abs(vectors), length))


def in_ring(rng: np.random.Generator, count: int, inner: float, outer: float) -> np.ndarray:
    """Points drawn uniformly between two distances from the centre."""
    area, turn = rng.random((2, count))
    return np.sqrt(inner**2 + area * (outer**2 - inner**2)) * np.exp(2j * np.pi * turn)


def cheapest(points: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """The point of least cost in each row: [..., points] -> [...]."""
    return np.take_along_axis(points, costs.argmin(-1)[..., None], -1)[..., 0]

"""The normaliser's passes over rows [n, width], of which only the `visible` [n] count. NumPy is slow on short rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from entity_envs.compiling import compiled
from entity_envs.spec import mask_key


def visible_rows(entities: Mapping[str, Any], key: str) -> Any:
    """Which rows of "own", a group or a link count, for arrays or tensors: those that an agent in play sees."""
    if key == "own":
        return entities["alive"][..., 0] != 0 if "alive" in entities else entities["own"][..., :0].sum(-1) == 0
    shown = entities[mask_key(key)] != 0
    if "alive" not in entities:
        return shown
    alive = entities["alive"] != 0
    return shown & (alive if shown.ndim == alive.ndim else alive[..., None])  # A link has two axes of rows.


def as_rows(array: np.ndarray, visible: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The compiled passes check no bounds, but `reshape` does."""
    return np.require(array, np.float32, ["C", "W"]).reshape(visible.size, width), np.array(visible).ravel()


@compiled
def visible_moments(rows: np.ndarray, visible: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Each feature's mean and variance, and the number of rows."""
    counted = np.flatnonzero(visible)
    mean, variance = np.zeros(rows.shape[1]), np.zeros(rows.shape[1])
    for feature in range(rows.shape[1] if len(counted) else 0):
        # About one of the values, so that a large mean doesn't swamp the variance.
        origin, total, squares = np.float64(rows[counted[0], feature]), 0.0, 0.0
        for row in counted:
            total += rows[row, feature] - origin
            squares += (rows[row, feature] - origin) ** 2
        mean[feature] = origin + total / len(counted)
        variance[feature] = max(squares / len(counted) - (total / len(counted)) ** 2, 0.0)
    return mean, variance, len(counted)


@compiled
def standardized(
    rows: np.ndarray, visible: np.ndarray, mean: np.ndarray, scale: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    """(rows - mean) * scale within plus or minus `limits`, and zeros in the other rows. NaN stays NaN."""
    result = np.zeros(rows.shape, np.float32)
    for row in range(len(rows)):
        if visible[row]:
            for feature in range(rows.shape[1]):
                value, limit = (rows[row, feature] - mean[feature]) * scale[feature], limits[feature]
                result[row, feature] = limit if value > limit else -limit if value < -limit else value
    return result

"""mpe2's physics as compiled loops. `motion` [worlds, bodies, 4] holds each body's x, y, vx and vy."""

import math

import numpy as np

from entity_envs.compiling import compiled

TIME_STEP = 0.1
VELOCITY_KEPT = 0.75

_STIFFNESS = 100.0
_SOFTNESS = 0.001
_NEGLIGIBLE_GAP = 40 * _SOFTNESS
"""Bodies further apart than this push each other with less than 1e-18."""


@compiled
def advance(motion: np.ndarray, force: np.ndarray, radius: np.ndarray, top_speed: np.ndarray) -> None:
    """Take one step, in place. The bodies that move come first, then the other solid ones.

    :param force: [worlds, movers, 2], the thrust, to which contact forces are added in place
    :param radius: [solid bodies]
    :param top_speed: [movers]
    """
    n_movers = len(top_speed)
    for world in range(len(motion)):
        for a in range(n_movers):
            x, y = motion[world, a, 0], motion[world, a, 1]
            for b in range(a + 1, len(radius)):
                dx, dy = x - motion[world, b, 0], y - motion[world, b, 1]
                squared, reach = dx * dx + dy * dy, radius[a] + radius[b]
                # Two bodies at one point have no line of centres to be pushed along.
                if 0 < squared < (reach + _NEGLIGIBLE_GAP) ** 2:
                    distance = math.sqrt(squared)
                    overlap = _SOFTNESS * np.logaddexp(0.0, (reach - distance) / _SOFTNESS)
                    push = _STIFFNESS * overlap / distance
                    force[world, a, 0] += push * dx
                    force[world, a, 1] += push * dy
                    if b < n_movers:
                        force[world, b, 0] -= push * dx
                        force[world, b, 1] -= push * dy

        for a in range(n_movers):
            vx, vy = motion[world, a, 2], motion[world, a, 3]
            motion[world, a, 0] += TIME_STEP * vx
            motion[world, a, 1] += TIME_STEP * vy
            vx = VELOCITY_KEPT * vx + TIME_STEP * force[world, a, 0]
            vy = VELOCITY_KEPT * vy + TIME_STEP * force[world, a, 1]
            speed = math.sqrt(vx * vx + vy * vy)
            scale = top_speed[a] / speed if speed > top_speed[a] else 1.0
            motion[world, a, 2], motion[world, a, 3] = scale * vx, scale * vy


def proximity(motion: np.ndarray, bodies: slice, others: slice, reach: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """For each of `bodies`, its distance to the nearest of `others`, and how many are closer than `reach`.

    Both are [worlds, bodies]. A body that is among the others counts itself.
    """
    nearest, within = np.empty((2, len(motion), bodies.stop - bodies.start))
    _measure(motion, bodies.start, others.start, others.stop, reach, nearest, within)
    return nearest, within


@compiled
def _measure(
    motion: np.ndarray,
    first_body: int,
    start: int,
    stop: int,
    reach: float,
    nearest: np.ndarray,
    within: np.ndarray,
) -> None:
    for world in range(len(motion)):
        for row in range(nearest.shape[1]):
            x, y = motion[world, first_body + row, 0], motion[world, first_body + row, 1]
            least, count = math.inf, 0
            for other in range(start, stop):
                squared = (motion[world, other, 0] - x) ** 2 + (motion[world, other, 1] - y) ** 2
                least = min(least, squared)
                count += squared < reach * reach
            nearest[world, row], within[world, row] = math.sqrt(least), count

"""What random play shows about each position of a flat vector, and about each pair of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from entity_envs.discovery.play import Steps

MAX_SIZE = 1024
"""Of a vector. Time and memory grow with its square."""
_MOST_STEPS = 16_000
_N_FOLDS = 8
_SURE = 3
"""Standard errors."""


class Estimate(NamedTuple):
    """`slack` is how far chance may have moved the `value`. Either is NaN where too little was seen."""

    value: np.ndarray
    slack: np.ndarray

    def at(self, *index: object) -> "Estimate":
        return Estimate(self.value[index], self.slack[index])  # type: ignore[index]

    @np.errstate(all="ignore")
    def above(self, other: "Estimate") -> np.ndarray:
        """By how much it surely is."""
        return self.value - other.value - np.hypot(self.slack, other.slack)

    def gap(self, other: "Estimate") -> np.ndarray:
        return np.fmax(self.above(other), other.above(self))


class Evidence:
    """Vectors are [size], and matrices [size, size]. Statistics leave out a position's filler, which may hide it.

    :ivar filler: 0, or a whole number that is the position's only negative value
    :ivar rich: whether it takes several values besides the filler, unlike a flag or a constant
    :ivar implies: whether the second is hidden whenever the first is
    :ivar ties: correlations of values, of changes over a step, of values with changes, of sizes, and of being shown
    :ivar rate: the share of steps in which it changes. `pace` is the log of the mean change then, `spread` that of
        the mean deviation, and `scale` that of the mean size.
    :ivar response: [actions, size], the change that an action brings in its step and in the next
    :ivar follows: [actions, size], how well it tells an action's mask or shows its effect, where the best has 1
    """

    @np.errstate(all="ignore")
    def __init__(self, steps: Steps, *, discrete: bool) -> None:
        before, after = (each.reshape(len(each), -1) for each in steps[:2])
        playing = before.any(1) & after.any(1)  # Many games show zeros to the dead.
        kept = np.flatnonzero(playing if playing.sum() >= _N_FOLDS else np.ones_like(playing))
        kept = kept[:: 1 + len(kept) // _MOST_STEPS]
        self.before, self.values, self.legal, self.size = before[kept], after[kept], steps.legal[kept], after.shape[1]

        distinct = [np.unique(column) for column in self.values.T]
        self.filler = np.array([d[0] if (d < 0).sum() == 1 and d[0] % 1 == 0 else 0 for d in distinct], np.float32)
        self.shown = self.values != self.filler
        self.varies = np.array([len(each) > 1 for each in distinct])
        self.rich = np.array([len(each) for each in distinct]) - (~self.shown).any(0) > 1
        hidden = (~self.shown).astype(np.float32)
        least = np.minimum(hidden.sum(0), self.shown.sum(0))[:, None]
        self.implies = (hidden.T @ self.shown <= 0.01 * least) & (least >= 3)
        self.vanish_together = self.implies & self.implies.T & ~np.eye(self.size, dtype=bool)

        values = np.where(self.shown, self.values, np.nan)
        changes = np.where(self.before != self.filler, values - self.before, np.nan)
        moves = np.where(changes != 0, abs(changes), np.nan)
        # A few jumps, as when an entity is replaced, would drown the rest.
        changes = np.clip(changes, -3 * _mean(moves), 3 * _mean(moves)).astype(np.float32)
        self.mean, self.rate = _estimate(_mean, values), _estimate(lambda x: _mean(np.sign(abs(x))), changes)
        self.spread = _estimate(lambda x: np.log(_mean(x)), abs(values - self.mean.value))
        self.scale, self.pace = (_estimate(lambda x: np.log(_mean(x)), each) for each in (abs(values), moves))
        sizes = np.where(self.rich, abs(values), hidden)
        series = {"values": values, "changes": changes, "sizes": sizes, "shown": hidden}
        self.ties = {name: _estimate(lambda x: _correlations(x, x), each) for name, each in series.items()}
        self.ties["drive"] = _estimate(_correlations, values, changes)
        self.ties["driven"] = Estimate(*(each.T for each in self.ties["drive"]))
        self.rigidity, self.echo = _estimate(_rigidity, changes), _estimate(_mean, _repeated(values))

        # Less its mean, a random action depends on nothing that came before it.
        pushes = np.nan_to_num(steps.actions - steps.actions.sum(0) / steps.legal.sum(0)) * steps.legal
        # Where an action is a force, it may show only in the step after its own.
        recent = pushes + np.roll(pushes, 1, 0) * (before == np.roll(after, 1, 0)).all(1, keepdims=True)
        self._weigh_actions(pushes[kept], recent[kept], changes, discrete=discrete)

    def _weigh_actions(self, pushes: np.ndarray, recent: np.ndarray, changes: np.ndarray, *, discrete: bool) -> None:
        """What one choice alone changes is its target. What several change, as moves do, is a response."""
        effects = np.nan_to_num(abs(_correlations(pushes, changes)))
        slack = np.broadcast_to((1 + _SURE) / np.sqrt(np.isfinite(changes).sum(0)), effects.shape)
        runner_up = np.sort(np.vstack([effects, slack[:1] / 2]), 0)[-2]
        struck = (effects > 2 * runner_up + slack / 2) & self.rich & discrete
        unit = np.sqrt(_mean((changes - _mean(changes)) ** 2))
        self.response = Estimate(_correlations(recent, changes) * unit * ~struck.any(0), slack * unit)

        by_sight, by_size = (
            np.nan_to_num(abs(_correlations(self.legal.astype(np.float32), cue.astype(np.float32))))
            for cue in (self.before != self.filler, abs(self.before))
        )
        strongest = np.maximum(by_sight, by_size).max(1, keepdims=True)
        cues = (by_sight, (0.5 * strongest).clip(0.3)), (by_size, (0.9 * strongest).clip(0.3)), (effects * struck, 0)
        self.follows = np.zeros_like(effects)
        for fit, enough in cues:
            best = fit.max(1, keepdims=True)
            self.follows = np.maximum(self.follows, np.where(best > enough, fit / best, 0))


def _estimate(measure: Callable[..., np.ndarray], *arrays: np.ndarray) -> Estimate:
    """Neighbouring steps are alike, so the error comes from how far long stretches of play disagree."""
    value = measure(*arrays)
    squares, count = np.zeros_like(value), np.zeros_like(value)
    for fold in zip(*(np.array_split(array, _N_FOLDS) for array in arrays), strict=True):
        deviation = measure(*fold) - value
        squares += np.where(np.isfinite(deviation), deviation, 0) ** 2
        count += np.isfinite(deviation)
    return Estimate(value, np.where(count >= 3, _SURE * np.sqrt(squares / count / (count - 1)), np.nan))


def _mean(x: np.ndarray) -> np.ndarray:
    return np.nansum(x, 0) / np.isfinite(x).sum(0, dtype=np.float32)


def _correlations(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """[steps, m], [steps, n] -> [m, n], each over the steps in which neither is NaN."""
    same = x is y
    x, has_x = _centred(x)
    y, has_y = (x, has_x) if same else _centred(y)
    squares_x = _sums_where(x**2, has_y)
    squares_y = squares_x if same else _sums_where(y**2, has_x)
    counts = _sums_where(has_x.astype(np.float32), has_y)
    return np.where(counts >= 10, x.T @ y / np.sqrt(squares_x * squares_y.T), np.nan)


def _centred(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Less each column's mean, with 0 for NaN and for a constant. And where it wasn't NaN."""
    known = np.isfinite(x)
    return np.where(known & _spreads(x), x - _mean(x), 0), known


def _sums_where(terms: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """`terms.T @ counted`, [steps, m], [steps, n] -> [m, n]. Most columns count every step, and need no product."""
    sums = np.tile(terms.sum(0), (counted.shape[1], 1))
    partial = ~counted.all(0)
    sums[partial] = counted[:, partial].T.astype(terms.dtype) @ terms
    return sums.T


def _spreads(x: np.ndarray) -> np.ndarray:
    """Whether a column varies by more than rounding."""
    high, low = (extreme.reduce(x, 0, initial=np.nan) for extreme in (np.fmax, np.fmin))
    return high - low > 1e-4 * abs(high)


def _repeated(values: np.ndarray) -> np.ndarray:
    """[steps, size]: 1 where another position has the same value, as a goal has that of one of the landmarks."""
    order = values.argsort(1)
    same = np.pad(np.diff(np.take_along_axis(values, order, 1)) == 0, [(0, 0), (1, 1)])
    return np.where(np.isnan(values), values, np.take_along_axis(same[:, 1:] | same[:, :-1], order.argsort(1), 1))


def _rigidity(changes: np.ndarray) -> np.ndarray:
    """How nearly some other position changes just as this one does. The offsets of things at rest all do."""
    closest = np.nan_to_num(_correlations(changes, changes) * (1 - np.eye(changes.shape[1], dtype=np.float32))).max(1)
    return np.where(_spreads(changes), -np.log(1.01 - closest), np.nan)

"""Whether two rows of positions hold the same kind of entity."""

import numpy as np

from entity_envs.discovery.evidence import Estimate, Evidence

ALIKE = "are alike in their values and in how those change"
AIMED = "each have actions of their own"
VANISH = "vanish whole"
TYPED = "carry a constant that tells their type"
SORTED = "are sorted"
_OUT_OF_ORDER = 0.005
"""The share of steps in which sorted rows may be."""


class Likeness:
    """Rows that differ a little are of one kind only if something else says so. Rows that differ a lot never are.

    :ivar differ: [size, size], whether two positions surely differ a little
    :ivar clash: the same for a lot
    """

    @np.errstate(all="ignore")
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = seen = evidence
        rich, spread = np.outer(seen.rich, seen.rich), np.exp(seen.spread.value)
        rate, rigidity, scale, pace = map(_gaps, (seen.rate, seen.rigidity, seen.scale, seen.pace))
        clash = (rate > 0.4) | (rigidity > 1.8) | (np.fmax(scale, pace) > np.log(4))
        for response in map(Estimate, *seen.response):
            clash |= _gaps(response) > 0.4 * np.fmax.outer(abs(response.value), abs(response.value))
        differ = (rate > 0.1) | (rigidity > 0.5) | (_gaps(seen.spread) > 0.15) | (pace > 0.08)
        differ |= _gaps(seen.mean) > 0.3 * np.fmax.outer(spread, spread)
        differ |= _gaps(seen.echo) > 0.25
        self.clash = clash & rich
        self.differ = (differ | clash) & rich | (seen.rich[:, None] != seen.rich)
        self._pace_apart = np.nan_to_num(abs(seen.pace.value[:, None] - seen.pace.value)).clip(max=1)
        self._share = (seen.shown & seen.varies).mean(0)
        self._most_followed = seen.follows.max(0)
        self._has_companion = seen.vanish_together.any(1)
        self._sample = np.arange(0, len(seen.values), 1 + len(seen.values) // 1000)

    def reason(self, a: np.ndarray, b: np.ndarray) -> str | None:
        """Why the rows at positions `a` and `b` [features] are of one kind, or None if they aren't."""
        return self.reasons(a[None], b[None])[0]

    def reasons(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The same for many pairs of rows, [pairs, features] -> [pairs]. The methods below it take pairs too."""
        found = np.full(len(a), None)
        pairs = np.flatnonzero(self.clash[a, b].mean(1) <= 0.2)
        pairs = pairs[~self._ruled_out(a[pairs], b[pairs])]
        tests = {AIMED: self._aimed, ALIKE: self._alike, VANISH: self._vanish, TYPED: self._typed, SORTED: self._ranked}
        for reason, test in tests.items():
            if len(pairs):
                holds = test(a[pairs], b[pairs])
                found[pairs[holds]] = reason
                pairs = pairs[~holds]
        return found

    def _ruled_out(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        seen = self.evidence
        # Slots fill from the first, so a row that is seldom shown before one that always is, is a last one.
        ruled_out = (self._share[a].max(1) < 0.2) & (self._share[b].max(1) == 1)
        ours = self._most_followed[a].max(1)
        theirs = self._most_followed[b].max(1)
        ruled_out |= (np.maximum(ours, theirs) > 0.9) & (np.minimum(ours, theirs) < 0.6)  # Only one is a target.
        if self._has_companion.any():
            ruled_out |= seen.vanish_together[_crossed(a, b)].any((1, 2))
            # Parts that vanish apart are of two entities.
            bound = (seen.rich & self._has_companion)[a]
            implies = seen.implies[_crossed(a, a)]
            apart = ~(implies | implies.swapaxes(1, 2))
            ruled_out |= (apart & bound[:, :, None] & bound[:, None]).any((1, 2))
        return ruled_out

    def _aimed(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Some action follows `a`, and the next one `b`."""
        ours = self.evidence.follows[:, a].max(2)  # [actions, pairs]
        theirs = self.evidence.follows[:, b].max(2)
        return ((np.minimum(ours[:-1], theirs[1:]) > 0.6) & (np.diff(theirs - ours, axis=0) > 0.01)).any(0)

    def _alike(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        alike = ~self.differ[a, b].any(1)
        a, b = a[alike], b[alike]
        ties = self.evidence.ties["values"]
        first, second = np.triu_indices(a.shape[1])
        gaps = ties.at(a[:, first], a[:, second]).gap(ties.at(b[:, first], b[:, second]))
        alike[alike] = ~(gaps > 0.2).any(1)
        return alike

    def _vanish(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self.vanishes(a) & self.vanishes(b)

    def _typed(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        seen = self.evidence
        constants_differ = ~seen.varies[a] & ~seen.varies[b] & (seen.values[0, a] != seen.values[0, b])
        return self._differ_little(a, b) & constants_differ.any(1)

    def _ranked(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        ranked = self._differ_little(a, b)
        ranked[ranked] = self._sorted(a[ranked], b[ranked])
        return ranked

    def _differ_little(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        rich = self.evidence.rich
        return ~((rich[a] != rich[b]) | self.clash[a, b]).any(1)

    def plainly_alike(self, a: np.ndarray, b: np.ndarray) -> bool:
        """In a short sample, rows may pass as alike for lack of evidence. These were seen to change alike."""
        seen = self.evidence
        moving = (seen.rate.value[a] > 0.3) | (seen.rate.value[b] > 0.3)
        limits = (seen.rate, 0.15), (seen.pace, 0.2), (seen.rigidity, 0.5)
        close = all((abs(trait.value[a] - trait.value[b])[moving] < limit).all() for trait, limit in limits)
        return moving.any() and close and self.reason(a, b) == ALIKE

    def worth(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """How much each pair of positions speaks for its rows, if those are of one kind. Any two flags are alike."""
        seen = self.evidence
        closeness = 1 - 0.1 * self._pace_apart[a, b]
        return np.where(seen.rich[a] & seen.rich[b], closeness, 0.01) - 0.3 * self.differ[a, b]

    def vanishes(self, rows: np.ndarray) -> np.ndarray:
        """For each row, whether one feature takes all the others along, and some position anywhere does the same."""
        return (self.evidence.implies[_crossed(rows, rows)].all(2) & self._has_companion[rows]).any(1)

    def in_step(self, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        """For each three rows in a line, whether they depend on each other evenly, as x, y and the next x don't."""
        uneven = np.zeros(len(a), bool)
        for ties in (self.evidence.ties["values"], self.evidence.ties["changes"]):
            ab, bc, ac = ties.at(a, b), ties.at(b, c), ties.at(a, c)
            uneven |= (np.fmax(ab.gap(bc), np.minimum(ac.above(ab), ac.above(bc))) > 0.3).any(1)
        in_step = ~uneven
        in_step[uneven] = self._sorted(a[uneven], b[uneven]) & self._sorted(b[uneven], c[uneven])
        return in_step

    def _sorted(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """By a feature, by its size, or by the length of two. Features whose ranges lie apart don't count."""
        # A few steps show most pairs to be out of order, and far sooner than the whole sample.
        x, y, both = self._sort_keys(a, b, self._sample[:: 1 + len(self._sample) // 40])
        rises = ((x < y) & both[..., None]).sum(0)
        falls = ((x > y) & both[..., None]).sum(0)
        is_sorted = (np.minimum(rises, falls) < _OUT_OF_ORDER * len(self._sample)).any(1)
        for pair in np.flatnonzero(is_sorted):
            x, y, both = self._sort_keys(a[pair], b[pair], self._sample)
            is_sorted[pair] = _in_order(x[both], y[both])
        return is_sorted

    def _sort_keys(self, a: np.ndarray, b: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What each row may be sorted by, [steps, ..., keys], and whether both rows are shown, [steps, ...]."""
        steps = steps.reshape(-1, *[1] * a.ndim)
        keys = []
        for row in (self.evidence.values[steps, a], self.evidence.values[steps, b]):
            keys.append(np.concatenate([row, abs(row), np.hypot(row[..., 1:], row[..., :-1])], -1))
        shown = self.evidence.shown
        return keys[0], keys[1], shown[steps, a].any(-1) & shown[steps, b].any(-1)


def _in_order(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether some key of the two rows, [steps, keys], nearly always has the same order."""
    if len(x) < 50:
        return False
    rises = (x < y).mean(0)
    falls = (x > y).mean(0)
    keys = (np.minimum(rises, falls) < _OUT_OF_ORDER) & (rises + falls > 0.3)
    if not keys.any():
        return False
    low, high = np.quantile([x[:, keys], y[:, keys]], [0.1, 0.9], axis=1)
    return bool((low.max(0) < high.min(0)).any())


def _crossed(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index of each feature of a row against each of the other's: [pairs, features, features]."""
    return a[:, :, None], b[:, None, :]


def _gaps(trait: Estimate) -> np.ndarray:
    """[size] -> [size, size]"""
    return trait.at(slice(None), None).gap(trait)

"""Whether two rows of positions hold the same kind of entity."""

import numpy as np

from entity_envs.discovery.evidence import Estimate, Evidence

ALIKE = "are alike in their values and in how those change"
AIMED = "each have actions of their own"
VANISH = "vanish whole"
TYPED = "carry a constant that tells their type"
SORTED = "are sorted"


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
        self._sample = slice(None, None, 1 + len(seen.values) // 1000)

    def reason(self, a: np.ndarray, b: np.ndarray) -> str | None:
        """Why the rows at positions `a` and `b` [features] are of one kind, or None if they aren't."""
        seen = self.evidence
        if self.clash[a, b].mean() > 0.2 or seen.vanish_together[np.ix_(a, b)].any():
            return None
        bound = a[seen.rich[a] & seen.vanish_together[a].any(1)]
        implies = seen.implies[np.ix_(bound, bound)]
        if not (implies | implies.T).all():  # Parts that vanish apart are of two entities.
            return None
        if self._share[a].max() < 0.2 and self._share[b].max() == 1:  # Slots fill from the first, so `a` is a last one.
            return None
        ours, theirs = seen.follows[:, a].max(1), seen.follows[:, b].max(1)
        if max(ours.max(), theirs.max()) > 0.9 and min(ours.max(), theirs.max()) < 0.6:  # Only one is a target.
            return None
        # Some action follows `a`, and the next one `b`.
        if ((np.minimum(ours[:-1], theirs[1:]) > 0.6) & (np.diff(theirs - ours) > 0.01)).any():
            return AIMED
        ties = seen.ties["values"]
        if not self.differ[a, b].any() and not (ties.at(*np.ix_(a, a)).gap(ties.at(*np.ix_(b, b))) > 0.2).any():
            return ALIKE
        if self.vanishes(a) and self.vanishes(b):
            return VANISH
        if (seen.rich[a] != seen.rich[b]).any() or self.clash[a, b].any():
            return None
        if (~seen.varies[a] & ~seen.varies[b] & (seen.values[0, a] != seen.values[0, b])).any():
            return TYPED
        return SORTED if self._sorted(a, b) else None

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

    def vanishes(self, row: np.ndarray) -> bool:
        """Whether one of its features takes all the others along, and some position anywhere does just the same."""
        seen = self.evidence
        return bool((seen.implies[np.ix_(row, row)].all(1) & seen.vanish_together[row].any(1)).any())

    def in_step(self, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> bool:
        """Whether three rows in a line depend on each other evenly, as x, y and the next x don't."""
        for ties in (self.evidence.ties["values"], self.evidence.ties["changes"]):
            ab, bc, ac = ties.at(a, b), ties.at(b, c), ties.at(a, c)
            if (np.fmax(ab.gap(bc), np.minimum(ac.above(ab), ac.above(bc))) > 0.3).any():
                return self._sorted(a, b) and self._sorted(b, c)
        return True

    def _sorted(self, a: np.ndarray, b: np.ndarray) -> bool:
        """By a feature, by its size, or by the length of two. Features whose ranges lie apart don't count."""
        values, shown = self.evidence.values[self._sample], self.evidence.shown[self._sample]
        both = values[shown[:, a].any(1) & shown[:, b].any(1)]
        if len(both) < 50:
            return False
        x, y = (np.hstack([row, abs(row), np.hypot(row[:, 1:], row[:, :-1])]) for row in (both[:, a], both[:, b]))
        rises, falls = (x < y).mean(0), (x > y).mean(0)
        keys = np.flatnonzero((np.minimum(rises, falls) < 0.005) & (rises + falls > 0.3))
        ranges = (np.quantile([x[:, key], y[:, key]], [0.1, 0.9], axis=1) for key in keys)
        return any(low.max() < high.min() for low, high in ranges)


def _gaps(trait: Estimate) -> np.ndarray:
    """[size] -> [size, size]"""
    return trait.at(slice(None), None).gap(trait)

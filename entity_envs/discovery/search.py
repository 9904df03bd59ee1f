"""Finding the blocks of like rows in a flat vector, and the blocks that belong to the same entities."""

from collections.abc import Iterator
from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from entity_envs.discovery.evidence import Evidence
from entity_envs.discovery.likeness import ALIKE, VANISH, Likeness

_WIDEST_ROW = 48
_COST_OF_A_BLOCK = 0.2


class Candidate(NamedTuple):
    """Blocks of positions, each [rows, features]. Those `guessed` are among them only because they lie next door."""

    blocks: list[np.ndarray]
    guessed: list[np.ndarray]

    @property
    def columns(self) -> np.ndarray:
        return np.hstack(self.blocks)

    @property
    def by_feature(self) -> bool:
        """Whether each block holds one feature."""
        return all(block.shape[1] == 1 for block in self.blocks)


def block_at(start: int, n_rows: int, width: int) -> np.ndarray:
    return start + np.arange(n_rows * width).reshape(n_rows, width)


def best_blocks(likeness: Likeness, table_width: int | None = None) -> list[np.ndarray]:
    """Those that don't overlap and explain most, the best first. In a table, only its own rows are tried."""
    size = likeness.evidence.size
    widths = [table_width] if table_width else range(1, min(size // 2, _WIDEST_ROW) + 1)
    neighbours = _Neighbours(likeness)
    ending_at: list[list[_Runs]] = [[] for _ in range(size + 1)]
    for width in widths:
        for runs in neighbours.runs(width, table_width or 1):
            ending_at[runs.end].append(runs)

    # For each start of the vector, the best blocks within it as (worth, start, rows, width), and their whole worth.
    chosen: list[list[tuple[float, int, int, int]]] = [[]]
    totals = np.zeros(size + 1)
    for end in range(1, size + 1):
        chosen.append(chosen[-1])
        totals[end] = totals[end - 1]
        for runs in ending_at[end]:
            # Of equals the later wins, since flags that are never set tend to end a row.
            worths = runs.worths - _COST_OF_A_BLOCK + 1e-6 * runs.starts
            best = (totals[runs.starts] + worths).argmax()
            start = runs.starts[best]
            if totals[start] + worths[best] > totals[end]:
                totals[end] = totals[start] + worths[best]
                chosen[end] = [*chosen[start], (worths[best], start, (end - start) // runs.width, runs.width)]
    return [block_at(*block[1:]) for block in sorted(chosen[-1], reverse=True)]


class _Runs(NamedTuple):
    """The blocks of one width that have one end, by their `starts`."""

    width: int
    end: int
    starts: np.ndarray
    worths: np.ndarray


class _Neighbours:
    """Compares each row of a width with the one after it. Arrays have an entry for each start of such a pair."""

    def __init__(self, likeness: Likeness) -> None:
        self._likeness = likeness
        self._reasons: dict[int, np.ndarray] = {}

    def runs(self, width: int, stride: int) -> Iterator[_Runs]:
        """The blocks whose neighbouring rows are of one kind."""
        rows = self._rows(width)
        worths = self._likeness.worth(rows, rows + width).sum(1)
        linked = (worths > 0.25 * min(width, 2)) & (rows[:, 0] % stride == 0)
        linked &= self._reasons_at(width).astype(bool) & ~self._is_several(width)

        alike = linked & (self._reasons_at(width) == ALIKE)
        middles = rows[width:][alike[width:] & alike[:-width]]
        uneven = set(middles[~self._likeness.in_step(middles - width, middles, middles + width), 0])

        found: dict[int, _Runs] = {}
        for at in np.flatnonzero(linked).tolist():
            starts, totals = np.array([at]), np.zeros(1)
            if at - width in found and at not in uneven:
                starts = np.append(found[at - width].starts, starts)
                totals = np.append(found[at - width].worths, totals)
            # What vanishes with the new row is of the same entity, so it can't be in an earlier row.
            companions = np.flatnonzero(self._likeness.evidence.vanish_together[rows[at] + width, :at].any(0))
            allowed = starts > companions.max(initial=-1)
            found[at] = _Runs(width, at + 2 * width, starts[allowed], totals[allowed] + worths[at])
            yield found[at]

    def _rows(self, width: int) -> np.ndarray:
        """[starts, width]"""
        return np.arange(self._likeness.evidence.size - 2 * width + 1)[:, None] + np.arange(width)

    def _reasons_at(self, width: int) -> np.ndarray:
        if width not in self._reasons:
            rows = self._rows(width)
            self._reasons[width] = self._likeness.reasons(rows, rows + width)
        return self._reasons[width]

    def _is_several(self, width: int) -> np.ndarray:
        """Whether a row is itself made of like rows, of two features or more."""
        rows = self._rows(width)
        several = np.zeros(len(rows), bool)
        for narrower in range(2, width // 2 + 1):
            if width % narrower == 0:
                alike = self._reasons_at(narrower) == ALIKE
                several |= alike[rows[:, :-narrower:narrower]].all(1)
        return several


def candidates(likeness: Likeness, table_width: int | None = None) -> list[Candidate]:
    """Each of the best blocks, with all that belongs to its rows. They come in the order of the vector."""
    seen, seeds = likeness.evidence, best_blocks(likeness, table_width)
    free, found, lone = np.ones(seen.size, bool), [], []
    if table_width:  # A table's row holds all of its entity.
        for seed in seeds:
            free[seed] = False
        return [Candidate([_with_unused_rows(seed, free, seen)], []) for seed in sorted(seeds, key=np.min)]
    while seeds:
        seed = seeds.pop(0)
        if len(seed) < 2 or not free[seed].all() or not seen.rich[seed].any():
            continue
        blocks, left = [_with_unused_rows(seed, free, seen)], free.copy()
        while True:
            left[blocks[-1]] = False
            owners, n_rows = _owners(np.hstack(blocks), seen), len(blocks[0])
            peers = [block for block in seeds if len(block) == n_rows and left[block].all()]
            tied = [block for block in peers if (np.arange(n_rows) == owners[block].T).all(1).any()]
            if not (further := tied or _owned(owners, n_rows, left, likeness)):
                break
            blocks.append(further[0])
        if cut := _cut(seed, left, seeds, likeness):
            seeds[:0] = seed[:cut], seed[cut:]
        elif len(blocks) == seed.shape[1] == 1:  # It waits, since it may be two features of rows that are yet to come.
            lone.append(seed)
        else:
            found.append(Candidate(sorted(blocks, key=np.min), []))
            free = left
    return _joined_side_by_side(found + [Candidate([seed], []) for seed in lone if free[seed].all()])


def _with_unused_rows(block: np.ndarray, free: np.ndarray, seen: Evidence) -> np.ndarray:
    """Slots that fill from the first may go on beyond the last that random play used."""
    (n_rows, width), shares = block.shape, seen.shown[:, block].any(2).mean(0)
    unused = free & (seen.shown.mean(0) < 0.01)
    while shares[-1] < shares[0] / 4 and unused[block[0, 0] + n_rows * width :][:width].sum() == width:
        n_rows += 1
    return block_at(block[0, 0], n_rows, width)


def _owners(columns: np.ndarray, seen: Evidence, times: float = 1) -> np.ndarray:
    """For each position, the row on which it surely depends most, and `times` as much as on a middling one. Or -1."""
    leads = []
    for ties in seen.ties.values():
        strength = np.nan_to_num(abs(ties.value[columns]))  # [rows, features, size]
        ranked = np.sort(strength, 0)
        rival = np.maximum(ranked[-2], times * ranked[(len(ranked) - 1) // 2])
        leads.append(strength - np.nan_to_num(ties.slack[columns], nan=1) - rival)
    lead = np.max(leads, (0, 2))
    return np.where(lead.max(0) > 0.03, lead.argmax(0), -1)


def _owned(owners: np.ndarray, n_rows: int, free: np.ndarray, likeness: Likeness) -> list[np.ndarray]:
    """Blocks in which all that varies depends on the right row, the fullest first. `owners` has rows, or -1."""
    seen, rows, found = likeness.evidence, np.arange(n_rows)[:, None], []
    for width in range(1, min(seen.size // n_rows, _WIDEST_ROW) + 1):
        blocks = np.arange(seen.size - n_rows * width + 1)[:, None, None] + block_at(0, n_rows, width)
        right = owners[blocks] == rows
        fits = (free[blocks] & (right | ~seen.varies[blocks])).all((1, 2))
        fits &= right.any(2).sum(1) >= max(n_rows // 2, min(n_rows, 2))
        found += [block for block in blocks[fits] if not likeness.clash[block[:-1], block[1:]].any()]
    return sorted(found, key=lambda block: -seen.varies[block].sum())


def _cut(block: np.ndarray, free: np.ndarray, others: list[np.ndarray], likeness: Likeness) -> int:
    """Where rows that have further features elsewhere meet rows that have none. 0 if nowhere."""
    owners = _owners(block, likeness.evidence, times=2.5)
    for other in others:  # Rows of another kind are no features of these.
        owners[other] = owners[other] if other.shape[1] == 1 or (owners[other] >= 0).any(1).all() else -1
    for n_rows in range(len(block) - 1, 0, -1):
        for first, cut in ((0, n_rows), (len(block) - n_rows,) * 2):
            owned = np.isin(first + np.arange(n_rows), owners[free]).all()
            if owned and likeness.reason(block[cut - 1], block[cut]) in (ALIKE, VANISH):
                further = _owned(owners - first, n_rows, free, likeness)
                if further and likeness.evidence.varies[further[0]].sum() > 1:
                    return cut
    return 0


def _joined_side_by_side(found: list[Candidate]) -> list[Candidate]:
    """Features that are given one at a time needn't depend on each other, as dx and dy don't."""
    for first, second in permutations([each for each in found if each.by_feature], 2):
        for a, b in product(first.blocks, second.blocks):
            if len(a) == len(b) and a.max() + 1 == b.min():
                blocks, guessed = sorted(first.blocks + second.blocks, key=np.min), [*first.guessed, *second.guessed, b]
                rest = [each for each in found if each is not first and each is not second]
                return _joined_side_by_side([Candidate(blocks, guessed), *rest])
    return sorted(found, key=lambda each: each.columns.min())

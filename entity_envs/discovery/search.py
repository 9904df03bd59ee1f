"""Finding the blocks of like rows in a flat vector, and the blocks that belong to the same entities."""

from collections.abc import Iterator
from itertools import pairwise, permutations, product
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
    ending_at: list[list[tuple[float, int, int, int]]] = [[] for _ in range(size + 1)]
    for width in [table_width] if table_width else range(1, min(size // 2, _WIDEST_ROW) + 1):
        for worth, start, n_rows in _blocks_of_width(likeness, width, table_width or 1):
            # Of equals the later wins, since flags that are never set tend to end a row.
            ending_at[start + n_rows * width].append((worth - _COST_OF_A_BLOCK + 1e-6 * start, start, n_rows, width))
    best: list[tuple[float, list[tuple[float, int, int, int]]]] = [(0, [])]
    for blocks in ending_at[1:]:
        best.append(max([best[-1], *((best[b[1]][0] + b[0], [*best[b[1]][1], b]) for b in blocks)]))
    return [block_at(*block[1:]) for block in sorted(best[-1][1], reverse=True)]


def _blocks_of_width(likeness: Likeness, width: int, stride: int) -> Iterator[tuple[float, int, int]]:
    """The worth, start and number of rows of each block whose neighbouring rows are of one kind."""
    seen, links = likeness.evidence, {}
    for start in range(0, seen.size - 2 * width + 1, stride):
        a, b = block_at(start, 2, width)
        worth = likeness.worth(a, b).sum()
        if worth > 0.25 * min(width, 2) and (reason := likeness.reason(a, b)) and not _is_several(a, likeness):
            links[start] = float(worth), reason
    uneven = {
        start
        for start in links
        if links[start][1] == links.get(start - width, (0, None))[1] == ALIKE
        and not likeness.in_step(*block_at(start - width, 3, width))
    }
    for start in links:
        total, at = 0.0, start
        while at in links and (at == start or at not in uneven):
            if seen.vanish_together[start:at, at + width : at + 2 * width].any():
                break
            total, at = total + links[at][0], at + width
            yield total, start, (at - start) // width + 1


def _is_several(row: np.ndarray, likeness: Likeness) -> bool:
    """Whether it is itself made of like rows, of two features or more."""
    splits = (row.reshape(-1, width) for width in range(2, len(row) // 2 + 1) if len(row) % width == 0)
    return any(all(likeness.reason(a, b) == ALIKE for a, b in pairwise(rows)) for rows in splits)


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

"""Finding the blocks of like rows in a flat vector, and the blocks that belong to the same entities."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from entity_envs.discovery.likeness import ALIKE, Likeness

_WIDEST_ROW = 48
_COST_OF_A_BLOCK = 0.2


class Candidate(NamedTuple):
    """Blocks of positions, each [rows, features]. Those `guessed` are among them only because they lie next door."""

    blocks: list[np.ndarray]
    guessed: list[np.ndarray]

    @property
    def columns(self) -> np.ndarray:
        return np.hstack(self.blocks)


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
        if (worth := likeness.worth(a, b).sum()) > 0.25 * min(width, 2) and (reason := likeness.reason(a, b)):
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


def grown(seed: np.ndarray, others: list[np.ndarray], free: np.ndarray, likeness: Likeness) -> Candidate:
    """The `seed` with all that belongs to its rows, among the `others` of the best blocks and the `free` positions."""
    found, free = Candidate([seed], []), free.copy()
    while True:
        free[found.columns] = False
        owners, rows = _owners(found.columns, likeness), np.arange(len(seed))[:, None]
        peers = [block for block in others if len(block) == len(seed) and free[block].all()]
        tied = [block for block in peers if (owners[block] == rows).all(0).any()]
        edges = {edge for block in found.blocks if block.shape[1] == 1 for edge in (block[0, 0] - 1, block[-1, 0] + 1)}
        beside = [block for block in peers if block.shape[1] == 1 and edges & {block[0, 0], block[-1, 0]}]
        if (block := next(iter(tied), None)) is None and (block := _owned(owners, len(seed), free, likeness)) is None:
            if not beside:
                return Candidate(sorted(found.blocks, key=np.min), found.guessed)
            found.guessed.append(block := beside[0])
        found.blocks.append(block)


def _owners(columns: np.ndarray, likeness: Likeness) -> np.ndarray:
    """For each position, the row on which it surely depends more than on any other, or -1."""
    leads = []
    for ties in likeness.evidence.ties.values():
        strength = np.nan_to_num(abs(ties.value[columns]))  # [rows, features, size]
        leads.append(strength - np.nan_to_num(ties.slack[columns], nan=1) - np.sort(strength, 0)[-2])
    lead = np.max(leads, (0, 2))
    return np.where(lead.max(0) > 0.03, lead.argmax(0), -1)


def _owned(owners: np.ndarray, n_rows: int, free: np.ndarray, likeness: Likeness) -> np.ndarray | None:
    """The first block in which all that varies depends on the right row."""
    seen = likeness.evidence
    for width in range(1, _WIDEST_ROW + 1) if (free & (owners >= 0)).any() else ():
        for start in np.flatnonzero(free[: max(seen.size - n_rows * width + 1, 0)]).tolist():
            block = block_at(start, n_rows, width)
            right = owners[block] == np.arange(n_rows)[:, None]
            fits = free[block].all() and (right | ~seen.varies[block]).all() and 2 * right.any(1).sum() >= n_rows
            if fits and not likeness.clash[block[:-1], block[1:]].any():
                return block
    return None

"""The spec and layout that the evidence suggests for one role, with its reasons and doubts."""

from collections import Counter
from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np

from entity_envs.discovery.evidence import MAX_SIZE, Evidence
from entity_envs.discovery.likeness import ALIKE, Likeness
from entity_envs.discovery.play import Role
from entity_envs.discovery.search import Candidate, best_blocks, block_at, grown
from entity_envs.errors import EntityError
from entity_envs.spec import ActionGroup, EntitySpec, Group, Invariant, Targeted
from entity_envs.wrappers.layout import Block, Layout


class Proposal:
    """A feature is named for the position of its first row, as in "f12".

    :param prefix: of the groups' names
    :ivar notes: for each group, what speaks for it
    :ivar doubts: what a person should look at
    """

    def __init__(self, role: Role, prefix: str = "") -> None:
        self.columns: dict[str, np.ndarray] = {}
        self.notes: dict[str, list[str]] = {}
        self.doubts: list[str] = []
        self._role, shape = role, role.steps.after.shape[1:]
        self._names = [f"f{position}" for position in range(np.prod(shape, dtype=int))]
        self._fillers: dict[str, list[float]] = {}
        self._aims: dict[int, tuple[str, int, int]] = {}
        found = []
        if len(shape) == 3 and np.sort(shape)[1] > 2 and role.steps.after.size:
            self.doubts.append(f"An observation of shape {shape} looks like an image. If it holds cells, use a Grid.")
        elif not 0 < len(self._names) <= MAX_SIZE:
            raise EntityError(f"discover takes 1 to {MAX_SIZE:,} numbers, but the observation has the shape {shape}.")
        elif not np.isfinite(role.steps.after).all() or not np.isfinite(role.steps.before).all():
            raise EntityError(f"The observations of {role.agents} hold NaN or infinity, which a layout can't hide.")
        else:
            self._seen = Evidence(role.steps, discrete=role.discrete)
            self._likeness = Likeness(self._seen)
            found = (len(shape) == 2 and shape[1] > 1 and self._search(shape[1])) or self._search(None)
        named = {f"{prefix}group_{i}": each for i, each in enumerate(sorted(found, key=lambda c: c.columns.min()))}
        for name, candidate in named.items():
            self._describe(name, candidate)
        self.spec, self.layout = self._declare(named)

    def _search(self, table_width: int | None) -> list[Candidate]:
        seen, blocks, found = self._seen, best_blocks(self._likeness, table_width), []
        free, refused = np.ones(seen.size, bool), []
        for block in blocks:
            if free[block].all() and seen.rich[block].any():
                candidate = grown(self._with_unused_rows(block, free), blocks, free, self._likeness)
                if objection := self._objection(candidate):
                    refused.append((block, objection))
                else:
                    found.append(candidate)
                    free[candidate.columns] = False
        self.doubts = [f"{_span(block)} are alike, but {why}." for block, why in refused if free[block].all()]
        return found

    def _with_unused_rows(self, block: np.ndarray, free: np.ndarray) -> np.ndarray:
        """Slots that fill from the first may go on beyond the last that random play used."""
        seen, (n_rows, width) = self._seen, block.shape
        shares = seen.shown[:, block].any(2).mean(0)
        unused = free & (seen.shown.mean(0) < 0.01)
        while shares[-1] < shares[0] / 4 and unused[block[0, 0] + n_rows * width :][:width].sum() == width:
            n_rows += 1
        return block_at(block[0, 0], n_rows, width)

    def _objection(self, candidate: Candidate) -> str | None:
        """Much that is no set has like rows too."""
        seen, at = self._seen, candidate.columns
        for later, earlier in ((at[1:], at[:-1]), (at[:-1], at[1:])):
            if (seen.values[:, later] == seen.before[:, earlier]).mean() > 0.99 > (seen.values == seen.before).mean():
                return "each row repeats its neighbour a step later, as stacked frames do"
        if self._aim(at) and (len(at) > 2 or at.shape[1] > 1):
            return None
        rich = at[:, seen.rich[at].any(0)]
        if all(block.shape[1] == 1 for block in candidate.blocks):
            ties = np.nan_to_num(seen.ties["shown" if self._filler(at) else "values"].value[np.ix_(*[rich[:, 0]] * 2)])
            if len(at) > 4 and np.diag(ties, 1).min() > np.median(ties[np.triu_indices(len(at), 2)]) + 0.1:
                return "neighbours depend on each other most, as the rays of a sensor do. Their order matters"
            responds = (abs(seen.response.value) > seen.response.slack)[:, rich].all(1).any()
            if len(at) <= 3 and not responds and not self._filler(at):
                return "they may be the components of a vector"
        if rich.shape[1] < 2 and not (seen.varies[at].any(0).sum() > 1 and self._filler(at)):
            return "nothing shows how they form rows. They may be entities, or only numbers of one kind"
        return None

    def _filler(self, at: np.ndarray) -> list[float]:
        """The row that stands for no entity, if there is one."""
        seen, filler = self._seen, self._seen.filler[at].min(0)
        is_filler = seen.values[:, at] == filler  # [steps, rows, features]
        whole = any(map(self._likeness.vanishes, at)) and is_filler.all(2).any()
        return filler.tolist() if whole and at.shape[1] > 1 else []

    def _aim(self, at: np.ndarray) -> tuple[int, int] | None:
        """The first of the actions that follow these rows in order, and how many each has."""
        follows = self._seen.follows[:, at].max(2)  # [actions, rows]
        for size in range(len(follows) // len(at), 0, -1):
            rows = np.repeat(np.arange(len(at)), size)
            for part in self._role.blank.part_slices:
                for first in range(part.start, part.stop - len(rows) + 1):
                    fit = follows[first : first + len(rows)]
                    if (fit[np.arange(len(rows)), rows] > 0.97).all() and (fit > 0.97).sum() < 1.5 * len(rows):
                        return first, size
        return None

    def _describe(self, name: str, candidate: Candidate) -> None:
        seen, at = self._seen, candidate.columns
        self.columns[name] = at
        reasons = Counter(self._likeness.reason(a, b) or "were too rare to compare" for a, b in pairwise(at))
        notes = self.notes[name] = [f"{len(at)} rows of {at.shape[1]}, at {', '.join(map(_span, candidate.blocks))}."]
        notes += [f"{n} of {len(at) - 1} pairs of neighbouring rows {why}." for why, n in reasons.most_common()]
        if len(candidate.blocks) > len(candidate.guessed) + 1:
            notes.append("Its blocks depend on each other row by row.")
        self.doubts += [f"{_span(block)} are in {name} only since they lie beside it." for block in candidate.guessed]
        hidden = np.zeros((len(seen.before), len(at)), bool)
        if filler := self._filler(at):
            self._fillers[name], hidden = filler, (seen.before[:, at] == filler).all(2)
            notes.append(f"{hidden.mean():.0%} of its rows were hidden as {filler if any(filler) else 'zeros'}.")
        if aim := self._aim(at):
            actions = slice(aim[0], aim[0] + aim[1] * len(at))
            if (seen.legal[:, actions] & hidden.repeat(aim[1], 1)).any():
                self.doubts.append(f"Actions from {aim[0]} on follow the rows of {name}, but are legal on hidden ones.")
            else:
                self._aims |= dict.fromkeys(range(actions.start, actions.stop), (name, *aim))
                notes.append(f"The masks or the effects of actions {actions.start}-{actions.stop - 1} follow its rows.")
        if set(reasons) != {ALIKE} and not aim:
            self.doubts.append(f"The rows of {name} differ somewhat. If nothing in a row tells its kind, split it.")
        self._name_offsets(name, at)

    def _name_offsets(self, name: str, at: np.ndarray) -> None:
        """The agent's own move changes the offsets of all rows at once, and each axis in a way of its own."""
        seen = self._seen
        response = np.nan_to_num(seen.response.value)[:, at].mean(1)  # [actions, features]
        together = np.nan_to_num(seen.ties["changes"].value[at[:-1], at[1:]]).mean(0)
        signed = (seen.values[:, at] * seen.shown[:, at]).min((0, 1)) < 0
        likely = signed & (together > 0.1) & (abs(response).max(0) > seen.response.slack[0, at].min(0))
        for x, y in pairwise(np.flatnonzero(likely)):
            if y == x + 1 and abs(np.corrcoef(response[:, x], response[:, y])[0, 1]) < 0.7:
                self._names[at[0, x]], self._names[at[0, y]] = "dx", "dy"
                self.notes[name].append("dx and dy change in all rows when the agent acts, so they may be offsets.")
                return

    def _declare(self, named: dict[str, Candidate]) -> tuple[EntitySpec, Layout]:
        def names(positions: np.ndarray) -> list[str]:
            return [self._names[position] for position in positions]

        own = np.setdiff1d(np.arange(len(self._names)), [p for at in self.columns.values() for p in at.ravel()])
        features = {"own": names(own), **{name: names(at[0]) for name, at in self.columns.items()}}
        stretches = [("own", run) for run in np.split(own, np.flatnonzero(np.diff(own) > 1) + 1) if len(run)]
        stretches += [(name, block[0]) for name, candidate in named.items() for block in candidate.blocks]
        stretches.sort(key=lambda stretch: stretch[1][0])
        blocks = [Block(key, None if names(run) == features[key] else names(run)) for key, run in stretches]
        zeros = [name for name, filler in self._fillers.items() if not any(filler)]
        layout = Layout(blocks, zeros, hide_rows={k: row for k, row in self._fillers.items() if any(row)})
        groups = {name: Group(len(at), features[name]) for name, at in self.columns.items()}
        spec, blank = EntitySpec(features["own"], groups), self._role.blank
        if not self._aims:
            return spec, layout
        parts = {part: self._actions(span) for part, span in zip(blank.actions_by_part, blank.part_slices, strict=True)}
        return replace(spec, actions=parts if blank.parts else parts["action"]), layout

    def _actions(self, span: slice) -> list[ActionGroup]:
        runs = [(aim, list(run)) for aim, run in groupby(range(span.start, span.stop), self._aims.get)]
        return [
            Targeted(f"a{run[0]}", aim[0], aim[2]) if aim else Invariant(f"a{run[0]}", len(run)) for aim, run in runs
        ]


def _span(block: np.ndarray) -> str:
    return f"{block.min()}-{block.max()}"

"""The spec and layout that the evidence suggests for one role, with its reasons and doubts."""

import math
from collections import Counter
from dataclasses import replace
from itertools import combinations, groupby, pairwise

import numpy as np

from entity_envs.discovery.evidence import MAX_SIZE, Evidence
from entity_envs.discovery.likeness import ALIKE, Likeness
from entity_envs.discovery.play import Role
from entity_envs.discovery.search import Candidate, candidates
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
        check_shape(shape)
        self._names = [f"f{position}" for position in range(math.prod(shape))]
        self._fillers: dict[str, list[float]] = {}
        self._aims: dict[int, tuple[str, int, int]] = {}
        found = []
        if _is_image(shape):
            self.doubts.append(f"An observation of shape {shape} looks like an image. If it holds cells, use a Grid.")
        elif not np.isfinite(role.steps.after).all() or not np.isfinite(role.steps.before).all():
            raise EntityError(f"The observations of {role.agents} hold NaN or infinity, which a layout can't hide.")
        else:
            self._seen = Evidence(role.steps, discrete=role.discrete)
            self._likeness = Likeness(self._seen)
            found = (len(shape) == 2 and shape[1] > 1 and self._search(shape[1])) or self._search(None)
        named = {f"{prefix}group_{i}": each for i, each in enumerate(found)}
        for name, candidate in named.items():
            self._describe(name, candidate)
        for (first, a), (second, b) in combinations(self.columns.items(), 2):
            if len(a) == len(b) and not self._fillers.keys() & {first, second}:
                self.doubts.append(f"{first} and {second} have as many rows, so they may describe the same entities.")
        self.spec, self.layout = self._declare(named)

    def _search(self, table_width: int | None) -> list[Candidate]:
        judged = [(each, self._objection(each)) for each in candidates(self._likeness, table_width)]
        self.doubts = [f"{_spans(each.blocks)} hold like numbers, but {why}." for each, why in judged if why]
        return [each for each, why in judged if not why]

    def _objection(self, candidate: Candidate) -> str | None:
        """Much that is no set has like rows too."""
        seen, at = self._seen, candidate.columns
        for later, earlier in ((at[1:], at[:-1]), (at[:-1], at[1:])):
            if (seen.values[:, later] == seen.before[:, earlier]).mean() > 0.99 > (seen.values == seen.before).mean():
                return "each row repeats its neighbour a step later, as stacked frames do"
        if self._aim(at) and (len(at) > 2 or at.shape[1] > 1):
            return None
        rich = at[:, seen.rich[at].any(0)]
        lively = self._filler(at) or (abs(seen.response.value) > seen.response.slack)[:, rich].all(1).any()
        if candidate.by_feature and rich.size:
            ties = seen.ties["values" if seen.shown[:, rich].mean() > 0.9 else "shown"].value[np.ix_(*[rich[:, 0]] * 2)]
            if len(at) > 4 and np.diag(ties, 1).min() > np.median(ties[np.triu_indices(len(at), 2)]) + 0.1:
                return "neighbours depend on each other most, as the rays of a sensor do, so their order matters"
            if not lively and (len(at) == 2 or at.shape in ((3, 1), (3, 2))):
                return "they may be the components of a vector"
        if rich.shape[1] < 2 and not (seen.varies[at].any(0).sum() > 1 and self._filler(at)):
            return "nothing shows how they form rows. They may be entities, or only numbers of one kind"
        if not any(self._likeness.reasons(at[:-1], at[1:])) or (not lively and self._by_chance(rich) > 0.01):
            return "so many do in this observation that it may be chance"
        return None

    def _by_chance(self, at: np.ndarray) -> float:
        """How many such groups the vector would have, if its features were alike as often as others are like them."""
        others = np.setdiff1d(np.flatnonzero(self._seen.rich), at)
        n_alike = (~self._likeness.differ[at[1:]][..., others]).sum(2)
        return self._seen.rich.sum() * np.prod((n_alike + 0.5) / (len(others) + 12))

    def _filler(self, at: np.ndarray) -> list[float]:
        """The row that stands for no entity, if there is one."""
        seen, filler = self._seen, self._seen.filler[at].min(0)
        is_filler = seen.values[:, at] == filler  # [steps, rows, features]
        whole = self._likeness.vanishes(at).any() and is_filler.all(2).any()
        return filler.tolist() if whole and at.shape[1] > 1 else []

    def _aim(self, at: np.ndarray) -> tuple[int, int] | None:
        """The first of the actions that follow these rows in order, and how many each has."""
        follows = self._seen.follows[:, at].max(2)  # [actions, rows]
        for size in range(len(follows) // len(at), 0, -1):
            rows = np.repeat(np.arange(len(at)), size)
            for part in self._role.blank.part_slices:
                for first in range(part.start, part.stop - len(rows) + 1):
                    fit = follows[first : first + len(rows)]
                    if (fit[np.arange(len(rows)), rows] > 0.8).all() and (fit.argmax(1) == rows).mean() > 0.6:
                        return first, size
        return None

    def _describe(self, name: str, candidate: Candidate) -> None:
        seen, at = self._seen, candidate.columns
        self.columns[name] = at
        by_pair = self._likeness.reasons(at[:-1], at[1:])
        reasons = Counter(reason or "differ, or were too rare to compare" for reason in by_pair)
        notes = self.notes[name] = [f"{len(at)} rows of {at.shape[1]}, at {_spans(candidate.blocks)}."]
        notes += [f"{n} of {len(at) - 1} pairs of neighbouring rows {why}." for why, n in reasons.most_common()]
        if len(candidate.blocks) > len(candidate.guessed) + 1:
            notes.append("Its blocks depend on each other row by row.")
        if candidate.guessed:
            self.doubts.append(f"Only their size and place tie {_spans(candidate.guessed)} to the rest of {name}.")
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
        layout = Layout(blocks, zeros or (), hide_rows={k: row for k, row in self._fillers.items() if any(row)})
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


def check_shape(shape: tuple[int, ...]) -> None:
    if not is_searched(shape) and not _is_image(shape):
        raise EntityError(f"discover takes 1 to {MAX_SIZE:,} numbers, but the observation has the shape {shape}.")


def is_searched(shape: tuple[int, ...]) -> bool:
    return 0 < math.prod(shape) <= MAX_SIZE and not _is_image(shape)


def _is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and sorted(shape)[1] > 2


def _spans(blocks: list[np.ndarray]) -> str:
    return ", ".join(f"{block.min()}-{block.max()}" for block in blocks)

"""Telling the heads what has been chosen already: by teammates, or in the earlier parts of an action.

It comes after the backbone, so the entities are encoded once however many choices follow.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch as th
from torch import nn

from entity_envs.spec import ActionGroup, Aimed, EntitySpec, Paired, mask_key
from policies.layers.base import Affine, ByName, Encoding, Rows, masked_mean
from policies.layers.relations import located_groups
from policies.layers.vectors import Vectors, columns_of, squares_of

TAKEN = "(taken)"
"""A key that choosing adds to an observation: [..., actions], the sum of the earlier teammates' choices."""
CHOSEN = "(chosen)"
"""Another: [..., actions], the agent's own choice. Each part reads only those before it."""

_SIZE = 32


def spans_in(spec: EntitySpec, obs: Mapping[str, th.Tensor]) -> dict[str, slice]:
    """The spec's `action_slices` at the size of these observations, so that an exported actor takes any size."""
    spans = {}
    start = 0
    for action in spec.actions:
        count = action.size
        if isinstance(action, Aimed):
            count *= math.prod(obs[mask_key(action.group)].shape[obs["own"].ndim - 1 :])
        spans[action.name] = slice(start, start + count)
        start = start + count
    return spans


class Hearing(nn.Module):
    """A choice marks the row that it took. The marked rows and the other choices give a context, which is added to
    the agent's vector and corrects the score of each row.

    :param heard: the action groups whose choices it is told
    :param scored: those that are chosen knowing them
    :param row_sizes: the width of each row that `forward` gets
    :param moves: the `MoveHead`s of a network that turns with the world. It hears their choices as a vector.
    """

    def __init__(
        self,
        spec: EntitySpec,
        heard: Sequence[ActionGroup],
        scored: Sequence[ActionGroup],
        size: int,
        row_sizes: Mapping[str, int],
        moves: Mapping[str, Any],
    ) -> None:
        super().__init__()
        self._spec, self._heard = spec, heard
        self._aimed = [action for action in scored if isinstance(action, Aimed)]
        self._moves = {action.name: moves[action.name] for action in heard if action.name in moves}
        self._later_moves = {action.name: moves[action.name] for action in scored if action.name in moves}
        self._located = located_groups(spec) if self._moves else []
        self.positions = ByName({name: Vectors(spec.geometry, spec.features[name]) for name in self._located})  # type: ignore[arg-type]

        n_marks = dict.fromkeys(sorted({*self._located, *(action.group for action in self._aimed)}), 0)
        n_plain = 0
        for action in heard:
            for key in self._marked_by(action):
                n_marks[key] = n_marks.get(key, 0) + action.size
            if action.name in self._moves:
                n_plain += self._moves[action.name].n_heard
            elif not isinstance(action, Aimed):
                n_plain += action.size
        for name in self._located:
            n_marks[name] += len(self._moves)
        for name in n_marks.keys() & spec.links.keys():  # A pair also has the marks of its two rows.
            n_marks[name] += n_marks.get(spec.links[name].source, 0) + n_marks.get(spec.links[name].target, 0)

        self.keys = list(n_marks)
        self.rows = ByName({key: Affine(row_sizes[key] + 2 * count, _SIZE) for key, count in n_marks.items()})
        self.context = Affine(size + 2 * n_plain + 2 * _SIZE * len(n_marks), size)
        self.to_agent = Affine(size, size)
        self.to_rows = ByName({key: Affine(size, _SIZE) for key in n_marks})
        self.scores = ByName({action.name: Affine(_SIZE, action.size) for action in self._aimed})
        # A later move is built from the encoded rows and the earlier moves, so those must carry what was heard.
        self._pointed_at = [key for key in n_marks if key in spec.groups and self._later_moves]
        self.marks = ByName({key: Affine(_SIZE, row_sizes[key]) for key in self._pointed_at})
        self.gains = ByName({name: Affine(size, len(self._moves)) for name in self._later_moves if self._moves})

    def forward(
        self, encoding: Encoding, rows: Mapping[str, Rows], obs: Mapping[str, th.Tensor], amounts: th.Tensor | None
    ) -> tuple[Encoding, dict[str, th.Tensor]]:
        """The encoding for the `scored` groups' heads, and by name what to add to their scores.

        :param rows: for each of its `keys`
        :param amounts: [..., actions], or None if nothing has been chosen
        """
        spans = spans_in(self._spec, obs)
        if amounts is None:
            amounts = encoding.agent.new_zeros(*encoding.agent.shape[:-1], [*spans.values()][-1].stop)
        plain, marks, pushes = self._sorted({name: amounts[..., span] for name, span in spans.items()}, obs)

        inputs = [encoding.agent, *map(_levelled, plain)]
        hidden = {}
        for key in self.keys:
            x, mask = rows[key]
            marked = th.cat([x[..., :0], *marks.get(key, ())], -1) * mask.unsqueeze(-1)
            hidden[key] = self.rows[key](th.cat([x, _levelled(marked)], -1))
            weights = marked.abs().sum(-1, keepdim=True)
            vectors = hidden[key].relu()
            inputs += [(weights * vectors).sum(-2) / weights.sum(-2).clamp(min=1), masked_mean(vectors, mask)]
        context = self.context.with_relu(th.cat(inputs, -1))
        hidden = {key: (h + self.to_rows[key](context).unsqueeze(-2)).relu() for key, h in hidden.items()}

        corrections = {
            action.name: self.scores[action.name](hidden[action.group]).flatten(-2) for action in self._aimed
        }
        for name, head in self._later_moves.items() if pushes else ():
            push = (self.gains[name](context).unsqueeze(-1) * th.stack(pushes, -2)).sum(-2)
            corrections[name] = head.along(push)
        encoded = dict(encoding.rows)
        for key in self._pointed_at:
            encoded[key] = Rows(rows[key].x + self.marks[key](hidden[key]), rows[key].mask)
        return Encoding(encoding.agent + self.to_agent(context), encoded), corrections

    def scale_output(self, gain: float) -> None:
        for layer in (*self.scores.children(), *self.gains.children()):
            layer.scale_output(gain)  # type: ignore[operator]

    def _sorted(
        self, amounts: Mapping[str, th.Tensor], obs: Mapping[str, th.Tensor]
    ) -> tuple[list[th.Tensor], dict[str, list[th.Tensor]], list[th.Tensor]]:
        """The choices as numbers [..., n], as marks [..., rows, n] by key, and as vectors [..., dimensions]."""
        plain, pushes = [], []
        marks: dict[str, list[th.Tensor]] = {}
        for action in self._heard:
            own = amounts[action.name]
            if isinstance(action, Aimed):
                own = own.reshape(*obs[mask_key(action.group)].shape, action.size)
                by_key = [own.flatten(-3, -2), own.sum(-2), own.sum(-3)] if isinstance(action, Paired) else [own]
                for key, mark in zip(self._marked_by(action), by_key, strict=True):
                    marks.setdefault(key, []).append(mark)
            elif action.name in self._moves:
                numbers, push = self._moves[action.name].heard(own)
                plain.append(numbers)
                pushes.append(push)
            else:
                plain.append(own)

        for name in self._located:  # How far each move goes toward the row.
            visible = obs[mask_key(name)].unsqueeze(-1) != 0
            offsets = self.positions[name](columns_of(th.where(visible, obs[name], 0)))[:1]
            toward = (offsets * (squares_of(offsets) + 0.01).rsqrt())[0].movedim(0, -1)
            marks.setdefault(name, []).append(toward @ th.stack(pushes, -1))
        for name in self._spec.links.keys() & set(self.keys):
            link, shape = self._spec.links[name], obs[mask_key(name)].shape
            for end, axis in ((link.source, -2), (link.target, -3)):
                for mark in marks.get(end, ()):
                    marks.setdefault(name, []).append(mark.unsqueeze(axis).expand(*shape, -1).flatten(-3, -2))
        return plain, marks, pushes

    def _marked_by(self, action: ActionGroup) -> list[str]:
        if isinstance(action, Paired):
            return [action.link, self._spec.links[action.link].source, self._spec.links[action.link].target]
        return [action.group] if isinstance(action, Aimed) else []


def _levelled(counts: th.Tensor) -> th.Tensor:
    """Whether there are any, and about how many. A large team is then no shock to a network that met a small one."""
    return th.cat([counts.clamp(-1, 1), counts / (counts.abs() + 3) * 3], -1)

"""The paper's four modules, put together."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch as th
from torch import nn

from entity_envs.errors import EntityError
from entity_envs.spec import ROLE_KEY, ActionGroup, EntitySpec, Invariant, Pooled, mask_key
from policies.kernels import zero_hidden_rows
from policies.layers.base import (
    Affine,
    ByName,
    DirectionHead,
    Encoding,
    Head,
    InputLayer,
    Noisy,
    Rows,
    as_encoding,
    masked_max,
)
from policies.layers.hearing import CHOSEN, TAKEN, Hearing
from policies.networks.backbones import Backbone, WithHidden

Tensors = Mapping[str, th.Tensor]
"""An observation or a state, with any leading axes."""


class EntityNetwork(nn.Module):
    """Scores every action of a spec: input layer (A), backbone (B), invariant head (C), entity heads (D).

    Tensors are [time, batch, ...]. A feed-forward network takes any leading axes.

    :param heads: a head for each targeted or pooled action group, and perhaps each that has directions, by its name
    :param size: width of the agent's vector
    :param n_agent_ids: if not 0, an embedding of `agent_id` is added to that vector before the backbone. So is
        one of `role_id`, if the spec has roles.
    :param bfloat16: the input layer and the entity heads compute in bfloat16
    :param in_turn: scores depend on the teammates' earlier choices, which the observation has as `TAKEN`
    :param in_order: those of a part depend on the earlier parts, which it has as `CHOSEN`
    """

    in_turn = in_order = False

    def __init__(
        self,
        spec: EntitySpec,
        input_layer: InputLayer,
        backbone: Backbone,
        heads: Mapping[str, Head | DirectionHead],
        size: int,
        n_agent_ids: int,
        bfloat16: bool = False,
        in_turn: bool = False,
        in_order: bool = False,
    ) -> None:
        super().__init__()
        self.spec = spec
        self.size = size
        self.in_bfloat16 = bfloat16
        self.input_layer = input_layer
        self.agent_ids = nn.Embedding(n_agent_ids, size) if n_agent_ids else None
        self.role_ids = nn.Embedding(len(spec.roles), size) if spec.roles else None
        self.backbone = backbone
        self.heads = ByName({a.name: heads[a.name] if a.name in heads else Affine(size, a.size) for a in spec.actions})

        self.in_turn = in_turn and spec.n_agents is not None
        self.in_order = in_order and len(spec.parts) > 1
        row_sizes = {key: len(names) for key, names in spec.features.items()} | dict(input_layer.row_sizes)
        moves = {name: head for name, head in heads.items() if isinstance(head, DirectionHead)}
        if self.in_turn:
            self.from_teammates = Hearing(spec, spec.actions, spec.actions, size, row_sizes, moves)
        if self.in_order:
            self.from_earlier_parts = nn.ModuleList()
            earlier, *later = spec.actions_by_part.values()
            for part in later:
                self.from_earlier_parts.append(Hearing(spec, earlier, part, size, row_sizes, moves))
                earlier = [*earlier, *part]

    @property
    def state_size(self) -> int:
        return self.backbone.state_size

    @property
    def recurrent(self) -> bool:
        return self.state_size > 0

    def forward(
        self, obs: Tensors, hidden: th.Tensor | None = None, episode_start: th.Tensor | None = None
    ) -> tuple[th.Tensor, th.Tensor | None]:
        """Scores [time, batch, actions], before action masking, and the next hidden state [batch, n].

        `episode_start` [time, batch] clears the hidden state before the steps that it marks.
        """
        encoding, hidden = self.encode(obs, hidden, episode_start)
        return self.scores(encoding, obs), hidden

    def encode(
        self,
        obs: Tensors,
        hidden: th.Tensor | None = None,
        episode_start: th.Tensor | None = None,
    ) -> WithHidden:
        """The first half."""
        if self.recurrent and obs["own"].ndim != 3:
            raise EntityError(f"A recurrent network takes [time, batch, ...], but 'own' is {obs['own'].shape}.")
        return self.backbone(as_encoding(self.embed(obs)), hidden, episode_start)

    def encode_packed(self, obs: Tensors, batch_sizes: list[int]) -> Encoding:
        """The same for sequences of uneven length, packed [steps, ...] as for `nn.utils.rnn`."""
        return self.backbone.packed(as_encoding(self.embed(obs)), batch_sizes)

    def features(
        self, obs: Tensors, hidden: th.Tensor | None = None, episode_start: th.Tensor | None = None
    ) -> tuple[th.Tensor, th.Tensor | None]:
        """`encode` as one tensor [time, batch, n]: the agent's `size` numbers, then those of any encoded rows."""
        encoding, hidden = self.encode(obs, hidden, episode_start)
        rows = [encoding.rows[name].x.flatten(-2) for name in sorted(encoding.rows)]
        return th.cat([encoding.agent, *rows], -1), hidden

    def embed(self, obs: Tensors) -> th.Tensor | Encoding:
        """The input layer, on all time steps at once."""
        z = self._on_entities(self.input_layer, *read_entities(self.spec, obs))
        if self.agent_ids is not None:
            z = _added(z, self.agent_ids(obs["agent_id"].squeeze(-1).long()))
        if self.role_ids is not None:
            z = _added(z, self.role_ids(obs[ROLE_KEY].squeeze(-1).long()))
        return z

    def scores(self, features: Encoding | th.Tensor, obs: Tensors) -> th.Tensor:
        """The second half: [..., actions], from what `encode` or `features` gave."""
        return self.scores_of_parts(features, obs, range(len(self.spec.actions_by_part)))

    def scores_of_parts(self, features: Encoding | th.Tensor, obs: Tensors, indices: Sequence[int]) -> th.Tensor:
        """Those of only these parts of the action."""
        encoding = features if isinstance(features, Encoding) else self._unflattened(features, obs)
        parts = list(self.spec.actions_by_part.values())
        for_teammates: dict[str, th.Tensor] = {}
        if self.in_turn:
            encoding, for_teammates = _told(self.from_teammates, encoding, obs, TAKEN)
        scores = []
        for index in indices:
            informed = encoding
            for_parts: dict[str, th.Tensor] = {}
            if self.in_order and index:
                informed, for_parts = _told(self.from_earlier_parts[index - 1], encoding, obs, CHOSEN)
            for action in parts[index]:
                own = self._scores_of(action, informed, obs)
                for corrections in (for_teammates, for_parts):
                    if action.name in corrections:
                        own = own + corrections[action.name]
                scores.append(own)
        return scores[0] if len(scores) == 1 else th.cat(scores, -1)

    def _scores_of(self, action: ActionGroup, encoding: Encoding, obs: Tensors) -> th.Tensor:
        head = self.heads[action.name]
        if isinstance(head, DirectionHead):
            return head(encoding, *read_entities(self.spec, obs))
        if isinstance(action, Invariant):
            return head(encoding.agent)
        rows = encoding.rows[action.group] if head.reads_encoded_rows else rows_of(obs, action.group)
        per_row = self._on_entities(head, encoding.agent, rows)
        if isinstance(action, Pooled):
            return masked_max(per_row, rows.mask)
        return per_row.flatten(-2)

    def attention(self, obs: Tensors) -> dict[str, th.Tensor]:
        """By group, the weight [..., slots] that the input layer gives each row. Those of visible rows add up to 1."""
        return self.input_layer.attention(*read_entities(self.spec, obs))

    def scale_output(self, gain: float) -> None:
        """Multiply all scores by `gain`."""
        for action in self.spec.actions:
            self.heads[action.name].scale_output(gain)
        for module in self.modules():
            if isinstance(module, Hearing):
                module.scale_output(gain)

    def set_exploring(self, exploring: bool) -> None:
        """Turn on or off the noise of layers that have some, such as DPN's. It starts off, whatever `train` says."""
        for module in self.modules():
            if isinstance(module, Noisy):
                module.exploring = exploring

    def _on_entities(self, layer: nn.Module, x: th.Tensor, rows: Any) -> Any:
        """Only the work that grows with the entities loses precision. Weights and memory keep theirs."""
        if not self.in_bfloat16:
            return layer(x, rows)
        with th.autocast(x.device.type, th.bfloat16):
            return layer(x, rows).to(x.dtype)

    def _unflattened(self, features: th.Tensor, obs: Tensors) -> Encoding:
        rows = {}
        start = self.size
        for name, width in sorted(self.input_layer.row_sizes.items()):
            mask = (obs[mask_key(name)] != 0).flatten(features.ndim - 1)
            x = features.narrow(-1, start, mask.shape[-1] * width)
            rows[name] = Rows(x.unflatten(-1, (mask.shape[-1], width)), mask)
            start += x.shape[-1]
        return Encoding(features[..., : self.size], rows)


def _told(hearing: Any, encoding: Encoding, obs: Tensors, key: str) -> tuple[Encoding, dict[str, th.Tensor]]:
    rows = {name: encoding.rows[name] if name in encoding.rows else rows_of(obs, name) for name in hearing.keys}
    return hearing(encoding, rows, obs, obs.get(key))


def _added(z: th.Tensor | Encoding, to_agent: th.Tensor) -> th.Tensor | Encoding:
    return Encoding(z.agent + to_agent, z.rows) if isinstance(z, Encoding) else z + to_agent


def read_entities(spec: EntitySpec, obs: Tensors) -> tuple[th.Tensor, dict[str, Rows]]:
    """The arguments of an input layer. Groups are sorted, because a spec's order of them means nothing."""
    groups = {name: rows_of(obs, name) for name in sorted(spec.groups)}
    for name, link in sorted(spec.links.items()):
        mask = (obs[mask_key(name)] != 0) & groups[link.source].mask.unsqueeze(-1)
        mask = mask & groups[link.target].mask.unsqueeze(-2)
        groups[name] = Rows(th.where(mask.unsqueeze(-1), obs[name], 0), mask)
    return obs["own"], groups


def rows_of(obs: Tensors, group: str) -> Rows:
    mask = obs[mask_key(group)] != 0
    return Rows(zero_hidden_rows(obs[group], mask), mask)

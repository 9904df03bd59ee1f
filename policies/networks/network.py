"""The paper's four modules, put together."""

from collections.abc import Mapping
from typing import Any

import torch as th
from torch import nn

from entity_envs.errors import EntityError
from entity_envs.spec import EntitySpec, Invariant, Pooled, Targeted, mask_key
from policies.kernels import zero_hidden_rows
from policies.layers.base import Affine, ByName, Head, InputLayer, Noisy, Rows, masked_max
from policies.networks.backbones import Backbone

Tensors = Mapping[str, th.Tensor]
"""An observation or a state, with any leading axes."""


class EntityNetwork(nn.Module):
    """Scores every action of a spec: input layer (A), backbone (B), invariant head (C), entity heads (D).

    Tensors are [time, batch, ...]. A feed-forward network takes any leading axes.

    :param heads: a head for each targeted or pooled action group, by its name
    :param size: width of the features that the invariant head reads
    :param n_agent_ids: if not 0, an embedding of `agent_id` is added to the input layer's output
    :param bfloat16: the input layer and the entity heads compute in bfloat16
    """

    def __init__(
        self,
        spec: EntitySpec,
        input_layer: InputLayer,
        backbone: Backbone,
        heads: Mapping[str, Head],
        size: int,
        n_agent_ids: int,
        bfloat16: bool = False,
    ) -> None:
        super().__init__()
        self.spec = spec
        self.size = size
        self.in_bfloat16 = bfloat16
        self.input_layer = input_layer
        self.agent_ids = nn.Embedding(n_agent_ids, size) if n_agent_ids else None
        self.backbone = backbone
        self.heads = ByName(
            {a.name: Affine(size, a.size) if isinstance(a, Invariant) else heads[a.name] for a in spec.actions}
        )

    @property
    def recurrent(self) -> bool:
        return self.backbone.state_size > 0

    def forward(
        self, obs: Tensors, hidden: th.Tensor | None = None, episode_start: th.Tensor | None = None
    ) -> tuple[th.Tensor, th.Tensor | None]:
        """Scores [time, batch, actions], before action masking, and the next hidden state [batch, n].

        `episode_start` [time, batch] clears the hidden state before the steps that it marks.
        """
        features, hidden = self.features(obs, hidden, episode_start)
        return self.scores(features, obs), hidden

    def features(
        self, obs: Tensors, hidden: th.Tensor | None = None, episode_start: th.Tensor | None = None
    ) -> tuple[th.Tensor, th.Tensor | None]:
        """The first half: features [time, batch, n] and the next hidden state.

        The first `size` features describe the agent. Only UPDeT and ASN have more, for their entities.
        """
        if self.recurrent and obs["own"].ndim != 3:
            raise EntityError(f"A recurrent network takes [time, batch, ...], but 'own' is {obs['own'].shape}.")
        return self.backbone(self.embed(obs), hidden, episode_start)

    def packed_features(self, obs: Tensors, batch_sizes: list[int]) -> th.Tensor:
        """Features of sequences of uneven length, packed [steps, ...] as for `nn.utils.rnn`."""
        return self.backbone.packed(self.embed(obs), batch_sizes)

    def embed(self, obs: Tensors) -> th.Tensor:
        """The input layer, on all time steps at once."""
        z = self._on_entities(self.input_layer, *read_entities(self.spec, obs))
        if self.agent_ids is not None:
            z = self._add_agent_id(z, self.agent_ids(obs["agent_id"].squeeze(-1).long()))
        return z

    def scores(self, features: th.Tensor, obs: Tensors) -> th.Tensor:
        """The second half: [..., actions]."""
        scores = []
        for action in self.spec.actions:
            head = self.heads[action.name]
            if isinstance(action, Invariant):
                scores.append(head(features[..., : self.size]))
                continue
            rows = rows_of(obs, action.group)
            per_row = self._on_entities(head, self._features_for(action, features, obs), rows)
            scores.append(masked_max(per_row, rows.mask) if isinstance(action, Pooled) else per_row.flatten(-2))
        return th.cat(scores, -1)

    def scale_output(self, gain: float) -> None:
        """Multiply all scores by `gain`."""
        for action in self.spec.actions:
            self.heads[action.name].scale_output(gain)

    def set_exploring(self, exploring: bool) -> None:
        """Turn on or off the noise of layers that have some, such as DPN's. It starts off, whatever `train` says."""
        for module in self.modules():
            if isinstance(module, Noisy):
                module.exploring = exploring

    def _on_entities(self, layer: nn.Module, x: th.Tensor, rows: Any) -> th.Tensor:
        """Only the work that grows with the entities loses precision. Weights and memory keep theirs."""
        if not self.in_bfloat16:
            return layer(x, rows)
        with th.autocast(x.device.type, th.bfloat16):
            return layer(x, rows).to(x.dtype)

    def _add_agent_id(self, z: th.Tensor, embedding: th.Tensor) -> th.Tensor:
        return z + embedding

    def _features_for(self, action: Targeted | Pooled, features: th.Tensor, obs: Tensors) -> th.Tensor:
        """What the action's head reads."""
        return features


def read_entities(spec: EntitySpec, obs: Tensors) -> tuple[th.Tensor, dict[str, Rows]]:
    """The arguments of an input layer. Groups are sorted, because a spec's order of them means nothing."""
    return obs["own"], {name: rows_of(obs, name) for name in sorted(spec.groups)}


def rows_of(obs: Tensors, group: str) -> Rows:
    mask = obs[mask_key(group)] != 0
    return Rows(zero_hidden_rows(obs[group], mask), mask)

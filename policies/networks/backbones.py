"""Module B: what lies between the input layer and the heads."""

from collections.abc import Callable, Sequence
from typing import Any

import torch as th
from torch import nn

from policies.kernels import gru_sequence
from policies.layers.base import Affine, Encoding, Rows

WithHidden = tuple[Encoding, th.Tensor | None]


class Backbone(nn.Module):
    """Keeps an encoding's shapes. Built as `Backbone(size, **options)`, with the `spec` too if it names one."""

    state_size = 0
    """Width of the recurrent state; 0 for a feed-forward backbone, which takes any leading axes."""

    def forward(self, z: Encoding, hidden: th.Tensor | None, episode_start: th.Tensor | None) -> WithHidden:
        """z [time, batch, ...], hidden [batch, state_size], episode_start [time, batch]"""
        if not self.state_size:
            return self.transform(z), hidden
        hidden = z.agent.new_zeros(z.agent.shape[1], self.state_size) if hidden is None else hidden
        outputs = []
        for time, z_now in enumerate(_parted(z, lambda x: x.unbind())):
            if episode_start is not None:
                hidden = th.where(episode_start[time].bool().unsqueeze(-1), 0, hidden)
            output, hidden = self.step(z_now, hidden)
            outputs.append(output)
        return _gathered(outputs, th.stack, z), hidden

    def packed(self, z: Encoding, batch_sizes: list[int]) -> Encoding:
        """Sequences that start afresh, packed [steps, ...] as for `nn.utils.rnn`."""
        if not self.state_size:
            return self.transform(z)
        hidden, outputs = z.agent.new_zeros(batch_sizes[0], self.state_size), []
        for z_now in _parted(z, lambda x: x.split(batch_sizes)):
            output, hidden = self.step(z_now, hidden[: len(z_now.agent)])
            outputs.append(output)
        return _gathered(outputs, th.cat, z)

    def transform(self, z: Encoding) -> Encoding:
        """All of a feed-forward backbone."""
        raise NotImplementedError

    def step(self, z: Encoding, hidden: th.Tensor) -> tuple[Encoding, th.Tensor]:
        """One time step of a recurrent backbone: z [batch, ...] -> output, hidden."""
        raise NotImplementedError


class FeedForward(Backbone):
    """A ReLU, then `n_layers` of Linear and ReLU, on the agent's vector. Rows pass by.

    :param residual: each layer adds to its input. Where observations differ little, a high learning rate can turn
        off all of a layer's ReLUs for good, and without this the network is then blind.
    """

    def __init__(self, size: int, n_layers: int = 1, layer_norm: bool = False, residual: bool = False) -> None:
        super().__init__()
        self.residual = residual
        self.norm = nn.LayerNorm(size) if layer_norm else None
        self.layers: Any = nn.ModuleList(Affine(size, size) for _ in range(n_layers))

    def transform(self, z: Encoding) -> Encoding:
        agent = _norm_relu(z.agent, self.norm)
        for layer in self.layers:
            output = layer.with_relu(agent)
            agent = agent + output if self.residual else output
        return Encoding(agent, z.rows)


class Gru(Backbone):
    """A ReLU, then a GRU, on the agent's vector: the paper's backbone. Rows pass by."""

    def __init__(self, size: int, layer_norm: bool = False) -> None:
        super().__init__()
        self.state_size = size
        self.norm = nn.LayerNorm(size) if layer_norm else None
        self.cell = nn.GRUCell(size, size)

    def forward(self, z: Encoding, hidden: th.Tensor | None, episode_start: th.Tensor | None) -> WithHidden:
        x = _norm_relu(z.agent, self.norm)
        starts = None if episode_start is None else episode_start.bool().expand(x.shape[:2]).flatten()
        agent = gru_sequence(x.flatten(0, 1), self.cell, [x.shape[1]] * x.shape[0], hidden, starts).view(x.shape)
        return Encoding(agent, z.rows), agent[-1]

    def packed(self, z: Encoding, batch_sizes: list[int]) -> Encoding:
        return Encoding(gru_sequence(_norm_relu(z.agent, self.norm), self.cell, batch_sizes, None, None), z.rows)

    def step(self, z: Encoding, hidden: th.Tensor) -> tuple[Encoding, th.Tensor]:
        hidden = self.cell(_norm_relu(z.agent, self.norm), hidden)
        return Encoding(hidden, z.rows), hidden


def _norm_relu(x: th.Tensor, norm: nn.LayerNorm | None) -> th.Tensor:
    return (norm(x) if norm else x).relu()


def _parted(z: Encoding, part: Callable[[th.Tensor], Sequence[th.Tensor]]) -> list[Encoding]:
    groups = {name: list(map(Rows, part(x), part(mask))) for name, (x, mask) in z.rows.items()}
    return [Encoding(agent, {name: rows[i] for name, rows in groups.items()}) for i, agent in enumerate(part(z.agent))]


def _gathered(parts: list[Encoding], gather: Callable[[list[th.Tensor]], th.Tensor], like: Encoding) -> Encoding:
    rows = {name: Rows(gather([part.rows[name].x for part in parts]), mask) for name, (_, mask) in like.rows.items()}
    return Encoding(gather([part.agent for part in parts]), rows)

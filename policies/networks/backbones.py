"""Module B: what lies between the input layer and the heads."""

from typing import Any

import torch as th
from torch import nn

from policies.kernels import compiled_loops_take, norm_relu
from policies.kernels.gru import GruSequence
from policies.layers.base import Affine


class Backbone(nn.Module):
    """Turns the input layer's output into features. The invariant head reads the first `size` of them."""

    state_size = 0
    """Width of the recurrent state; 0 for a feed-forward backbone."""

    def forward(
        self, z: th.Tensor, hidden: th.Tensor | None, episode_start: th.Tensor | None
    ) -> tuple[th.Tensor, th.Tensor | None]:
        """z [time, batch, ...], hidden [batch, state_size], episode_start [time, batch]"""
        hidden = z.new_zeros(z.shape[1], self.state_size) if hidden is None else hidden
        outputs = []
        for time, z_now in enumerate(z.unbind()):
            if episode_start is not None:
                hidden = th.where(episode_start[time].bool().unsqueeze(-1), 0, hidden)
            features, hidden = self.step(z_now, hidden)
            outputs.append(features)
        return th.stack(outputs), hidden

    def packed(self, z: th.Tensor, batch_sizes: list[int]) -> th.Tensor:
        """Features of sequences that start afresh, packed [steps, ...] as for `nn.utils.rnn`."""
        hidden, outputs = z.new_zeros(batch_sizes[0], self.state_size), []
        for z_now in z.split(batch_sizes):
            features, hidden = self.step(z_now, hidden[: len(z_now)])
            outputs.append(features)
        return th.cat(outputs)

    def step(self, z: th.Tensor, hidden: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """One time step of a recurrent backbone: z [batch, ...] -> features, hidden."""
        raise NotImplementedError


class FeedForward(Backbone):
    """A ReLU, then `n_layers` of Linear and ReLU. It takes any leading axes."""

    def __init__(self, size: int, n_layers: int = 1, layer_norm: bool = False) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(size) if layer_norm else None
        self.layers: Any = nn.ModuleList(Affine(size, size) for _ in range(n_layers))

    def forward(
        self, z: th.Tensor, hidden: th.Tensor | None, episode_start: th.Tensor | None
    ) -> tuple[th.Tensor, th.Tensor | None]:
        return self.packed(z, []), hidden

    def packed(self, z: th.Tensor, batch_sizes: list[int]) -> th.Tensor:
        z = norm_relu(z, self.norm)
        for layer in self.layers:
            z = layer.with_relu(z)
        return z


class Gru(Backbone):
    """A ReLU, then a GRU: the paper's backbone."""

    def __init__(self, size: int, layer_norm: bool = False) -> None:
        super().__init__()
        self.state_size = size
        self.norm = nn.LayerNorm(size) if layer_norm else None
        self.cell = nn.GRUCell(size, size)

    def forward(
        self, z: th.Tensor, hidden: th.Tensor | None, episode_start: th.Tensor | None
    ) -> tuple[th.Tensor, th.Tensor | None]:
        if not compiled_loops_take(z, self.cell.weight_ih, self.state_size):
            return super().forward(z, hidden, episode_start)
        starts = None if episode_start is None else episode_start.bool().expand(z.shape[:2]).flatten()
        features = self._compiled(z.flatten(0, 1), [z.shape[1]] * len(z), hidden, starts).view(z.shape)
        return features, features[-1]

    def packed(self, z: th.Tensor, batch_sizes: list[int]) -> th.Tensor:
        if not compiled_loops_take(z, self.cell.weight_ih, self.state_size):
            return super().packed(z, batch_sizes)
        return self._compiled(z, batch_sizes, None, None)

    def step(self, z: th.Tensor, hidden: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        hidden = self.cell(norm_relu(z, self.norm), hidden)
        return hidden, hidden

    def _compiled(
        self, z: th.Tensor, batch_sizes: list[int], hidden: th.Tensor | None, starts: th.Tensor | None
    ) -> th.Tensor:
        shape = (batch_sizes[0], self.state_size)
        # The loops check no bounds; `expand` raises if a shape doesn't fit.
        hidden = z.new_zeros(shape) if hidden is None else hidden.to(z.dtype).expand(shape)
        starts = z.new_zeros(len(z), dtype=th.bool) if starts is None else starts.contiguous()
        cell = self.cell
        parameters = (cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh)
        return GruSequence.apply(norm_relu(z, self.norm), hidden, starts, batch_sizes, *parameters)

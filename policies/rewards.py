"""Rewards in units that don't depend on the game's."""

import torch as th
from torch import nn


class RewardScale(nn.Module):
    """Divides by the root mean square of all rewards so far that weren't 0.

    Leaving the zeros out keeps the scale still while a sparse reward grows more frequent.
    """

    moments: th.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("moments", th.tensor([0.0, 1.0]))  # Their number, and their mean square.

    def forward(self, rewards: th.Tensor | float) -> th.Tensor:
        return rewards * self.moments[1].clamp(min=1e-30).rsqrt()

    def update(self, rewards: th.Tensor) -> None:
        count = rewards.count_nonzero()
        total = (self.moments[0] + count).clamp(min=1)
        self.moments[1] = (1 - count / total) * self.moments[1] + rewards.square().sum() / total
        self.moments[0] += count

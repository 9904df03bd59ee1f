"""What the processes of a data-parallel run say to each other. With one process, nothing."""

from collections.abc import Callable, Sequence
from typing import Any

import torch as th
from torch import distributed, nn

from entity_envs.errors import EntityError


class RankLost(EntityError):
    """Another process of the run has stopped."""


class Ranks:
    """Every rank must make the same calls in the same order. Rank 0 leads: it alone writes and scores.

    :param size: above 1, `torch.distributed` must have been initialised
    """

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank = rank
        self.size = size

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def sum(self, tensor: th.Tensor) -> th.Tensor:
        if self.size == 1:
            return tensor
        total = tensor.detach().clone()
        _ask(distributed.all_reduce, total)
        return total

    def mean(self, tensor: th.Tensor) -> th.Tensor:
        return tensor if self.size == 1 else self.sum(tensor) / self.size

    def largest(self, *numbers: int) -> list[int]:
        """Of each."""
        if self.size == 1:
            return list(numbers)
        tensor = th.tensor(numbers)
        _ask(distributed.all_reduce, tensor, distributed.ReduceOp.MAX)
        return tensor.tolist()

    def gathered(self, value: Any) -> list[Any]:
        """Each rank's, for the leader. The others get an empty list."""
        if self.size == 1:
            return [value]
        values = [None] * self.size if self.leads else None
        _ask(distributed.gather_object, value, values, 0)
        return values or []

    def of_the_leader(self, value: Any) -> Any:
        values = [value]
        if self.size > 1:
            _ask(distributed.broadcast_object_list, values, 0)
        return values[0]

    def take_weights_of_the_leader(self, module: nn.Module) -> None:
        for tensor in module.state_dict().values() if self.size > 1 else ():
            _ask(distributed.broadcast, tensor, 0)

    def average_gradients(self, parts: Sequence[Sequence[nn.Parameter]], counts: Sequence[th.Tensor]) -> None:
        """Each part's gradient is a mean over its count of this rank's samples. It becomes the mean over all ranks'."""
        if self.size == 1:
            return
        pieces = []
        for weights, count in zip(parts, counts, strict=True):
            gradients = [(th.zeros_like(each) if each.grad is None else each.grad).reshape(-1) for each in weights]
            pieces.append(th.cat([*gradients, count.new_ones(1)]) * count)  # The count travels in the same message.
        totals = self.sum(th.cat(pieces)).split([len(piece) for piece in pieces])
        for weights, total in zip(parts, totals, strict=True):
            means = (total[:-1] / total[-1].clamp(min=1)).split([weight.numel() for weight in weights])
            for weight, mean in zip(weights, means, strict=True):
                weight.grad = mean.view_as(weight)

    def pool(self, moments: th.Tensor) -> None:
        """Running moments [3, ...], a count, a mean and a variance, become those of all ranks' data.

        The count stays that of one rank, since each goes on adding only its own share.
        """
        if self.size == 1:
            return
        each = moments.new_zeros(self.size, *moments.shape, dtype=th.float64)
        each[self.rank] = moments
        counts, means, variances = self.sum(each).unbind(1)
        total = counts.sum(0)
        shares = th.where(total > 0, counts / total, 1 / self.size)
        mean = (shares * means).sum(0)
        variance = (shares * (variances + (means - mean).square())).sum(0)
        moments.copy_(th.stack([total / self.size, mean, variance]))


def _ask(collective: Callable[..., Any], *arguments: Any) -> None:
    try:
        collective(*arguments)
    except RuntimeError as error:
        raise RankLost(f"Another process of this run has stopped, so this one does too. ({error})") from error

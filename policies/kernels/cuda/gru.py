"""A `nn.GRUCell` over whole sequences in one call, which torch hands to cuDNN."""

import numpy as np
import torch as th
from torch import nn
from torch.nn import functional as F

from policies.devices import to_device

_SATURATING = 1e4  # Added to a gate's input, it makes the sigmoid exactly 1.


def gru_sequence(
    x: th.Tensor, cell: nn.GRUCell, batch_sizes: list[int], hidden: th.Tensor | None, starts: th.Tensor | None
) -> th.Tensor | None:
    if len(batch_sizes) == 1:
        return None  # The cell is already fused for one step.
    shape = (batch_sizes[0], cell.hidden_size)
    hidden = x.new_zeros(shape) if hidden is None else hidden.to(x.dtype).expand(shape)
    if starts is None:
        return _packed_gru(x, batch_sizes, hidden, [cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh])
    return _gru_with_starts(x, cell, np.array(batch_sizes), hidden, starts)


def _gru_with_starts(
    x: th.Tensor, cell: nn.GRUCell, batch_sizes: np.ndarray, hidden: th.Tensor, starts: th.Tensor
) -> th.Tensor:
    """cuDNN can't clear the state within a sequence, and to cut sequences at their starts would wait for the device.

    So each step gets an extra one before it, in which a further input forces the reset and update gates. Open, they
    keep the state. Shut, they replace it with tanh(0): the input's bias is made an input that those steps lack.
    """
    size = cell.hidden_size
    forcing = F.pad(x.new_full((2 * size,), _SATURATING), (0, size))
    weight_ih = th.column_stack([cell.weight_ih, cell.bias_ih, forcing])
    real_steps = F.pad(F.pad(x, (0, 1), value=1), (0, 1))  # x, 1, 0
    extra_steps = F.pad(1 - 2 * starts.to(x.dtype).unsqueeze(-1), (x.shape[-1] + 1, 0))  # zeros, 0, 1 or -1

    real = np.arange(len(x)) + batch_sizes.cumsum().repeat(batch_sizes)
    places = to_device(np.concatenate([real, real - batch_sizes.repeat(batch_sizes)]), x.device)
    steps = th.cat([real_steps, extra_steps])
    weights = [weight_ih, cell.weight_hh, th.zeros_like(cell.bias_ih), cell.bias_hh]
    states = _packed_gru(steps.index_copy(0, places, steps), batch_sizes.repeat(2).tolist(), hidden, weights)
    return states.index_select(0, places[: len(x)])


def _packed_gru(x: th.Tensor, batch_sizes: list[int], hidden: th.Tensor, weights: list[th.Tensor]) -> th.Tensor:
    # cuDNN wants the weights end to end in one buffer, and torch warns at every call if they aren't.
    parts = th.cat([weight.flatten() for weight in weights]).split([weight.numel() for weight in weights])
    weights = [part.view_as(weight) for part, weight in zip(parts, weights, strict=True)]
    sizes, first = th.tensor(batch_sizes, device="cpu"), hidden[None].contiguous()
    train = th.is_grad_enabled()  # Only then does cuDNN keep what backward needs.
    return th.gru(x, sizes, first, weights, True, num_layers=1, dropout=0.0, train=train, bidirectional=False)[0]

"""A GRU over whole sequences: torch does the products, and one compiled loop a step does the rest.

Sequences are packed [steps, size] as for `nn.utils.rnn`. Gates are in torch's order: reset, update, new.
"""

from itertools import accumulate
from typing import Any

import numpy as np
import torch as th
from torch.autograd.function import once_differentiable

from policies.kernels.cpu.lanes import LANES, add_to, inlined, load, loop, sigmoid, store, zeros


class GruSequence(th.autograd.Function):
    """x [steps, size], hidden [batch, size], starts [steps] -> the hidden state after each step [steps, size].

    `size` is a multiple of `LANES`. The hidden state is cleared before the steps that `starts` marks.
    """

    @staticmethod
    def forward(
        ctx: Any, x: th.Tensor, hidden: th.Tensor, starts: th.Tensor, batch_sizes: list[int], *parameters: th.Tensor
    ) -> th.Tensor:
        input_weight, hidden_weight = (weight.T.contiguous() for weight in parameters[:2])
        biases, size = th.stack(parameters[2:]).numpy(), hidden.shape[1]
        products = x.new_empty(2, batch_sizes[0], 3 * size)
        gates, previous, outputs = x.new_empty(len(x), 4, size), x.new_empty(x.shape), x.new_empty(x.shape)
        cleared, latest = starts.numpy(), hidden.detach().contiguous().numpy()
        for now, count in _time_steps(batch_sizes):
            before = previous[now]
            _copy_unless(cleared[now], latest, before.numpy())
            th.mm(x[now], input_weight, out=products[0, :count])
            th.mm(before, hidden_weight, out=products[1, :count])
            latest = outputs.numpy()[now]
            _step(products.numpy(), biases, before.numpy(), gates.numpy()[now], latest)
        ctx.batch_sizes = batch_sizes
        ctx.save_for_backward(x, starts, *parameters[:2], gates, previous)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: th.Tensor) -> Any:
        x, starts, input_weight, hidden_weight, gates, previous = ctx.saved_tensors
        batch, size = ctx.batch_sizes[0], previous.shape[1]
        d_x, d_hidden = x.new_empty(x.shape), x.new_zeros(batch, size)
        d_input_weight, d_hidden_weight = x.new_zeros(2, 3 * size, size)
        # The products' gradients are used up step by step, while they are in the cache.
        d_products, d_biases = x.new_empty(2, batch, 3 * size), x.new_zeros(2, 3 * size)
        saved = [tensor.contiguous().numpy() for tensor in (previous, gates, d_outputs)]
        for now, count in reversed(_time_steps(ctx.batch_sizes)):
            _step_backward(*(array[now] for array in saved), d_hidden.numpy(), d_products.numpy(), d_biases.numpy())
            by_input, by_hidden = d_products[:, :count]
            th.mm(by_input, input_weight, out=d_x[now])
            d_input_weight.addmm_(by_input.T, x[now])
            d_hidden_weight.addmm_(by_hidden.T, previous[now])
            d_hidden[:count].addmm_(by_hidden, hidden_weight)
            _copy_unless(starts.numpy()[now], d_hidden.numpy(), d_hidden.numpy())
        return d_x, d_hidden, None, None, d_input_weight, d_hidden_weight, *d_biases


def _time_steps(batch_sizes: list[int]) -> list[tuple[slice, int]]:
    stops = accumulate(batch_sizes)
    return [(slice(stop - count, stop), count) for stop, count in zip(stops, batch_sizes, strict=True)]


@loop
def _copy_unless(cleared: np.ndarray, source: np.ndarray, target: np.ndarray) -> None:
    size = source.shape[1]
    for row in range(len(cleared)):
        for at in range(row * size, (row + 1) * size, LANES):
            store(target, at, zeros() if cleared[row] else load(source, at))


@loop
def _step(
    products: np.ndarray, biases: np.ndarray, previous: np.ndarray, gates: np.ndarray, outputs: np.ndarray
) -> None:
    """products [2, batch, 3 * size] and biases [2, 3 * size] are the input's, then the hidden state's.

    gates [rows, 4, size] takes reset, update, new, and what the hidden state offers the new gate.
    """
    n_rows, size = previous.shape
    for row in range(n_rows):
        for unit in range(0, size, LANES):
            reset = sigmoid(_term(products, biases, 0, row, unit) + _term(products, biases, 1, row, unit))
            at = size + unit
            update = sigmoid(_term(products, biases, 0, row, at) + _term(products, biases, 1, row, at))
            at = 2 * size + unit
            recalled = _term(products, biases, 1, row, at)
            new = 2 * sigmoid(2 * (_term(products, biases, 0, row, at) + reset * recalled)) - 1  # tanh
            store(outputs, row * size + unit, new + update * (load(previous, row * size + unit) - new))
            at = 4 * row * size + unit
            store(gates, at, reset)
            store(gates, at + size, update)
            store(gates, at + 2 * size, new)
            store(gates, at + 3 * size, recalled)


@inlined
def _term(products: np.ndarray, biases: np.ndarray, side: int, row: int, column: int) -> Any:
    _, batch, width = products.shape
    return load(products, (side * batch + row) * width + column) + load(biases, side * width + column)


@loop
def _step_backward(
    previous: np.ndarray,
    gates: np.ndarray,
    d_outputs: np.ndarray,
    d_hidden: np.ndarray,
    d_products: np.ndarray,
    d_biases: np.ndarray,
) -> None:
    """`d_hidden` comes in as the later steps' gradient, and leaves as the part of it that bypasses the gates."""
    n_rows, size = previous.shape
    for row in range(n_rows):
        for unit in range(0, size, LANES):
            at = 4 * row * size + unit
            reset, update = load(gates, at), load(gates, at + size)
            new, recalled = load(gates, at + 2 * size), load(gates, at + 3 * size)
            at = row * size + unit
            d_output = load(d_outputs, at) + load(d_hidden, at)
            d_new = d_output * (1 - update) * (1 - new * new)
            d_update = d_output * (load(previous, at) - new) * update * (1 - update)
            d_reset = d_new * recalled * reset * (1 - reset)
            store(d_hidden, at, d_output * update)
            for side in range(2):
                _term_backward(d_products, d_biases, side, row, unit, d_reset)
                _term_backward(d_products, d_biases, side, row, size + unit, d_update)
                _term_backward(d_products, d_biases, side, row, 2 * size + unit, d_new * reset if side else d_new)


@inlined
def _term_backward(d_products: np.ndarray, d_biases: np.ndarray, side: int, row: int, column: int, d_term: Any) -> None:
    _, batch, width = d_products.shape
    store(d_products, (side * batch + row) * width + column, d_term)
    add_to(d_biases, side * width + column, d_term)

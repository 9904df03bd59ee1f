"""What the Triton kernels share. A program takes one sample, and goes through its rows a tile at a time.

Sizes in lower case are the tensors' own. Those in capitals are a tile's, which are powers of two.
The hidden layer is one matrix [width + 1, hyper], whose last row is the bias.
Each sample writes its own share of that matrix's gradient and torch adds them up, so nothing is atomic.
"""

from typing import Any

import torch as th
import triton
import triton.language as tl

_LEAST_SIDE = 16  # of a matrix in `tl.dot`


def padded(size: int) -> int:
    return max(triton.next_power_of_2(size), _LEAST_SIDE)


def launch(kernel: Any, x: th.Tensor, mask: th.Tensor, layer: th.Tensor, *others: th.Tensor, **sizes: int) -> None:
    """Run it on each sample of x [..., slots, width]. The tensors that it writes must be contiguous."""
    slots, width, hyper = *x.shape[-2:], layer.shape[1]
    sizes |= {"slots": slots, "width": width, "hyper": hyper}
    sizes |= {"SLOTS": _LEAST_SIDE, "WIDTH": padded(width + 1), "HYPER": padded(hyper)}
    tensors = [tensor.contiguous() for tensor in (x, mask, layer, *others)]
    with th.cuda.device_of(x):
        kernel[(x.shape[:-2].numel(),)](*tensors, **sizes)  # Only the grid's first axis may pass 65,535.


@triton.jit
def this_sample():
    return tl.program_id(0).to(tl.int64)  # Offsets may pass 2**31.


@triton.jit
def load(tensor, sample, rows, n_rows, columns, n_columns):
    """A tile of a tensor [samples, n_rows, n_columns], with zeros beyond its edges."""
    offsets = (sample * n_rows + rows[:, None]) * n_columns + columns[None, :]
    return tl.load(tensor + offsets, (rows[:, None] < n_rows) & (columns[None, :] < n_columns), 0.0)


@triton.jit
def store(tensor, sample, rows, n_rows, columns, n_columns, tile):
    offsets = (sample * n_rows + rows[:, None]) * n_columns + columns[None, :]
    tl.store(tensor + offsets, tile, (rows[:, None] < n_rows) & (columns[None, :] < n_columns))


@triton.jit
def product(left, right):
    return tl.dot(left, right, input_precision="ieee")  # The default would round to 10 bits.


@triton.jit
def are_visible(mask, sample, rows, slots):
    return tl.load(mask + sample * slots + rows, rows < slots, 0) != 0


@triton.jit
def through_layer(x, visible, weights, sample, rows, slots, features, width):
    """The rows [SLOTS, WIDTH], zero if hidden and with a 1 for the bias, and their u [SLOTS, HYPER]."""
    inputs = tl.where(visible[:, None], load(x, sample, rows, slots, features, width), 0.0)
    inputs = tl.where(features[None, :] == width, 1.0, inputs)
    u = product(inputs, weights)
    return inputs, tl.where(u < 0, 0.0, u)  # Unlike `tl.maximum`, it passes NaN on.


@triton.jit
def back_through_layer(inputs, weights, u, d_u):
    """The gradients of the inputs and the weights."""
    d_u = tl.where(u > 0, d_u, 0.0)
    return product(d_u, tl.trans(weights)), product(tl.trans(inputs), d_u)

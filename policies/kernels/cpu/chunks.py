"""Handing tensors to compiled loops, and sharing their samples among threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch as th

from policies.kernels.cpu.lanes import loop

_STRIP = 16

Gradients = tuple[np.ndarray, ...]


def array_of(tensor: th.Tensor, *, contiguous: bool = True) -> np.ndarray:
    """Where gradients are recorded, the tensor must need none."""
    return (tensor.contiguous() if contiguous else tensor).numpy()


def rows_of(tensor: th.Tensor) -> np.ndarray:
    """With the leading axes as one: [samples, slots, n]."""
    array = tensor.contiguous().numpy()
    return array.reshape(-1, *array.shape[-2:])


def samples_of(tensor: th.Tensor) -> np.ndarray:
    """With the leading axes as one: [samples, n]."""
    array = tensor.contiguous().numpy()
    return array.reshape(-1, array.shape[-1])


def transposed(*parts: th.Tensor) -> np.ndarray:
    """The columns of each [n, columns] or [n], as rows: [all columns, n]."""
    arrays = [part.contiguous().numpy().reshape(part.shape[0], -1) for part in parts]
    result, start = room(sum(array.shape[1] for array in arrays), len(arrays[0])), 0
    for array in arrays:
        _transpose(array, result[start:])
        start += array.shape[1]
    return result


@loop
def _transpose(source: np.ndarray, target: np.ndarray) -> None:
    """In strips of a cache line. NumPy's own takes as long as a small batch's product with the result."""
    for first in range(0, source.shape[0], _STRIP):
        for column in range(source.shape[1]):
            for row in range(first, min(first + _STRIP, source.shape[0])):
                target[column, np.uintp(row)] = source[np.uintp(row), column]


def room(*shape: int) -> np.ndarray:
    """Uninitialised float32, from torch, which aligns it for SIMD loads."""
    return th.empty(shape, dtype=th.float32, device="cpu").numpy()


def blank(*shape: int) -> np.ndarray:
    return th.zeros(shape, dtype=th.float32, device="cpu").numpy()


def in_chunks(n_samples: int, size: int, run_chunk: Callable[[int, int], Any]) -> list[th.Tensor]:
    """Run samples [start, stop) on as many threads as torch may use, and add up any arrays that the chunks return.

    The chunks and the order of that sum don't depend on the threads, and so neither does the result.
    """
    if n_samples <= size:
        return list(map(th.from_numpy, run_chunk(0, n_samples) or ()))
    starts = range(0, n_samples, size)
    stops = [*starts[1:], n_samples]
    if (threads := min(th.get_num_threads(), len(starts))) == 1:
        return _summed(map(run_chunk, starts, stops))
    with ThreadPoolExecutor(threads) as pool:
        return _summed(pool.map(run_chunk, starts, stops))


def _summed(results: Iterator[Gradients | None]) -> list[th.Tensor]:
    totals = next(results) or ()
    for parts in results:
        for running, part in zip(totals, parts or (), strict=True):
            running += part
    return list(map(th.from_numpy, totals))


# Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise it hands a minibatch's activations
# back to the system at every gradient step, and faulting them in again takes a tenth of a run.
th.empty(30 * 2**20, dtype=th.uint8, device="cpu")

"""Each kernel for a GPU beside plain torch, forward and backward: its time, and its error against float64."""

import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import torch as th

from policies import kernels
from train.bench.measure import median_seconds

SHAPES = [(160, 6, 6), (13_000, 6, 6), (6_500, 30, 9), (1_600, 100, 6)]
"""Samples, slots and width: a step of acting, and updates in three sizes of battle."""
SIZE = 64
LARGEST_ERROR = 5e-3  # cuDNN's TF32 gives about a tenth of it.

Case = tuple[str, Callable[..., th.Tensor], list[tuple[int, ...]]]
"""A name, a function, and the shapes of its inputs."""


def on_rows(samples: int, slots: int, width: int) -> Iterator[Case]:
    mask, rows = th.rand(samples, slots) < 0.7, (samples, slots, width)
    layer, pair_of_layers = [(SIZE, width), (SIZE,)], [(2 * SIZE, width), (2 * SIZE,)]

    def add_hyper_sum(x: th.Tensor, z: th.Tensor, *weights: th.Tensor) -> th.Tensor:
        return kernels.add_hyper_sum(z, kernels.zero_hidden_rows(x, mask), mask, weights[:2], weights[2:])

    def row_scores(x: th.Tensor, queries: th.Tensor, *hidden: th.Tensor) -> th.Tensor:
        return kernels.row_scores(kernels.zero_hidden_rows(x, mask), mask, queries, hidden)

    def softmax_pool(x: th.Tensor, query: th.Tensor, *hidden: th.Tensor) -> th.Tensor:
        return kernels.softmax_pool(kernels.zero_hidden_rows(x, mask), mask, hidden, query)

    def nearest_members(points: th.Tensor) -> th.Tensor:
        return kernels.nearest_members(points, mask, [slots // 2, slots - slots // 2]).clamp(max=3)

    yield f"add_hyper_sum {rows}", add_hyper_sum, [rows, (samples, SIZE), *layer, (SIZE, SIZE * width), (SIZE, width)]
    yield f"row_scores {rows}", row_scores, [rows, (samples, 1, SIZE), *layer]
    yield f"softmax_pool {rows}", softmax_pool, [rows, (SIZE,), *pair_of_layers]
    yield f"nearest_members {rows[:2]}", nearest_members, [(samples, slots, 2)]


def on_sequences(steps: int, batch: int) -> Iterator[Case]:
    cell = th.nn.GRUCell(SIZE, SIZE)

    def gru(starts: th.Tensor | None, x: th.Tensor) -> th.Tensor:
        return kernels.gru_sequence(x, cell.to(x.dtype), [batch] * steps, None, starts)

    for name, starts in {"gru_sequence": None, "gru_sequence, starts": th.rand(steps * batch) < 0.1}.items():
        yield f"{name} {steps, batch}", partial(gru, starts), [(steps * batch, SIZE)]


def compare(case: Case, device: th.device, repeats: int) -> bool:
    """Print a line of the table, and say whether the kernel is right."""
    name, function, shapes = case
    inputs = [(th.randn(shape) / 2).requires_grad_() for shape in shapes]

    def both_passes(back_end: Callable, inputs: list[th.Tensor]) -> list[th.Tensor]:
        with back_end():
            result = function(*inputs)
        return [result, *(th.autograd.grad(result.square().sum(), inputs) if result.requires_grad else ())]

    exact = both_passes(kernels.plain_torch, [tensor.double() for tensor in inputs])
    fused = partial(kernels.use_triton, find_spec("triton") is not None)
    runs = {"plain": partial(both_passes, kernels.plain_torch, inputs), "fused": partial(both_passes, fused, inputs)}
    th.set_default_device(None)  # It would slow every call.
    plain_ms, fused_ms = (1e3 * seconds for seconds in median_seconds(runs, device, repeats).values())
    th.set_default_device(device)
    plain_error, fused_error = (
        th.stack([(got - right).norm() / right.norm() for got, right in zip(run(), exact, strict=True)]).max().item()
        for run in runs.values()
    )
    times = f"{plain_ms:.3f} | {fused_ms:.3f} | {plain_ms / fused_ms:.2f}"
    print(f"| {name} | {times} | {plain_error:.1e} | {fused_error:.1e} |")
    return fused_error < LARGEST_ERROR


def main(device: th.device) -> bool:
    """Whether any kernel is wrong. On a CPU, Triton's interpreter runs them at a tiny size."""
    rehearsal = device.type == "cpu"
    os.environ["TRITON_INTERPRET"] = str(int(rehearsal))
    th.manual_seed(0)
    th.set_default_device(device)
    hardware = "the CPU" if rehearsal else f"{th.cuda.get_device_name(device)}, cuDNN {th.backends.cudnn.version()}"
    triton = __import__("triton").__version__ if find_spec("triton") else "is missing, so only the GRU is compared"
    print(f"{hardware}; Python {sys.version.split()[0]}; torch {th.__version__}; Triton {triton}\n")
    print("| Operation | Plain, ms | Fused, ms | Times as fast | Plain's error | Fused's error |")
    print("|---|--:|--:|--:|--:|--:|")
    cases = [case for shape in ([(3, 4)] if rehearsal else [(10, 400), (70, 640)]) for case in on_sequences(*shape)]
    if find_spec("triton"):
        cases += [case for shape in ([(2, 6, 6)] if rehearsal else SHAPES) for case in on_rows(*shape)]
    return sum(not compare(case, device, 1 if rehearsal else 20) for case in cases) > 0


if __name__ == "__main__":
    sys.exit(main(th.device(sys.argv[1])))

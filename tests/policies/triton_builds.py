"""A program that builds every Triton kernel for two generations of GPU, with none present, and prints their names."""

import torch as th
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from policies.kernels.cuda import with_triton

POINTERS = {th.float32: "*fp32", th.bool: "*i1"}
SHARED_MEMORY = 99 * 1024  # The least that a block gets on any GPU since sm_80.


def build_instead_of_running(kernel, *arguments, grid, warmup, **keywords):
    given = dict(zip(kernel.arg_names, arguments, strict=False)) | keywords
    sizes = {name: value for name, value in given.items() if not th.is_tensor(value)}
    signature = {name: "constexpr" if name in sizes else POINTERS[given[name].dtype] for name in kernel.arg_names}
    for capability in (80, 90):
        built = triton.compile(ASTSource(kernel, signature, sizes), target=GPUTarget("cuda", capability, 32))
        assert built.asm["cubin"] and built.metadata.shared <= SHARED_MEMORY
        print(f"{kernel.fn.__module__.rpartition('.')[2]}.{built.name} sm_{capability}")


if __name__ == "__main__":
    triton.JITFunction.run = build_instead_of_running
    x, mask = th.zeros(2, 20, 5, requires_grad=True), th.ones(2, 20, dtype=th.bool)
    hidden, generator = (th.zeros(16, 5), th.zeros(16)), (th.zeros(8, 80), th.zeros(8, 5))
    with_triton.add_hyper_sum(th.zeros(2, 8), x, mask, hidden, generator).sum().backward()
    with_triton.row_scores(x, mask, th.zeros(2, 1, 16), hidden).sum().backward()
    with_triton.softmax_pool(x, mask, hidden, th.zeros(8)).sum().backward()
    with_triton.nearest_members(x[..., :2], mask, [0, 20])

"""The kernels' back ends. Without a GPU, those for one run on the CPU: Triton's in its interpreter."""

from contextlib import contextmanager
from importlib.util import find_spec
from unittest.mock import patch

import pytest
import torch as th

from policies import kernels

needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="needs triton")
CUDNN = pytest.param("cudnn", marks=pytest.mark.gpu_kernels)
TRITON = pytest.param("triton", marks=[pytest.mark.gpu_kernels, needs_triton])


def without_tf32():
    """By default torch lets cuDNN round a GRU's products to 10 bits."""
    return th.backends.cudnn.flags(enabled=True, allow_tf32=False)


@contextmanager
def using(back_end):
    """New tensors are made on its device."""
    device = "cuda" if back_end != "cpu" and th.cuda.is_available() else "cpu"
    on_the_cpu = kernels.cuda if back_end == "cudnn" else kernels.cpu
    with (
        th.device(device),
        kernels.use_triton(back_end == "triton"),
        patch.object(kernels, "cpu", on_the_cpu),
        without_tf32(),
    ):
        yield

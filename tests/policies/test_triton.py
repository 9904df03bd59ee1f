"""Triton's flag, and the building of its kernels. test_kernels.py checks what they compute."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch as th

from entity_envs import MissingDependencyError
from policies import kernels
from tests.policies.back_ends import needs_triton


@needs_triton
@pytest.mark.slow
def test_every_kernel_builds_for_sm_80_and_sm_90(tmp_path):
    variables = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command, root = [sys.executable, "-m", "tests.policies.triton_builds"], Path(__file__).parents[2]
    built = subprocess.run(command, env=variables, cwd=root, stdout=subprocess.PIPE, text=True, check=True).stdout
    names = [
        f"{file}._{way}" for file in ("hyper_sum", "row_scores", "softmax_pool") for way in ("forward", "backward")
    ]
    assert set(built.splitlines()) == {f"{name} sm_{n}" for name in [*names, "neighbours._search"] for n in (80, 90)}


def test_the_flag_leaves_a_cpu_to_its_own_loops(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with kernels.use_triton():
        assert kernels.back_end_for(th.ones(1)) is kernels.cpu


def test_only_the_flag_needs_triton(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setitem(sys.modules, "triton", None)
    assert kernels.back_end_for(th.ones(1)) is kernels.cpu
    with kernels.use_triton(), pytest.raises(MissingDependencyError, match="pip install triton"):
        kernels.back_end_for(th.ones(1))

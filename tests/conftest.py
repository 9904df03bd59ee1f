import os
from collections import Counter
from contextlib import suppress

import pytest
import torch as th

if not th.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is imported.
with suppress(ImportError):
    import triton  # noqa: F401  Torch would import it later, which crashes once a game has started Mesa's OpenGL.


@pytest.fixture(autouse=True)
def seeded_single_thread():
    th.set_num_threads(1)
    th.manual_seed(0)


@pytest.fixture(autouse=True)
def no_deadline_in_checks(monkeypatch):
    """Or a busy machine would give up on an endless game before it is found out."""
    monkeypatch.setattr("entity_envs.checks.trial._SECONDS_TO_END", 1e9)


@pytest.hookimpl(tryfirst=True)  # Before -m chooses among them.
def pytest_collection_modifyitems(items):
    cases = Counter()
    for item in items:
        if sampled := item.get_closest_marker("sampled"):
            if cases[item.function] % sampled.args[0]:
                item.add_marker("slow")
            cases[item.function] += 1


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not th.cuda.is_available():
        pytest.skip("needs a CUDA GPU")

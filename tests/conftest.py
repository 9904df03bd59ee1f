import os

import pytest
import torch as th

if not th.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is imported, which torch may do at any time.


@pytest.fixture(autouse=True)
def seeded_single_thread():
    th.set_num_threads(1)
    th.manual_seed(0)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not th.cuda.is_available():
        pytest.skip("needs a CUDA GPU")

import pytest
import torch as th


@pytest.fixture(autouse=True)
def seeded_single_thread():
    th.set_num_threads(1)
    th.manual_seed(0)

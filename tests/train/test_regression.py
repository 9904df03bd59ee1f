"""The x1 * x2 experiment. Which model wins is a finding, so no test ranks them."""

import pytest

from train.commands.regression import Regression
from train.regression import MODELS, fit, least_error_from_sum


def test_a_linear_deep_set_comes_down_to_the_least_error_that_the_sum_allows():
    assert least_error_from_sum() == pytest.approx(1491.67, abs=0.01)
    assert 1491 < fit(MODELS["Deep Set"], 400, seed=0) < 1600


def test_the_command_prints_each_models_error_beside_the_papers(capsys):
    Regression(steps=2, seed=3).run()
    lines = capsys.readouterr().out.splitlines()
    for name, model in MODELS.items():
        (line,) = [line for line in lines if line.startswith(f"{name}  ")]
        assert line.split()[-2:] == [f"{fit(model, 2, seed=3):.2f}", f"{model.paper_error:.2f}"]

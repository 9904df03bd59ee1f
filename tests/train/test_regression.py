"""The x1 * x2 experiment. Which model wins is a finding, so no test ranks them."""

from collections import defaultdict
from itertools import product
from statistics import fmean

import pytest
import torch as th

from train.commands.regression import Regression
from train.regression import MODELS, Model, fit, least_error_from_sum

PAIRS = list(product(range(1, 31), repeat=2))
TABLE_1 = {"DA-MLP": 1495.55, "Deep Set": 1401.23, "DPN": 119.54, "Attention": 49.12, "HPN": 6.34, "DPN(inf)": 0.37}


class Guess(th.nn.Module):
    """It learns nothing, and answers `factor` times x1, where both are scaled as the experiment scales them."""

    def __init__(self, factor):
        super().__init__()
        self.factor, self.unused = factor, th.nn.Parameter(th.zeros(()))

    def forward(self, obs):
        return self.factor * obs["agents"][:, 0] + 0 * self.unused, None


def error_of_guess(factor):
    return fmean((30 * factor * a - a * b) ** 2 for a, b in PAIRS)


def test_a_linear_deep_set_comes_down_to_the_least_error_that_the_sum_allows():
    by_sum = defaultdict(list)
    for a, b in PAIRS:
        by_sum[a + b].append(a * b)
    least = fmean((a * b - fmean(by_sum[a + b])) ** 2 for a, b in PAIRS)
    assert least_error_from_sum() == pytest.approx(least)
    assert least <= fit(MODELS["Deep Set"], 400, seed=0) < 1.07 * least


def test_the_command_prints_each_models_error_in_the_units_of_the_product(monkeypatch, capsys):
    factors = {name: number / 10 for number, name in enumerate(TABLE_1)}
    for name, factor in factors.items():
        monkeypatch.setitem(MODELS, name, Model(lambda factor=factor: Guess(factor), MODELS[name].paper_error))
    Regression(steps=2).run()
    lines = capsys.readouterr().out.splitlines()
    for name, factor in factors.items():
        (line,) = [line for line in lines if line.startswith(f"{name}  ")]
        assert list(map(float, line.split()[-2:])) == [pytest.approx(error_of_guess(factor), rel=1e-5), TABLE_1[name]]
    assert f"Best first, ours:    {', '.join(sorted(factors, key=lambda name: error_of_guess(factors[name])))}" in lines


@pytest.mark.parametrize("name", TABLE_1)
def test_every_model_beats_the_best_constant(name):
    mean = fmean(a * b for a, b in PAIRS)
    assert fit(MODELS[name], 100, seed=3) < 0.5 * fmean((a * b - mean) ** 2 for a, b in PAIRS)

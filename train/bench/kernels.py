"""What each of the CPU's fused loops is worth: whole rounds with it, and with plain torch in its place."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import torch as th

from policies.kernels import cpu
from train.bench.arena import forms
from train.bench.measure import Row, median_seconds
from train.bench.runs import SETUPS, Setup

_OF_SIX = {"env_kwargs": {"N": 6}, "n_worlds": 64}
_RUNS = {
    "recurrent mlp": Setup("IPPO", {"network": "mlp", "network_kwargs": {"recurrent": True}}),
    "hpn": replace(SETUPS["MAPPO, hpn"], **_OF_SIX),  # type: ignore[arg-type]
    "hpn, aimed actions": Setup(
        "MAPPO", {"network": "hpn"}, partial(forms.claims, agents=10, targets=30, exclusive=False), 16
    ),
    "attention": replace(SETUPS["MAPPO, attention"], **_OF_SIX),  # type: ignore[arg-type]
    "geo": replace(SETUPS["MAPPO, geo"], **_OF_SIX),  # type: ignore[arg-type]
}
_USED_IN = {
    "gru_sequence": "recurrent mlp",
    "add_hyper_sum": "hpn",
    "row_scores": "hpn, aimed actions",
    "zero_hidden_rows": "hpn",
    "softmax_pool": "attention",
    "relations": "geo",
    "own_geometry": "geo",
    "row_geometry": "geo",
    "encode_and_pool": "geo",
    "pushes": "geo",
    "row_sums": "hpn",
}


def compare_loops(device: th.device, repeats: int) -> Iterator[Row]:
    """Always on the CPU."""
    device = th.device("cpu")
    for name, setup in _RUNS.items():
        one_round = setup.round(device)
        without = {loop: _without(loop, one_round) for loop, run in _USED_IN.items() if run == name}
        seconds = median_seconds({"": one_round} | without, device, repeats)
        for loop in without:
            yield {"loop": loop, "run": name, "% longer with plain torch": 100 * (seconds[loop] / seconds[""] - 1)}


def _without(loop: str, one_round: Callable[[], Any]) -> Callable[[], Any]:
    return patch.object(cpu, loop, None)(one_round)

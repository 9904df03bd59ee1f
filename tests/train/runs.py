"""Comparing run folders."""

import torch as th
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from entity_marl.store.checkpoints import Checkpoints, read_checkpoint
from entity_marl.store.metrics import read_metrics


def rows_of(run):
    rows = read_metrics(run / "metrics.csv")
    return [{name: str(value) for name, value in row.items() if name != "seconds"} for row in rows]


def assert_same_weights(run, other):
    checkpoints = [Checkpoints(each / "checkpoints").latest() for each in (run, other)]
    for part in ("policy", "normalizer"):
        th.testing.assert_close(*(checkpoint[part] for checkpoint in checkpoints), atol=0, rtol=0)


def assert_same_run(run, other):
    assert_same_weights(run, other)
    if (other / "best.pt").exists():
        best = (read_checkpoint(each / "best.pt")["policy"] for each in (run, other))
        th.testing.assert_close(*best, atol=0, rtol=0)
    assert rows_of(run) == rows_of(other)
    assert (run / "evaluation.json").read_text() == (other / "evaluation.json").read_text()
    events = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("episodes")
    assert [event.step for event in events] == [row["steps"] for row in read_metrics(other / "metrics.csv")]

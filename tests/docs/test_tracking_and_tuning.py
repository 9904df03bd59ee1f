"""What the tutorial's lines log and prune."""

import json
import re
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from entity_marl import Run

PAGE = Path(__file__).parents[2] / "docs" / "tutorials" / "tracking-and-tuning.md"
STEPS = 2000
# Which trials the median prunes is luck, and the test needs some of each kind.
PRUNE_EVERY_OTHER = """
class EveryOther(optuna.pruners.BasePruner):
    def prune(self, study, trial):
        return trial.number % 2 == 1 and len(trial.intermediate_values) == 2
pruner = EveryOther()
"""
SAVE_TRIALS = """
import json, pathlib
trials = [[trial.state.name, trial.value, [*trial.intermediate_values.items()]] for trial in study.trials]
pathlib.Path("trials.json").write_text(json.dumps(trials))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorial")
    script = "".join(re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.MULTILINE | re.DOTALL))
    script = re.sub(r"(?m)^steps = .*", f"steps = {STEPS}", script) + SAVE_TRIALS
    script = re.sub(r"(?m)^pruner = .*", PRUNE_EVERY_OTHER, script)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
            patch.setenv(name, str(folder))
        subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)
    return folder


def records_in(path):
    """An offline run is a LevelDB log: after a header, blocks of 32 KiB that hold pieces of records."""
    data, record = path.read_bytes(), b""
    for start in range(0, len(data), 2**15):
        block = data[start or 7 : start + 2**15]
        while len(block) >= 7:
            _, length, kind = struct.unpack_from("<IHB", block)
            record, block = record + block[7 : 7 + length], block[7 + length :]
            if kind in (1, 4):  # A whole record, or the last piece of one.
                yield Record.FromString(record)
                record = b""


def values_of(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


@pytest.mark.slow
def test_weights_and_biases_gets_every_figure_at_its_step(folder):
    [log] = folder.glob("wandb/offline-run-*/*.wandb")
    records, rows = list(records_in(log)), Run(folder / "runs" / "tracked").metrics
    history = [values_of(record.history.item) for record in records if record.HasField("history")]
    assert len(history) == len(rows) > 10
    for logged, row in zip(history, rows, strict=True):
        assert logged["_step"] == row["steps"]
        # The last evaluation comes after one more update, and brings that update's figures with it.
        figures = {name: value for name, value in row.items() if row is not rows[-1] or "train/" not in name}
        assert {name: logged.get(name) for name in figures} == pytest.approx(figures, rel=1e-4)
    assert sum("eval/sampled_return" in logged for logged in history) == 5
    assert values_of(item for record in records for item in record.config.update)["algo"] == "mappo"
    assert list(log.parent.glob("files/media/images/curve*.png"))


def test_optuna_prunes_a_trial_before_its_end(folder):
    stopped_early = []
    for number, (state, value, reported) in enumerate(json.loads((folder / "trials.json").read_text())):
        run = Run(folder / "runs" / "search" / str(number))
        tests = {row["steps"]: row["eval/mean_return"] for row in run.metrics if "eval/mean_return" in row}
        assert dict(reported) == pytest.approx(tests, rel=1e-4)
        assert value == pytest.approx(reported[-1][1], rel=1e-4)
        assert (state, run.finished) in {("COMPLETE", True), ("PRUNED", False)}
        stopped_early.append(run.metrics[-1]["steps"] < STEPS)
    assert stopped_early == [False, True] * 3

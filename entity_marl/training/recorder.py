"""What is recorded while a run trains. Steps and episodes are those of a world."""

import shutil
import sys
import time
from numbers import Real
from typing import Any, Self

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from entity_envs import EntityNormalize
from entity_envs.vector.vec_env import Episode, entity_vec_env
from entity_marl.store.files import write_csv
from entity_marl.store.folder import RunFolder
from entity_marl.store.metrics import Row

ROWS_PER_RUN = 100


class Recorder(BaseCallback):
    """Shows the progress bar, and writes metrics at even intervals."""

    def __init__(self, run: RunFolder, model: Any, envs: EntityNormalize, total_steps: int) -> None:
        super().__init__()
        self.steps, self.total_steps = 0, total_steps
        self.model = model
        model.set_logger(Logger(None, []))
        self._run = run
        self._batch = entity_vec_env(envs)
        self._rows: list[Row] = []
        self._recent: list[Episode] = []
        self._earlier_seconds = 0.0

    def __enter__(self) -> Self:
        """Whatever an earlier process wrote after its last checkpoint is dropped here."""
        write_csv(self._run.metrics_file, self._rows)
        shutil.rmtree(self._run.tensorboard_folder, ignore_errors=True)
        self._tensorboard = SummaryWriter(str(self._run.tensorboard_folder))
        for row in self._rows:
            self._plot(row)
        redraw = 0.5 if sys.stderr.isatty() else 30  # seconds; a log file keeps every redraw
        done = min(self.steps, self.total_steps)
        self._bar = tqdm(
            total=self.total_steps, initial=done, unit="step", unit_scale=True, mininterval=redraw, smoothing=0.05
        )
        self._started = time.perf_counter() - self._earlier_seconds
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
        self._tensorboard.close()

    def snapshot(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "seconds": time.perf_counter() - self._started,
            "rows": self._rows,
            "recent": self._recent,
            "logged": self._logged(),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.steps, self._earlier_seconds, self._rows = snapshot["steps"], snapshot["seconds"], snapshot["rows"]
        self._recent = [Episode(*episode) for episode in snapshot["recent"]]
        self.model.logger.name_to_value.update(snapshot["logged"])

    def _on_step(self) -> bool:
        before, self.steps = self.steps, self.steps + self._batch.n_worlds
        self._recent += self._batch.finished
        self._bar.update(min(self._batch.n_worlds, self.total_steps - self._bar.n))
        if self.steps * ROWS_PER_RUN // self.total_steps > before * ROWS_PER_RUN // self.total_steps:
            self._write_row()
        return True

    def _on_training_end(self) -> None:
        if not self._rows or self._rows[-1]["steps"] < self.steps:
            self._write_row()

    def _logged(self) -> Row:
        logged = self.model.logger.name_to_value
        return {name: float(value) for name, value in logged.items() if isinstance(value, Real)}

    def _plot(self, row: Row) -> None:
        for name in row.keys() - {"steps"}:
            self._tensorboard.add_scalar(name, row[name], row["steps"])

    def _write_row(self) -> None:
        row = {
            "steps": self.steps,
            "episodes": len(self._recent) + (self._rows[-1]["episodes"] if self._rows else 0),
            "seconds": round(time.perf_counter() - self._started, 2),
        }
        if self._recent:
            scores = {"mean_return": float(np.mean([episode.team_return for episode in self._recent]))}
            if any(episode.won is not None for episode in self._recent):
                scores["win_rate"] = float(np.mean([bool(episode.won) for episode in self._recent]))
            self._bar.set_postfix(scores, refresh=False)
            row |= scores | {"mean_length": float(np.mean([episode.length for episode in self._recent]))}
        self._recent = []
        self._rows.append(row | self._logged())
        write_csv(self._run.metrics_file, self._rows)
        self._plot(self._rows[-1])

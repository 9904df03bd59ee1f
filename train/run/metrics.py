"""What is recorded while a run trains. Steps and episodes are those of a world."""

import csv
import io
import sys
import time
from numbers import Real
from pathlib import Path

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from entity_envs import EntityNormalize
from entity_envs.vector.vec_env import Episode, entity_vec_env
from train.run.folder import RunFolder, write_whole

ROWS_PER_RUN = 100
CHECKPOINTS_PER_RUN = 10

Row = dict[str, float]


def read_metrics(path: Path) -> list[Row]:
    with path.open(newline="", encoding="utf-8") as file:
        return [{name: float(text) for name, text in row.items() if text} for row in csv.DictReader(file)]


def write_metrics(path: Path, rows: list[Row]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows(rows)
    write_whole(path, text.getvalue().encode())


class Recorder(BaseCallback):
    """Shows the progress bar, and writes metrics and checkpoints at even intervals."""

    def __init__(self, run: RunFolder, envs: EntityNormalize, total_steps: int) -> None:
        super().__init__()
        self.steps = 0
        self._run = run
        self._envs = envs
        self._batch = entity_vec_env(envs)
        self._total_steps = total_steps
        self._rows: list[Row] = []
        self._recent: list[Episode] = []
        self._episodes = 0
        self._started = time.perf_counter()
        self._tensorboard = SummaryWriter(str(run.tensorboard_folder))
        redraw = 0.5 if sys.stderr.isatty() else 30  # seconds; a log file keeps every redraw
        self._bar = tqdm(total=total_steps, unit="step", unit_scale=True, mininterval=redraw, smoothing=0.05)

    def _on_step(self) -> bool:
        self.steps += self._batch.n_worlds
        self._recent += self._batch.finished
        self._bar.update(min(self._batch.n_worlds, self._total_steps - self._bar.n))
        if self._passed_one_of(ROWS_PER_RUN):
            self._write_row()
        if self._passed_one_of(CHECKPOINTS_PER_RUN):
            self._run.save_checkpoint(self.steps, self.model.policy, self._envs)
        return True

    def finish(self) -> None:
        """Record the last steps and the final weights."""
        if not self._rows or self._rows[-1]["steps"] < self.steps:
            self._write_row()
        self._run.save_checkpoint(self.steps, self.model.policy, self._envs)

    def close(self) -> None:
        self._bar.close()
        self._tensorboard.close()

    def _passed_one_of(self, marks: int) -> bool:
        before = self.steps - self._batch.n_worlds
        return self.steps * marks // self._total_steps > before * marks // self._total_steps

    def _write_row(self) -> None:
        self._episodes += len(self._recent)
        row = {
            "steps": self.steps,
            "episodes": self._episodes,
            "seconds": round(time.perf_counter() - self._started, 2),
        }
        if self._recent:
            scores = {"mean_return": float(np.mean([episode.team_return for episode in self._recent]))}
            if any(episode.won is not None for episode in self._recent):
                scores["win_rate"] = float(np.mean([bool(episode.won) for episode in self._recent]))
            self._bar.set_postfix(scores, refresh=False)
            row |= scores | {"mean_length": float(np.mean([episode.length for episode in self._recent]))}
        logged = self.model.logger.name_to_value
        row |= {name: float(value) for name, value in logged.items() if isinstance(value, Real)}
        self._recent = []
        self._rows.append(row)
        write_metrics(self._run.metrics_file, self._rows)
        for name in row.keys() - {"steps"}:
            self._tensorboard.add_scalar(name, row[name], self.steps)

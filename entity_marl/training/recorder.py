"""What is recorded while a run trains. Steps and episodes are those of a world."""

import math
import shutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from numbers import Real
from statistics import fmean
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from torch.utils.tensorboard import SummaryWriter

from entity_envs.vector.vec_env import Episode, entity_vec_env
from entity_marl.score import Play
from entity_marl.settings.config import TrainConfig
from entity_marl.store.folder import RunFolder
from entity_marl.store.metrics import Row, variant_prefix
from entity_marl.store.tables import write_csv
from entity_marl.trained import OpponentOf
from entity_marl.training.attendant import Attendant
from entity_marl.training.evaluator import Evaluator
from policies.evaluation import Evaluation
from policies.forms import refuse_waiting
from policies.ranks import Ranks

ROWS_PER_RUN = 100


class Counter(BaseCallback):
    """Counts the steps of all ranks, and hands this one's episodes to the leader whenever that may write a row."""

    def __init__(self, config: TrainConfig, model: Any) -> None:
        super().__init__()
        assert config.steps
        self.steps = 0
        self.total_steps = config.steps
        self.model = model
        self.ranks: Ranks = getattr(model, "ranks", Ranks())
        model.set_logger(Logger(None, []))
        self._eval_every = config.eval_every
        self._batch = entity_vec_env(model.get_env())
        self._recent: list[Episode] = []

    def recording(self) -> AbstractContextManager[None]:
        return nullcontext()

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.steps = snapshot["steps"]

    def collect_episodes(self) -> None:
        """A world's number is only used to tell its variant, which is the same on every rank."""
        if self.ranks.size > 1:
            figures = self.ranks.gathered([(*episode, episode.sum_return) for episode in self._recent])
            self._recent = [Episode(*episode) for of_a_rank in figures for episode in of_a_rank]

    def _on_step(self) -> bool:
        before = self.steps
        self.steps += self._batch.worlds_stepped * self.ranks.size
        self._recent += self._batch.finished
        for part in self._batch.parts:  # SB3's own learners have no other place in which to notice.
            refuse_waiting(self.model, part.last_step.waiting if hasattr(part, "last_step") else None)
        row_is_due = self.steps * ROWS_PER_RUN // self.total_steps > before * ROWS_PER_RUN // self.total_steps
        may_evaluate = bool(self._eval_every and self.steps // self._eval_every > before // self._eval_every)
        if row_is_due or may_evaluate:
            self.collect_episodes()
        self._record(row_is_due, may_evaluate)
        return True

    def _record(self, row_is_due: bool, may_evaluate: bool) -> None:
        pass

    def _on_training_end(self) -> None:
        self.collect_episodes()


class Recorder(Counter):
    """Writes a row of metrics at even intervals and at each evaluation, to the files and to the model's logger."""

    def __init__(
        self, run: RunFolder, config: TrainConfig, model: Any, attendant: Attendant, opponent_of: OpponentOf
    ) -> None:
        super().__init__(config, model)
        model.set_logger(Logger(str(run.path), []))
        self._run, self._attendant, self._evaluator = run, attendant, Evaluator(run, config, opponent_of)
        self._rows: list[Row] = []
        self._latest: Row = {}  # Of each figure that isn't the learner's.
        self._earlier_seconds = 0.0

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Whatever an earlier process wrote after its last checkpoint is dropped here."""
        write_csv(self._run.metrics_file, self._rows)
        shutil.rmtree(self._run.tensorboard_folder, ignore_errors=True)
        with SummaryWriter(str(self._run.tensorboard_folder)) as self._tensorboard, self._evaluator.running():
            for row in self._rows:
                self._plot(row)
            self._started = time.perf_counter() - self._earlier_seconds
            yield

    @property
    def play(self) -> Play | None:
        """The way of playing that did better in the latest evaluation."""
        return self._evaluator.play_in(self._latest)

    def snapshot(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "seconds": time.perf_counter() - self._started,
            "rows": self._rows,
            "recent": [(*episode, episode.sum_return) for episode in self._recent],
            "logged": self._logged(),
            "latest": self._latest,
            "best": self._evaluator.best,
            "test_steps": self._evaluator.steps_played,
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.steps, self._earlier_seconds, self._rows = snapshot["steps"], snapshot["seconds"], snapshot["rows"]
        self._recent = [Episode(*episode) for episode in snapshot["recent"]]
        self._latest, self._evaluator.best = snapshot["latest"], deepcopy(snapshot["best"])
        self._evaluator.steps_played = snapshot["test_steps"]
        self._log(snapshot["logged"] | self._latest)

    def _record(self, row_is_due: bool, may_evaluate: bool) -> None:
        self._attendant.show_steps(self.steps)
        evaluating = may_evaluate and self._evaluation_is_due()
        if evaluating or row_is_due:
            self._write(self._new_row() | (self._evaluation() if evaluating else {}))

    def _evaluation_is_due(self) -> bool:
        if self.steps >= self.total_steps:  # The last evaluation waits for the last update.
            return False
        lengths: list[float] = [episode.length for episode in self._recent]
        length = fmean(lengths) if lengths else self._latest.get("mean_length", math.inf)
        return self._evaluator.fits_its_share(self.model, self.steps, length)

    def _on_training_end(self) -> None:
        super()._on_training_end()
        figures = {} if self._rows and self._rows[-1]["steps"] == self.steps else self._new_row()
        if self._eval_every and self._latest.get("eval/steps") != self.steps:
            figures |= self._evaluation()
        if figures:
            self._write(figures)

    def _new_row(self) -> Row:
        recent, self._recent = self._recent, []
        row = {
            "steps": self.steps,
            "episodes": len(recent) + (self._rows[-1]["episodes"] if self._rows else 0),
            "seconds": round(time.perf_counter() - self._started, 2),
        }
        if recent:
            row |= _figures_of(recent)
            self._attendant.show_scores({name: row[name] for name in ("mean_return", "win_rate") if name in row})
        for index, name in enumerate(names := getattr(self._batch, "names", ())):
            if played := [episode for episode in recent if episode.world % len(names) == index]:
                row |= {variant_prefix(name) + key: value for key, value in _figures_of(played).items()}
        self._rows.append(row | self._logged())
        return row

    def _evaluation(self) -> Row:
        began = time.perf_counter()
        figures = self._evaluator.evaluate(self.model, self.steps)
        self._started += time.perf_counter() - began
        self._latest["eval/steps"] = self.steps
        return figures

    def _write(self, figures: Row) -> None:
        """They join the last row. The logger's outputs get each once, and `name_to_value` keeps the latest."""
        self._rows[-1] |= figures
        write_csv(self._run.metrics_file, self._rows)
        logged, fresh = self._logged(), figures | {"steps": self.steps}
        self._plot(logged | fresh if "steps" in figures else fresh)
        for name in self._latest:
            self.logger.name_to_value.pop(name, None)
            self.logger.name_to_excluded.pop(name, None)
        self._latest |= fresh
        self._log(fresh)
        self.logger.dump(self.steps)
        self._log(logged | self._latest)

    def _logged(self) -> Row:
        """The learner's figures, and those of the user's callbacks."""
        logged = self.logger.name_to_value.items()
        return {name: float(value) for name, value in logged if isinstance(value, Real) and name not in self._latest}

    def _log(self, figures: Row) -> None:
        for name, value in figures.items():
            self.logger.record(name, value)

    def _plot(self, row: Row) -> None:
        for name in row.keys() - {"steps"}:
            self._tensorboard.add_scalar(name, row[name], row["steps"])


def _figures_of(episodes: list[Episode]) -> Row:
    figures = vars(Evaluation.of(episodes))
    names = ("mean_return", "win_rate", "mean_length", "sum_return")
    return {name: figures[name] for name in names if figures[name] is not None}

"""Scoring during training, and the weights that scored best."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from entity_marl.settings.config import TrainConfig
from entity_marl.settings.resolving import is_fast
from entity_marl.store.checkpoints import Checkpoint, weights_of, write_checkpoint
from entity_marl.store.folder import RunFolder
from entity_marl.store.metrics import Row, variant_prefix
from entity_marl.trained import OpponentOf, Trained

_FIGURES = ("mean_return", "win_rate", "sampled_return", "sampled_win_rate", "sum_return", "sampled_sum_return")
_CURVE_SEED = 2**96
"""Added to a run's seed, it gives worlds on which it is neither trained nor given its final score."""


class Evaluator:
    """A copy of the model plays the same episodes each time, on worlds and random numbers of its own."""

    def __init__(self, run: RunFolder, config: TrainConfig, opponent_of: OpponentOf) -> None:
        self.best: Checkpoint | None = None
        self._opponent_of = opponent_of
        # Starting workers would take longer than a fast game's evaluations.
        self._run, self._config = run, replace(config, workers=0) if is_fast(config.env) else config
        self._worlds: VecEnv | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """A best that an earlier process found after its last checkpoint is dropped here, as its row is."""
        self._write_best()
        try:
            yield
        finally:
            if self._worlds:
                self._worlds.close()

    def evaluate(self, model: Any, steps: int) -> Row:
        checkpoint, episodes = weights_of(model, steps), self._config.curve_episodes or 1
        trained = Trained(self._config, checkpoint, self._run.spec(), opponent_of=self._opponent_of)
        self._worlds = self._worlds or trained.worlds(episodes)
        score = trained.score_on(self._worlds, episodes, _CURVE_SEED + self._config.seed)
        if self.best is None or score.mean_return >= self.best["metrics"]["mean_return"]:
            self.best = checkpoint | {"metrics": {"steps": steps, "mean_return": score.mean_return}}
            self._write_best()
        scores = {"": score} | {variant_prefix(name): each for name, each in score.variants.items()}
        return {
            f"{prefix}eval/{name}": value
            for prefix, each in scores.items()
            for name in _FIGURES
            if (value := getattr(each, name, None)) is not None
        }

    def _write_best(self) -> None:
        if self.best:
            write_checkpoint(self._run.best_file, self.best)
        else:
            self._run.best_file.unlink(missing_ok=True)

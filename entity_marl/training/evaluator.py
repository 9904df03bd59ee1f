"""Scoring during training, and the weights that scored best."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from entity_envs.vector.vec_env import entity_vec_env
from entity_marl.score import Play, better_play
from entity_marl.settings.config import TrainConfig
from entity_marl.store.checkpoints import Checkpoint, weights_of, write_checkpoint
from entity_marl.store.folder import RunFolder
from entity_marl.store.metrics import Row, variant_prefix
from entity_marl.store.migrations import chooses_play
from entity_marl.trained import TEST_SEED, OpponentOf, Trained

_COLUMNS = {
    "eval/mean_return": "greedy_return",
    "eval/win_rate": "greedy_win_rate",
    "eval/sampled_return": "sampled_return",
    "eval/sampled_win_rate": "sampled_win_rate",
    "eval/sum_return": "greedy_sum_return",
    "eval/sampled_sum_return": "sampled_sum_return",
}
"""Each is always of the same way of playing, whichever is ahead."""


class Evaluator:
    """A copy of the model plays the same episodes each time, on worlds and random numbers of its own."""

    def __init__(self, run: RunFolder, config: TrainConfig, opponent_of: OpponentOf) -> None:
        self.best: Checkpoint | None = None
        self.steps_played = 0
        self._opponent_of = opponent_of
        self._run = run
        self._config = config
        self._worlds: VecEnv | None = None
        self._chooses_play = chooses_play(run.record()["first_format"])

    @contextmanager
    def running(self) -> Iterator[None]:
        """A best that an earlier process found after its last checkpoint is dropped here, as its row is."""
        self._write_best()
        try:
            yield
        finally:
            if self._worlds:
                self._worlds.close()

    def fits_its_share(self, model: Any, steps: int, episode_length: float) -> bool:
        """Whether one more evaluation, of episodes of this length, stays within `eval_share` of training's steps."""
        config = self._config
        if config.eval_share is None:
            return True
        episodes = (config.curve_episodes or 1) * len(config.variants()) * (2 if model.policy.stochastic else 1)
        return self.steps_played + episodes * episode_length <= config.eval_share * steps

    def evaluate(self, model: Any, steps: int) -> Row:
        checkpoint, episodes = weights_of(model, steps), self._config.curve_episodes or 1
        trained = Trained(self._config, checkpoint, self._run.spec(), opponent_of=self._opponent_of)
        self._worlds = self._worlds or trained.worlds(episodes)
        before = _steps_of(self._worlds)
        score = trained.score_on(self._worlds, episodes, TEST_SEED + self._config.seed)
        self.steps_played += _steps_of(self._worlds) - before
        scores = {"": score} | {variant_prefix(name): each for name, each in score.variants.items()}
        row = {}
        for prefix, each in scores.items():
            for column, figure in _COLUMNS.items():
                if (value := getattr(each, figure)) is not None:
                    row[prefix + column] = value
        play = self.play_in(row)
        mean_return = row["eval/sampled_return" if play == "sampled" else "eval/mean_return"]
        if self.best is None or mean_return >= self.best["metrics"]["mean_return"]:
            self.best = checkpoint | {"play": play, "metrics": {"steps": steps, "mean_return": mean_return}}
            self._write_best()
        return row

    def play_in(self, row: Row) -> Play | None:
        """The way of playing that did better in this row's evaluation, if it has one."""
        if "eval/mean_return" not in row or not self._chooses_play:
            return None
        return better_play(row["eval/mean_return"], row.get("eval/sampled_return"))

    def _write_best(self) -> None:
        if self.best:
            write_checkpoint(self._run.best_file, self.best)
        else:
            self._run.best_file.unlink(missing_ok=True)


def _steps_of(worlds: VecEnv) -> int:
    return sum(part.moves * part.n_worlds for part in entity_vec_env(worlds).parts)

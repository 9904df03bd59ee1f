"""Playing with trained weights, on worlds and in a model of their own."""

from contextlib import closing
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from stable_baselines3.common.vec_env import VecEnv

from entity_envs import EntityError, EntitySpec
from entity_marl.isolation import own_randomness
from entity_marl.models import make_player, make_worlds
from entity_marl.score import Score
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.values import validated
from entity_marl.store.checkpoints import Checkpoint, Checkpoints, read_checkpoint
from entity_marl.store.folder import RunFolder
from entity_marl.video import record_team, video_writer
from policies import evaluate
from policies.evaluation import Evaluation
from policies.transfer import Carried, put_weights

EVALUATION_SEED = 2**32
"""Added to a seed, it gives worlds that no run trains on."""


@dataclass(frozen=True)
class Trained:
    """
    :param config: names the learner, and the environment to play on
    :param spec: of the environment that the weights were trained on
    """

    config: TrainConfig
    checkpoint: Checkpoint
    spec: EntitySpec
    finished: bool = False

    @classmethod
    def read(cls, run: RunFolder, config: TrainConfig, which: str = "latest") -> "Trained":
        spec = run.spec()
        if validated("checkpoint", which, Literal["latest", "best"]) == "latest":
            if (checkpoint := Checkpoints(run.checkpoint_folder).latest()) is None:
                raise EntityError(f"{run.path} has no checkpoint yet.")
        elif not run.best_file.exists():
            raise EntityError(f"{run.path} has no best checkpoint: it wasn't scored during training (--eval-every).")
        elif (checkpoint := read_checkpoint(run.best_file)) is None:
            raise EntityError(f"{run.best_file} is damaged.")
        return cls(config, checkpoint, spec, run.finished or checkpoint["metrics"]["steps"] >= (config.steps or 0))

    def put_into(self, model: Any) -> Carried:
        return put_weights(model, self.checkpoint["policy"], self.spec, self.checkpoint["normalizer"])

    def model(self, worlds: VecEnv) -> Any:
        """Its `predict` takes raw observations."""
        model = make_player(self.config, worlds, self.checkpoint["normalizer"])
        self.put_into(model).require_whole_actor()
        return model

    def worlds(self, episodes: int) -> VecEnv:
        """As many as training had, if there are episodes for all."""
        with own_randomness(EVALUATION_SEED + self.config.seed):
            worlds = make_worlds(replace(self.config, worlds=min(self.config.worlds or 1, episodes)))
        worlds.action_space = deepcopy(worlds.action_space)  # It holds a generator, and a game's worlds may share it.
        return worlds

    def score(self, episodes: int, seed: int | None = None, stochastic: bool = False) -> Score:
        with closing(self.worlds(episodes)) as worlds:
            return self.score_on(worlds, episodes, self._fresh(seed), stochastic)

    def score_on(self, worlds: VecEnv, episodes: int, seed: int, stochastic: bool = False) -> Score:
        """A stochastic policy plays the same episodes twice: greedily, and sampling."""

        def play(deterministic: bool) -> Evaluation:
            worlds.seed(seed)
            with own_randomness(seed):
                return evaluate(model, worlds, episodes, deterministic)

        with own_randomness(seed):
            model = self.model(worlds)
        model.env = None  # Or `evaluate` would take these for worlds that it trains on.
        first, sampled = play(not stochastic), None
        if getattr(model.policy, "stochastic", True):
            sampled = first if stochastic else play(False)
        return Score(
            **asdict(first),
            env=str(self.config.env),
            env_arg=self.config.env_arg,
            checkpoint_steps=self.checkpoint["metrics"]["steps"],
            finished=self.finished,
            sampled_return=sampled.mean_return if sampled else None,
            sampled_win_rate=sampled.win_rate if sampled else None,
        )

    def record(self, path: Path, seed: int | None = None, with_attention: bool = False) -> None:
        video_writer(path)
        with own_randomness(seed := self._fresh(seed)):
            with closing(make_worlds(replace(self.config, worlds=1, workers=0))) as world:
                model = self.model(world)
            record_team(model, self.config, seed, path, with_attention)

    def _fresh(self, seed: int | None) -> int:
        return EVALUATION_SEED + (self.config.seed if seed is None else seed)

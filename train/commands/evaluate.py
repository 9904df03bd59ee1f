import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from train.commands.on_run import OnRun
from train.values import COUNT_FLAG

if TYPE_CHECKING:
    from policies.evaluation import Evaluation


@dataclass(frozen=True)
class Eval(OnRun):
    """Score a run's latest checkpoint on fresh episodes, of its own environment or one of another size."""

    episodes: Annotated[int, Field(ge=1), COUNT_FLAG] = 200
    """Episodes of a world to play."""
    seed: Annotated[int | None, Field(ge=0)] = None
    """Chooses the episodes, none of which any run trains on (default: the run's seed)."""
    stochastic: bool = False
    """Sample actions in place of taking the best."""
    video: Path | None = None
    """Also record a few greedy episodes in this .gif or .mp4 file."""
    json: bool = False
    """Print JSON: episodes, mean_return, standard_error, mean_length, and win_rate where there is one."""

    def run(self) -> None:
        with redirect_stdout(sys.stderr):  # Some games print as they load.
            score = self._score()
        figures = {name: value for name, value in asdict(score).items() if value is not None}
        print(json.dumps(figures) if self.json else score)

    def _score(self) -> "Evaluation":
        from policies import evaluate
        from train.run.restoring import trained_model
        from train.run.training import EVALUATION_SEED
        from train.run.video import record_team, video_writer

        run, config = self.open()
        seed = EVALUATION_SEED + (config.seed if self.seed is None else self.seed)
        if self.video:
            video_writer(self.video)
        with trained_model(run, replace(config, worlds=min(config.worlds or 1, self.episodes))) as (model, envs):
            if self.video:
                record_team(model, envs, config, seed, self.video)
                print(f"Video: {self.video}")
            envs.seed(seed)
            return evaluate(model, envs, self.episodes, deterministic=not self.stochastic)

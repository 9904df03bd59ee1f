import sys
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from train.commands.on_run import OnRun

if TYPE_CHECKING:
    from entity_marl.score import Score


@dataclass(frozen=True)
class Eval(OnRun):
    """Score a run's latest checkpoint on fresh episodes, of its own environment or one of another size."""

    episodes: Annotated[int, Field(ge=1)] = 200
    """Episodes of a world to play."""
    seed: Annotated[int | None, Field(ge=0)] = None
    """Chooses the episodes, none of which any run trains on (default: the run's seed)."""
    stochastic: bool = False
    """Sample actions in place of taking the best."""
    video: Path | None = None
    """Also record a few greedy episodes in this .gif or .mp4 file."""
    json: bool = False
    """Print JSON: episodes, mean_return, standard_error, mean_length, win_rate if there is one, and what was scored."""

    def run(self) -> None:
        with redirect_stdout(sys.stderr):  # Some games print as they load.
            score = self._score()
        print(score.to_json(without=("win_rate",) if score.win_rate is None else ()) if self.json else score)

    def _score(self) -> "Score":
        from entity_marl.restoring import on_raw, trained_model
        from entity_marl.score import Score
        from entity_marl.training.loop import EVALUATION_SEED
        from entity_marl.video import record_team, video_writer
        from policies import evaluate

        run, config = self.open()
        seed = EVALUATION_SEED + (config.seed if self.seed is None else self.seed)
        if self.video:
            video_writer(self.video)
        config = replace(config, worlds=min(config.worlds or 1, self.episodes))
        with trained_model(run, config) as (model, envs, steps):
            if self.video:
                record_team(on_raw(model, envs), config, seed, self.video)
                print(f"Video: {self.video}")
            envs.seed(seed)
            score = evaluate(model, envs, self.episodes, deterministic=not self.stochastic)
        finished = steps >= (config.steps or 0)
        return Score(**asdict(score), env=config.env, env_arg=config.env_arg, checkpoint_steps=steps, finished=finished)

import json
import sys
from contextlib import closing, redirect_stdout
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field
from tyro.conf import Positional

from train.values import COUNT_FLAG, Pairs

if TYPE_CHECKING:
    from policies.evaluation import Evaluation


@dataclass(frozen=True)
class Eval:
    """Score a run's latest checkpoint on fresh episodes."""

    dir: Positional[Path]
    """The run's folder."""
    env: str | None = None
    """Another environment with the same features, of any size (default: the run's)."""
    env_arg: Pairs = field(default_factory=dict)
    """Options of the environment, such as N=6."""
    episodes: Annotated[int, Field(ge=1), COUNT_FLAG] = 200
    """Episodes of a world to play."""
    seed: Annotated[int | None, Field(ge=0)] = None
    """Chooses the episodes, none of which any run trains on (default: the run's seed)."""
    stochastic: bool = False
    """Sample actions in place of taking the best."""
    device: str = "auto"
    """A torch device; auto takes a GPU if there is one."""
    json: bool = False
    """Print JSON: episodes, mean_return, standard_error, mean_length, and win_rate where there is one."""

    def run(self) -> None:
        with redirect_stdout(sys.stderr):  # Some games print as they load.
            score = self._score()
        figures = {name: value for name, value in asdict(score).items() if value is not None}
        print(json.dumps(figures) if self.json else score)

    def _score(self) -> "Evaluation":
        from policies import evaluate
        from policies.transfer import refuse_if_actor_left
        from train.run.folder import RunFolder
        from train.run.learner import make_envs, make_model, resolve
        from train.run.restoring import config_on, restore
        from train.run.training import EVALUATION_SEED

        run = RunFolder.open(self.dir)
        config = resolve(config_on(run, self.env, self.env_arg))
        config = replace(config, device=self.device, worlds=min(config.worlds or 1, self.episodes))
        with closing(make_envs(config, training=False)) as envs:
            model = make_model(config, envs)
            refuse_if_actor_left(restore(run, model, envs))
            envs.seed(EVALUATION_SEED + (config.seed if self.seed is None else self.seed))
            return evaluate(model, envs, self.episodes, deterministic=not self.stochastic)

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from entity_marl.settings.values import MAX_EPISODES, Pairs
from train.commands.on_run import OnRun


@dataclass(frozen=True)
class Eval(OnRun):
    """Score a run or a player on fresh episodes, of its own environment or one of another size."""

    episodes: Annotated[int, Field(ge=1, le=MAX_EPISODES)] = 200
    """Episodes of a world to play. On a mixture, of each variant."""
    mix: Pairs = field(default_factory=dict)
    """Options of the environment that differ between worlds, such as N=6,12."""
    team: str | None = None
    """The team that is scored (default: the first). A run that has one policy plays as that team."""
    opponent: str | None = None
    """Who plays the other teams: a run, a player, a zip, random or script (default: as at the run's end)."""
    seed: Annotated[int | None, Field(ge=0)] = None
    """Chooses the episodes, none of which any run trains on (default: the run's seed)."""
    stochastic: bool | None = None
    """Sample actions, or with --no-stochastic take the best (default: the way that did better in the run's tests)."""
    checkpoint: Literal["latest", "best"] = "latest"
    """best takes the weights that scored highest during training."""
    video: Path | None = None
    """Also record a few episodes in this .gif or .mp4 file."""
    attention: bool = False
    """In that video, also draw the weight that an agent gives each row. For the networks geo and attention."""
    json: bool = False
    """Print JSON: episodes, mean_return, standard_error, mean_length, any win rate or sampled score, and more."""

    def run(self) -> None:
        with redirect_stdout(sys.stderr):  # Some games print as they load.
            score = self.open().evaluate(
                self.episodes,
                mix=self.mix,
                team=self.team,
                opponent=self.opponent,
                seed=self.seed,
                stochastic=self.stochastic,
                checkpoint=self.checkpoint,
                video=self.video,
                attention=self.attention,
            )
        absent = [name for name, figure in vars(score).items() if figure is None]
        print(score.to_json(without=tuple(absent)) if self.json else score)

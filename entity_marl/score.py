"""A score, with what it is a score of."""

import json
import math
from dataclasses import dataclass
from typing import Any

from policies.evaluation import Evaluation


@dataclass(frozen=True)
class Score(Evaluation):
    """
    :param checkpoint_steps: how long the weights were trained for
    :param finished: whether the run's training has ended
    :param sampled_return: the mean return with sampled actions, or None if the policy isn't stochastic
    :param team: whose score it is, in a game of several teams
    :param opponent: who played the other teams
    """

    env: str
    env_arg: dict[str, Any]
    checkpoint_steps: int
    finished: bool
    sampled_return: float | None = None
    sampled_win_rate: float | None = None
    sampled_sum_return: float | None = None
    team: str | None = None
    opponent: str | None = None

    def __str__(self) -> str:
        options = "".join(f" {key}={value!r}" for key, value in self.env_arg.items())
        state = "" if self.finished else " of an unfinished run"
        side = f" as {self.team} against {self.opponent}" if self.team else ""
        lines = [
            f"On {self.env}{options}{side}, the checkpoint at {self.checkpoint_steps:,} steps{state}:",
            super().__str__(),
        ]
        if self.sampled_return is not None:
            wins = "" if self.sampled_win_rate is None else f", win rate {self.sampled_win_rate:.1%}"
            lines.append(f"With sampled actions: mean return {self.sampled_return:.2f}{wins}")
        return "\n".join(lines)

    def to_json(self, *, without: tuple[str, ...] = (), indent: int | None = None) -> str:
        """What is unknown is null."""
        return json.dumps(_figures(self, without), indent=indent)


def _figures(score: Any, without: tuple[str, ...]) -> dict[str, Any]:
    figures = vars(score) | {"variants": {name: _figures(each, without) for name, each in score.variants.items()}}
    figures["standard_error"] = None if math.isnan(score.standard_error) else score.standard_error
    figures["env_arg"] = {key: _plain(value) for key, value in score.env_arg.items()}
    absent = [name for name in ("variants", "team", "opponent") if not figures.get(name)]
    return {name: value for name, value in figures.items() if name not in (*without, *absent)}


def _plain(value: Any) -> Any:
    """An option that JSON can't hold is shown as Python writes it."""
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return repr(value)
    return value

"""A score, with what it is a score of."""

import json
import math
from dataclasses import dataclass, replace
from typing import Any, Literal

from policies.evaluation import Evaluation

Play = Literal["greedy", "sampled"]


def better_play(greedy_return: float, sampled_return: float | None) -> Play:
    """A tie goes to greedy play."""
    if sampled_return is not None and sampled_return > greedy_return:
        return "sampled"
    return "greedy"


@dataclass(frozen=True)
class Score(Evaluation):
    """
    :param checkpoint_steps: how long the weights were trained for
    :param finished: whether the run's training has ended
    :param play: "greedy" or "sampled": the way of playing that `mean_return` and the other main figures are of
    :param greedy_return: the mean return with greedy actions
    :param sampled_return: the mean return with sampled actions, or None if the policy isn't stochastic
    :param random_return: that of uniformly random legal actions on the same episodes. Only a run's last score has it.
    :param team: whose score it is, in a game of several teams
    :param opponent: who played the other teams
    """

    env: str
    env_arg: dict[str, Any]
    checkpoint_steps: int
    finished: bool
    play: Play
    greedy_return: float
    greedy_win_rate: float | None
    greedy_sum_return: float | None
    sampled_return: float | None = None
    sampled_win_rate: float | None = None
    sampled_sum_return: float | None = None
    random_return: float | None = None
    random_standard_error: float | None = None
    random_win_rate: float | None = None
    team: str | None = None
    opponent: str | None = None

    def __str__(self) -> str:
        options = "".join(f" {key}={value!r}" for key, value in self.env_arg.items())
        state = "" if self.finished else " of an unfinished run"
        side = f" as {self.team} against {self.opponent}" if self.team else ""
        lines = [
            f"On {self.env}{options}{side}, the checkpoint at {self.checkpoint_steps:,} steps{state}:",
            super().__str__(),
            f"These figures are of {self.play} actions.",
        ]
        if self.play == "sampled":
            lines.append(_other_play("greedy", self.greedy_return, self.greedy_win_rate))
        elif self.sampled_return is not None:
            lines.append(_other_play("sampled", self.sampled_return, self.sampled_win_rate))
        if self.random_return is not None:
            lines.append(_other_play("random", self.random_return, self.random_win_rate))
        return "\n".join(lines)

    def beside(self, random: Evaluation) -> "Score":
        """With the figures of random play.

        :meta private:
        """
        error = None if math.isnan(random.standard_error) else random.standard_error
        variants = {name: each.beside(random.variants[name]) for name, each in self.variants.items()}  # type: ignore[attr-defined]
        return replace(
            self,
            random_return=random.mean_return,
            random_standard_error=error,
            random_win_rate=random.win_rate,
            variants=variants,
        )

    def to_json(self, *, without: tuple[str, ...] = (), indent: int | None = None) -> str:
        """What is unknown is null."""
        return json.dumps(_figures(self, without), indent=indent)


def _other_play(play: str, mean_return: float, win_rate: float | None) -> str:
    wins = "" if win_rate is None else f", win rate {win_rate:.1%}"
    return f"With {play} actions: mean return {mean_return:.2f}{wins}"


def _figures(score: Any, without: tuple[str, ...]) -> dict[str, Any]:
    figures = vars(score) | {"variants": {name: _figures(each, without) for name, each in score.variants.items()}}
    figures["standard_error"] = None if math.isnan(score.standard_error) else score.standard_error
    figures["env_arg"] = {key: _plain(value) for key, value in score.env_arg.items()}
    absent = [name for name in ("variants", "team", "opponent", "in_turn") if not figures.get(name)]
    if score.random_return is None:
        absent += ["random_return", "random_standard_error", "random_win_rate"]
    return {name: value for name, value in figures.items() if name not in (*without, *absent)}


def _plain(value: Any) -> Any:
    """An option that JSON can't hold is shown as Python writes it."""
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return repr(value)
    return value

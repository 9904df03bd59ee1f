"""Scoring a policy on whole episodes of a world."""

import math
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from entity_envs.errors import EntityError, endless_episode
from entity_envs.spec import checked_count
from entity_envs.vector.vec_env import Episode, called_from_sb3, entity_vec_env
from policies.choosing import IN_TURN, hears_teammates
from policies.player.loop import play
from policies.team.common.algorithm import TeamAlgorithm

RETURN_CONVENTION = "the sum over steps of the team's reward: the shared reward, or else the mean over agents"


@dataclass(frozen=True)
class Evaluation:
    """A return is the sum over steps of the team's reward, before any normalisation.

    :param standard_error: NaN for a single episode, which says nothing of the spread
    :param win_rate: None in a game that has no winner
    :param sum_return: the mean return with the agents' own rewards added up, as papers on foraging give it
    :param variants: on a mixture, the score on each
    :param in_turn: the teammates heard each other's choices, so the score is not one of independent agents
    """

    episodes: int
    mean_return: float
    standard_error: float
    mean_length: float
    win_rate: float | None
    _: KW_ONLY
    sum_return: float | None = None
    variants: dict[str, "Evaluation"] = field(default_factory=dict)
    in_turn: bool = False

    @classmethod
    def of(cls, played: list[Episode]) -> "Evaluation":
        returns = np.array([episode.team_return for episode in played])
        has_winner = any(episode.won is not None for episode in played)
        return Evaluation(
            episodes=len(played),
            mean_return=float(returns.mean()),
            standard_error=float(returns.std(ddof=1) / np.sqrt(len(played))) if len(played) > 1 else math.nan,
            mean_length=float(np.mean([episode.length for episode in played])),
            win_rate=float(np.mean([bool(episode.won) for episode in played])) if has_winner else None,
            sum_return=float(np.mean([episode.sum_return for episode in played])),
        )

    def __str__(self) -> str:
        each = "".join(f"  {name}: {score._figures()}\n" for name, score in self.variants.items())
        text = f"Mean return {self._figures()}\n{each}(a return is {RETURN_CONVENTION})"
        return f"{text}\n{IN_TURN}" if self.in_turn else text

    def _figures(self) -> str:
        wins = "" if self.win_rate is None else f", win rate {self.win_rate:.1%}"
        error = "unknown" if math.isnan(self.standard_error) else f"{self.standard_error:.2f}"
        return f"{self.mean_return:.2f} +/- {error}{wins} over {self.episodes} episodes"


def evaluate(
    model: Any,
    env: VecEnv,
    episodes: int = 100,
    deterministic: bool | None = None,
    max_episode_steps: int | None = None,
) -> Evaluation:
    """Play exactly `episodes` episodes on an env from `make_vec`, whose normaliser is frozen meanwhile.

    Each world, and each variant of a mixture, plays a fixed share. Taking the first episodes to finish
    would favour short ones.

    :param model: a `Player`, anything with SB3's `predict`, or a function from observations [seats, ...] to actions.
        A model plays with the statistics that it trained with.
    :param deterministic: take the best actions, or sample them (default: a `Player`'s own way, and else the best)
    :param max_episode_steps: an episode that is longer is taken to be endless, which is an error. By default it is
        30,000, or the game's own time limit if that is larger.
    """
    batch = entity_vec_env(env)
    checked_count("episodes", episodes, len(batch.parts))
    _forget_episodes(model, env)
    if deterministic is None:
        deterministic = getattr(model, "play", "greedy") == "greedy"
    played = _episodes(model, env, episodes, deterministic, max_episode_steps)
    network = getattr(getattr(model, "policy", model), "acting_network", None)
    in_turn = network is not None and hears_teammates(network)
    whole = replace(Evaluation.of(played), in_turn=in_turn)
    names = getattr(batch, "names", ())
    if not names:
        return whole
    scores = []
    for index in range(len(names)):
        own = [episode for episode in played if episode.world % len(names) == index]
        scores.append(replace(Evaluation.of(own), in_turn=in_turn))
    # Each variant's share is fixed, so the gaps between them are no noise.
    error = math.hypot(*(score.standard_error * score.episodes / episodes for score in scores))
    return replace(whole, standard_error=error, variants=dict(zip(names, scores, strict=True)))


def _forget_episodes(model: Any, env: VecEnv) -> None:
    """Scoring ends the episodes under way, so a model that trains on these very worlds must start new ones."""
    if getattr(getattr(model, "env", None), "unwrapped", None) is not entity_vec_env(env):
        return
    if isinstance(model, TeamAlgorithm):
        return  # Its collector notices.
    if called_from_sb3("learn"):
        raise EntityError("Scoring on the worlds that are being trained on would spoil their episodes: make others.")
    model._last_obs = None


def _episodes(model: Any, env: VecEnv, episodes: int, deterministic: bool, max_steps: int | None) -> list[Episode]:
    batch = entity_vec_env(env)
    n_variants = len(batch.parts)
    # The first worlds take the remainder, so that worlds beyond the number of episodes change nothing.
    turn, variant = np.divmod(np.arange(episodes), n_variants)
    n_worlds = np.array([part.n_worlds for part in batch.parts])
    to_play = np.bincount(turn % n_worlds[variant] * n_variants + variant, minlength=batch.n_worlds)

    played = []
    lengths = np.zeros(batch.n_worlds, int)
    with closing(play(env, model, deterministic)) as steps:
        next(steps)
        while to_play.any():
            next(steps)
            lengths = np.where(to_play, lengths + 1, 0)
            for episode in batch.finished:
                lengths[episode.world] = 0
                if to_play[episode.world]:
                    to_play[episode.world] -= 1
                    played.append(episode)
            if lengths.max() >= (max_steps or batch.info.endless_after):
                raise endless_episode(lengths.max())
    return played

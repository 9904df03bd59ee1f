"""The defaults, judged on a table of games: a run with no flags for each seed, beside a script and random play."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from statistics import mean, median
from typing import Any

import entity_marl
from entity_envs import make_vec
from entity_envs.errors import match_name
from entity_envs.exchangeable.baselines import Interceptor
from entity_envs.particles.baselines import Assignment
from entity_envs.smax.baselines import FocusFire
from entity_envs.vector.playing import RANDOM
from entity_marl.isolation import own_randomness
from entity_marl.trained import EVALUATION_SEED, TEST_SEED
from policies import evaluate
from train.bench.arena import forms, games, scripts
from train.bench.arena.scripts import RemembersSpeeds
from train.bench.arena.stopwatch import Stopwatch

EPISODES = 256
_TEST_EPISODES = 64
_MORE_CLAIMS = {"agents": 10, "targets": 16}


@dataclass(frozen=True)
class Game:
    """
    :param needs: a package that it can't be played without
    :param by_wins: its score is the share of episodes won, in place of the mean return
    :param larger: options under which the trained team is scored too
    :param flags: those that it is about
    """

    env: str | Callable[..., Any]
    steps: int
    script: Any
    options: dict[str, Any] = field(default_factory=dict)
    needs: str = "gymnasium"
    by_wins: bool = False
    larger: dict[str, Any] = field(default_factory=dict)
    flags: dict[str, Any] = field(default_factory=dict)


GAMES = {
    "spread-3": Game("particles/simple_spread", 32_000, Assignment()),
    "spread-6": Game("particles/simple_spread", 64_000, Assignment(), {"N": 6}),
    "convoy": Game("exchangeable/convoy", 64_000, Interceptor()),
    "smax": Game("smax/smacv2_5_units", 64_000, FocusFire(), needs="jaxmarl", by_wins=True),
    "navigation": Game(games.navigation, 64_000, scripts.navigation, needs="vmas"),
    "balance": Game(games.balance, 64_000, scripts.balance, needs="vmas"),
    "foraging": Game(games.foraging, 32_000, scripts.foraging, needs="lbforaging"),
    "pendulum": Game(games.pendulum, 64_000, scripts.pendulum),
    "cartpole": Game(games.cartpole, 32_000, scripts.cartpole),
    "cartpole-without-speeds": Game(games.cartpole_without_speeds, 64_000, RemembersSpeeds()),
    "noughts": Game(games.noughts, 64_000, scripts.noughts, needs="pygame", by_wins=True),
    # These two played no part in choosing the defaults.
    "dispersion": Game(games.dispersion, 64_000, scripts.dispersion, needs="vmas"),
    "acrobot": Game(games.acrobot, 64_000, scripts.acrobot),
    "orders": Game(forms.orders, 8_000, forms.fill_orders, larger={"items": 24}),
    "lookout": Game(forms.lookout, 16_000, forms.keep_lookout, larger={"ships": 12}),
    "workshop": Game(forms.workshop, 16_000, forms.schedule, larger={"jobs": 12, "machines": 8}),
    "throws": Game(forms.throws, 32_000, forms.throw, larger={"targets": 12}),
    "claims": Game(forms.claims, 8_000, forms.claim_by_rank, larger=_MORE_CLAIMS),
    "claims-in-turn": Game(
        forms.claims,
        8_000,
        forms.claim_by_rank,
        {"exclusive": False},
        larger=_MORE_CLAIMS,
        flags={"net_arg": {"in_turn": True}},
    ),
    "couriers": Game(forms.couriers, 64_000, forms.deliver, larger={"couriers": 6, "parcels": 10}),
}


def play_arena(names: Sequence[str], seeds: int, out: Path, **settings: Any) -> Iterator[dict[str, Any]]:
    """A row for each game. `settings` go to every run."""
    for name in [match_name("game of the arena", name, GAMES) for name in names] or GAMES:
        game = GAMES[name]
        if find_spec(game.needs) is None:
            yield {"game": name, "network": f"not run: pip install {game.needs}"}
            continue
        runs, seconds = zip(
            *(_train(game, seed, out / name / f"seed{seed}", settings) for seed in range(seeds)), strict=True
        )
        # A seed that never passes its script counts as the slowest.
        to_script = median(math.inf if each is None else each for each in seconds)
        yield (
            {"game": name} | _figures_of(game, runs) | {"CPU s to script": to_script if to_script < math.inf else None}
        )


def _train(game: Game, seed: int, out: Path, settings: dict[str, Any]) -> tuple[entity_marl.Run, float | None]:
    """The run, and the CPU seconds after which it passed the script on the same test episodes."""
    settings = {"steps": game.steps, "eval_episodes": EPISODES, "eval_every": 0, "gif": False} | game.flags | settings
    with closing(make_vec(game.env, _TEST_EPISODES, env_kwargs=game.options)) as worlds:

        def test(player: Any) -> float:
            return _score_on(worlds, TEST_SEED + seed, player, game, _TEST_EPISODES)

        stopwatch = Stopwatch(settings["steps"], test, test(game.script))
        run = entity_marl.train(game.env, env_arg=game.options, seed=seed, out=out, callback=stopwatch, **settings)
    return run, stopwatch.seconds


def _figures_of(game: Game, runs: Sequence[entity_marl.Run]) -> dict[str, Any]:
    figure = "win_rate" if game.by_wins else "return"
    scores = [run.score or {} for run in runs]
    headlines = [score["win_rate" if game.by_wins else "mean_return"] for score in scores]
    figures = {
        "steps": runs[0].config.steps,
        "network": runs[0].config.net,
        "score": mean(headlines),
        "worst seed": min(headlines),
        "best seed": max(headlines),
        "greedy": mean(score[f"greedy_{figure}"] for score in scores),
        "script": mean(_score_of(game.script, game, run.config, game.options) for run in runs),
        "random": mean(score[f"random_{figure}"] for score in scores),
        "seconds": median(run.metrics[-1]["seconds"] for run in runs),
    }
    if game.larger:
        options = game.options | game.larger
        figures["larger"] = mean(run.evaluate(EPISODES, env_arg=options).mean_return for run in runs)
        for name, player in (("script", game.script), ("random", RANDOM)):
            figures[f"larger {name}"] = mean(_score_of(player, game, run.config, options) for run in runs)
    return figures


def _score_of(player: Any, game: Game, config: Any, options: dict[str, Any]) -> float:
    """On the episodes that the run was scored on."""
    seed = EVALUATION_SEED + config.seed
    with own_randomness(seed), closing(make_vec(game.env, config.worlds, seed, options)) as worlds:
        return _score_on(worlds, seed, player, game, config.eval_episodes)


def _score_on(worlds: Any, seed: int, player: Any, game: Game, episodes: int) -> float:
    """Of greedy play."""
    worlds.seed(seed)
    with own_randomness(seed):
        score = evaluate(player, worlds, episodes)
    return (score.win_rate or 0) if game.by_wins else score.mean_return

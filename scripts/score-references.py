"""Scores the scripted and the random team that stand beside the results of SMAX and football.

python scripts/score-references.py 500 smax/5m_vs_6m grf/academy_3_vs_1_with_keeper
"""

import sys
from contextlib import closing
from itertools import product
from typing import Any

import numpy as np

import entity_envs
import policies
from entity_envs.grf.baselines import PassAndShoot
from entity_envs.random_play import random_legal_actions
from entity_envs.smax.baselines import FocusFire
from entity_envs.spaces import Arrays

SCRIPTS = {"smax": FocusFire, "grf": PassAndShoot}
WORLDS = {"smax": 64, "grf": 4}
OPTIONS = {"smax": [{}], "grf": [{}, {"frame_skip": 3}]}


class Random:
    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)

    def predict(self, obs: Arrays, *_: Any, **__: Any) -> tuple[np.ndarray, None]:
        return random_legal_actions(obs["action_mask"], self.rng), None


if __name__ == "__main__":
    episodes, *games = sys.argv[1:]
    for game in games:
        family = game.partition("/")[0]
        for options, team in product(OPTIONS[family], (SCRIPTS[family], Random)):
            with closing(entity_envs.make_vec(game, WORLDS[family], seed=0, env_kwargs=options)) as worlds:
                score = policies.evaluate(team(), worlds, int(episodes))
            name = f"{game} {options or ''}".strip()
            print(f"{name}, {team.__name__}: {score.win_rate:.1%} won, return {score.mean_return:.2f}", flush=True)

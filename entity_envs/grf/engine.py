"""The gfootball engine: loading, seeding, stepping and closing it."""

import sys
import weakref
from types import ModuleType
from typing import Any

import numpy as np

from entity_envs.errors import EntityError, require
from entity_envs.grf.scenarios import PAPER

Raw = dict[str, Any]
"""The engine's observation of the whole match. We play on the left."""

NOBODY = -1
LEFT, RIGHT = 0, 1
Y_UNIT = 83.6 / 54.4
"""The engine divides metres by 54.4 along x and by 83.6 along y, so its unit of y is this many of x."""
_MAX_SEED = 2_000_000_000


class Engine:
    """One match. It drives gfootball's core, since the layers above copy everything for each controller.

    :param paper: play the paper's version of the scenario
    :param n_agents: how many players are controlled at once; None for one per outfield player
    """

    def __init__(self, name: str, *, paper: bool, n_agents: int | None) -> None:
        gfootball = require("gfootball.env", "make football")
        level = _register_paper_scenario(name) if paper else name
        # Without a seed, the engine would draw one from Python's global generator.
        self._config = gfootball.config.Config({"level": level, "game_engine_random_seed": 0})
        scenario = self._config.ScenarioConfig()
        self.n_left, self.n_right = len(scenario.left_team), len(scenario.right_team)
        self.n_agents = n_agents or max(self.n_left - 1, 1)
        if self.n_agents > (most := scenario.controllable_left_players):
            raise EntityError(f"n_agents must be at most {most} in grf/{name}, not {n_agents}.")
        self._config["players"] = [f"agent:left_players={self.n_agents}"]
        self._core = gfootball.football_env_core.FootballEnvCore(self._config)
        # This also runs at exit, before the core's own destructor would fail on a half-dismantled module.
        self.close = weakref.finalize(self, self._core.close)

    def reset(self, rng: np.random.Generator) -> Raw:
        self._require_open()
        seed = int(rng.integers(_MAX_SEED))
        self._config["game_engine_random_seed"] = seed
        self._config["reverse_team_processing"] = bool(seed % 2)
        self._config["episode_number"] = int(rng.integers(2))  # Its parity picks the team that kicks off.
        self._core.reset()
        return self._core.observation()

    def step(self, actions: list[int]) -> tuple[Raw, int, bool]:
        """Returns the match, the change in our lead, and whether the episode has ended."""
        self._require_open()
        raw, goals, done, _ = self._core.step(actions)
        return raw, goals, done

    def _require_open(self) -> None:
        if not self.close.alive:
            raise EntityError("This football environment is closed: make a new one.")


def _register_paper_scenario(name: str) -> str:
    """The engine finds a scenario only by importing it from its own package. Returns the name to ask for."""
    level = f"entity_marl_{name}"
    module = ModuleType(f"gfootball.scenarios.{level}")
    vars(module)["build_scenario"] = PAPER[name].build
    sys.modules[module.__name__] = module
    return level

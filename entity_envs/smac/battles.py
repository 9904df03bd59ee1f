"""Starting and ending SMAC's episodes, so that resets, seeds and crashes mean what they should."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from entity_envs.errors import EntityError, MissingDependencyError
from entity_envs.smac.columns import is_v2
from entity_envs.smac.failures import advice_on, is_crash
from entity_envs.smac.seeding import seed_distributions, seeded_globals

_RESET_ATTEMPTS = 5


class Outcome(NamedTuple):
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class Battles:
    """The episodes of one SMAC or SMACv2 environment.

    `view` holds the latest observations and available actions. They are read once a step,
    since SMACv2's `get_obs` changes what later calls return.
    """

    view: tuple[Any, Any]

    def __init__(self, env: Any, *, restore_rows: bool) -> None:
        self._env = env
        # SMACv2's wrapper forwards reads to the environment inside it, but not writes.
        self.game = game = vars(env).get("env", env)
        self._v2 = is_v2(game)
        self._distributions = getattr(env, "env_key_to_distribution_map", {})
        if self._v2 and game.replace_teammates and env is game:
            raise EntityError("team_gen needs the StarCraftCapabilityEnvWrapper: pass that, not its .env.")
        if restore_rows and not (self._v2 and game.prob_obs_enemy == 1):
            raise EntityError("restore_rows=True needs SMACv2 with prob_obs_enemy=1.")
        self._restore_rows = restore_rows
        self._just_launched = False
        self._last_crash: Exception | None = None
        for key in self._distributions.keys() & {"attack", "health"}:
            self._distributions[key].generate = partial(_a_number_per_agent, self._distributions[key].generate, key)
        self._seed(game.seed())

    def start(self, seed: int | None) -> None:
        """Begin an episode. The game takes a seed only at launch, so a seed launches it anew."""
        if seed is not None:
            seed = int(seed) % 2**32
        if self._just_launched and seed in (None, self._last_seed):
            return
        self._just_launched = False
        if seed is not None:
            self._seed(seed)
        for attempt in range(_RESET_ATTEMPTS):
            launched = self.game.map_x > 0
            # Until one episode has ended, SMAC's reset launches a game beside the one that is running.
            if launched and (self.game._episode_count == 0 or (seed is not None and attempt == 0)):
                self.close()
            if self._reset_without_crash():
                self._look()
                self._just_launched = self.game._episode_count == 0
                return
        raise RuntimeError(
            f"StarCraft II crashed in each of {_RESET_ATTEMPTS} attempts to start an episode."
        ) from self._last_crash

    def step(self, actions: list[int]) -> Outcome:
        """Take the game's action numbers. A crash is a truncation, and so is a timeout that no agent sees coming."""
        self._just_launched = False
        timeouts, restarts = self.game.timeouts, self.game.force_restarts
        result: Any = self._unless_crashed(partial(self._env.step, actions)) or (0, True, {})
        reward, ended, info = result
        self._look()
        if not ended:
            return Outcome(reward, False, False, {})
        crashed = self.game.force_restarts > restarts
        truncated = crashed or (self.game.timeouts > timeouts and not self.game.obs_timestep_number)
        dead = {key: info[key] for key in ("dead_allies", "dead_enemies") if key in info}
        summary = {"won": bool(info.get("battle_won")), "restarted": crashed, **dead}
        return Outcome(reward, not truncated, truncated, summary)

    def close(self) -> None:
        """Stop the game, and leave the environment ready to launch it again."""
        game = self.game
        self._just_launched = False
        self._env.close()
        game._episode_count = 0
        # A launch adds the enemies' health to this, and every reward is divided by it.
        game.max_reward = game.n_enemies * game.reward_death_value + game.reward_win

    def _seed(self, seed: int | None) -> None:
        self._last_seed = self.game._seed = seed
        self._rng = np.random.default_rng(seed)
        if seed is not None:
            seed_distributions(self._distributions.values(), self._rng)

    def _reset_without_crash(self) -> bool:
        """After a crash in `reset`, SMAC holds the last episode's units, or none and raises KeyError."""
        restarts = self.game.force_restarts
        try:
            with self._own_randomness():
                self._unless_crashed(self._env.reset)
        except KeyError:
            if self.game.force_restarts == restarts:
                raise
        return self.game.force_restarts == restarts

    def _unless_crashed(self, call: Callable[[], Any]) -> Any:
        """SMAC answers a crash with a launch, but not a crash in a launch. Count that too, and return None."""
        try:
            return call()
        except Exception as error:
            if advice := advice_on(error):
                self.close()  # A map is read once the game is running.
                raise MissingDependencyError(advice) from error
            if not is_crash(error):
                raise
            self.close()
            self.game.force_restarts += 1
            self._last_crash = error

    def _look(self) -> None:
        if self._restore_rows:
            self.game.obs_enemies[:] = 1
        with self._own_randomness():
            self.view = self._env.get_obs(), self._env.get_avail_actions()

    def _own_randomness(self) -> AbstractContextManager:
        return seeded_globals(self._rng) if self._v2 else nullcontext()


def _a_number_per_agent(generate: Callable[[], Any], key: str) -> Any:
    """`per_agent_uniform` draws [agents, 1], and SMACv2 uses each row as a number, which NumPy 2.4 refuses."""
    drawn = generate()
    values = np.asarray(drawn[key]["item"])
    if values.size != len(values):
        raise EntityError(f"The capability {key} takes one number per agent, but drew an array of {values.shape}.")
    return drawn | {key: drawn[key] | {"item": values.ravel()}}

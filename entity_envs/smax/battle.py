"""The one jitted function that steps, restarts and observes every world."""

from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxmarl.environments.smax import SMAX, HeuristicEnemySMAX, map_name_to_scenario

from entity_envs.smax.entities import JaxArrays, View, game_actions, sides_of, units_of, views_of

Options = tuple[tuple[str, Any], ...]
Tree = TypeVar("Tree")


class Episode(NamedTuple):
    """An episode under way. `next_key` decides the world's next one, however long this one lasts."""

    game_state: Any
    views: dict[str, View]
    step_key: jax.Array
    next_key: jax.Array


class Batch(NamedTuple):
    """Every array is [worlds, ...].

    Under `vmap`, to reset one world is to reset them all, and some world ends on nearly every step.
    So each holds the start of its next episode in `spare`, and all spares are made anew
    only when a world ends that has used its own: about once in the length of an episode.
    """

    current: Episode
    spare: Episode
    has_spare: Any


class Outcome(NamedTuple):
    """What a step led to, before any restart. Every array is [worlds, ...], and the dicts are by team."""

    views: dict[str, View]
    rewards: JaxArrays
    terminated: jax.Array
    truncated: jax.Array
    won: JaxArrays


class Battle:
    """A map with its options. `advance` is compiled once for each number of worlds.

    :param scripted: whether SMAX's script plays the enemies. If not, `advance` moves and observes both teams.
    """

    def __init__(self, name: str, options: Options, scripted: bool) -> None:
        self._arguments, self._scripted = (name, options, scripted), scripted
        settings = {key: jnp.array(value) if isinstance(value, tuple) else value for key, value in options}
        # SMAX ignores these options when it is given a scenario, and reads the scenario's.
        generation = {key: value for key, value in options if key.startswith("smacv2_")}
        scenario = map_name_to_scenario(name).replace(**generation)
        self.game = (HeuristicEnemySMAX if scripted else SMAX)(scenario=scenario, **settings)
        self.sides = sides_of(self.game)
        self.advance = jax.jit(self._advance)

    def __reduce__(self) -> tuple[Any, ...]:
        return shared_battle, self._arguments

    def blank(self, n_worlds: int) -> Batch:
        """Zeros, to be given keys and restarted."""
        shapes = jax.eval_shape(self._start, np.zeros(2, np.uint32))
        episodes = jax.tree.map(lambda leaf: np.zeros((n_worlds, *leaf.shape), leaf.dtype), shapes)
        return Batch(episodes, episodes, np.zeros(n_worlds, bool))

    def _advance(self, batch: Batch, actions: JaxArrays, restart: jax.Array) -> tuple[Batch, Outcome]:
        """Take each team's actions [worlds, agents], then restart the worlds that ended, or all if `restart`."""
        stepped, outcome = jax.vmap(self._step)(batch.current, actions)
        ended = outcome.terminated | outcome.truncated | restart
        refill = jnp.any(ended & ~batch.has_spare)
        spare = jax.lax.cond(refill, lambda: jax.vmap(self._start)(stepped.next_key), lambda: batch.spare)
        current = jax.vmap(_choose)(ended, spare, stepped)
        return Batch(current, spare, (batch.has_spare | refill) & ~ended), outcome

    def _start(self, key: jax.Array) -> Episode:
        reset_key, step_key, next_key = jax.random.split(key, 3)
        if not self._scripted:  # As the scripted game does, so that a seed starts the same battles in both.
            _, reset_key = jax.random.split(reset_key)
        flat_obs, game_state = self.game.reset(reset_key)
        # Two leaves are weakly typed after a reset but not after a step, which would compile twice.
        game_state = jax.tree.map(lambda leaf: jnp.asarray(leaf, leaf.dtype), game_state)
        return Episode(game_state, views_of(self.game, flat_obs, game_state), step_key, next_key)

    def _step(self, episode: Episode, actions: JaxArrays) -> tuple[Episode, Outcome]:
        game = self.game
        key, step_key = jax.random.split(episode.step_key)
        flat_obs, game_state, rewards, dones, _ = game.step_env(key, episode.game_state, game_actions(game, actions))
        views, alive = views_of(game, flat_obs, game_state), units_of(game_state).unit_alive
        undecided = alive[: game.num_allies].any() & alive[game.num_allies :].any()
        outcome = Outcome(
            views,
            rewards={team: rewards[side.agents[0]] for team, side in self.sides.items()},
            terminated=~undecided,
            truncated=dones["__all__"] & undecided,
            won={team: alive[side.units].any() & ~undecided for team, side in self.sides.items()},
        )
        return Episode(game_state, views, step_key, episode.next_key), outcome


@lru_cache(maxsize=16)
def shared_battle(name: str, options: Options, scripted: bool) -> Battle:
    """Environments of one map and options share their compiled code."""
    return Battle(name, options, scripted)


def _choose(condition: jax.Array, if_true: Tree, if_false: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)

"""The one jitted function that steps, restarts and observes every world."""

from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxmarl.environments.smax import HeuristicEnemySMAX, map_name_to_scenario

from entity_envs.smax.entities import View, view_of

Options = tuple[tuple[str, Any], ...]
Tree = TypeVar("Tree")


class Episode(NamedTuple):
    """An episode under way. `next_key` decides the world's next one, however long this one lasts."""

    game_state: Any
    view: View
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
    """What a step led to, before any restart. Every array is [worlds, ...]."""

    view: View
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    won: jax.Array


class Battle:
    """A map with its options. `advance` is compiled once for each number of worlds."""

    def __init__(self, name: str, options: Options) -> None:
        self._arguments = (name, options)
        settings = {key: jnp.array(value) if isinstance(value, tuple) else value for key, value in options}
        # SMAX ignores these options when it is given a scenario, and reads the scenario's.
        generation = {key: value for key, value in options if key.startswith("smacv2_")}
        self.game = HeuristicEnemySMAX(scenario=map_name_to_scenario(name).replace(**generation), **settings)
        self.advance = jax.jit(self._advance)

    def __reduce__(self) -> tuple[Any, ...]:
        return shared_battle, self._arguments

    def blank(self, n_worlds: int) -> Batch:
        """Zeros, to be given keys and restarted."""
        shapes = jax.eval_shape(self._start, np.zeros(2, np.uint32))
        episodes = jax.tree.map(lambda leaf: np.zeros((n_worlds, *leaf.shape), leaf.dtype), shapes)
        return Batch(episodes, episodes, np.zeros(n_worlds, bool))

    def _advance(self, batch: Batch, actions: jax.Array, restart: jax.Array) -> tuple[Batch, Outcome]:
        """Take actions [worlds, agents], then restart the worlds that ended, or all if `restart`."""
        stepped, outcome = jax.vmap(self._step)(batch.current, actions)
        ended = outcome.terminated | outcome.truncated | restart
        refill = jnp.any(ended & ~batch.has_spare)
        spare = jax.lax.cond(refill, lambda: jax.vmap(self._start)(stepped.next_key), lambda: batch.spare)
        current = jax.vmap(_choose)(ended, spare, stepped)
        return Batch(current, spare, (batch.has_spare | refill) & ~ended), outcome

    def _start(self, key: jax.Array) -> Episode:
        reset_key, step_key, next_key = jax.random.split(key, 3)
        flat_obs, game_state = self.game.reset(reset_key)
        # Two leaves are weakly typed after a reset but not after a step, which would compile twice.
        game_state = jax.tree.map(lambda leaf: jnp.asarray(leaf, leaf.dtype), game_state)
        return Episode(game_state, view_of(self.game, flat_obs, game_state), step_key, next_key)

    def _step(self, episode: Episode, actions: jax.Array) -> tuple[Episode, Outcome]:
        game = self.game
        key, step_key = jax.random.split(episode.step_key)
        flat_obs, game_state, rewards, dones, _ = game.step_env(
            key, episode.game_state, dict(zip(game.agents, actions, strict=True))
        )
        view = view_of(game, flat_obs, game_state)
        allies_left, enemies_left = map(jnp.any, jnp.split(game_state.state.unit_alive, [game.num_allies]))
        undecided = allies_left & enemies_left
        outcome = Outcome(
            view,
            reward=rewards[game.agents[0]],
            terminated=~undecided,
            truncated=dones["__all__"] & undecided,
            won=allies_left & ~enemies_left,
        )
        return Episode(game_state, view, step_key, episode.next_key), outcome


@lru_cache(maxsize=16)
def shared_battle(name: str, options: Options) -> Battle:
    """Environments of one map and options share their compiled code."""
    return Battle(name, options)


def _choose(condition: jax.Array, if_true: Tree, if_false: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)

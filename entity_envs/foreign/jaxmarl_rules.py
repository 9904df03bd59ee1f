"""One world of a JaxMARL game: the library's interface, and the games that depart from it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from entity_envs.layers import stated_limit

_CLOCK_NAMES = ("step", "steps", "time", "t")


class Transition(NamedTuple):
    """`obs` has an entry for each agent. `rewards`, `dones` and `won` are [agents], and `ended` is one flag."""

    obs: list[Any]
    state: Any
    rewards: jax.Array
    dones: jax.Array
    ended: jax.Array
    won: jax.Array | None
    info: Any


class Rules:
    """A game that keeps to the interface of JaxMARL's `MultiAgentEnv`. Lists are in the order of its agents."""

    reads_attributes = True
    """False if its steps use copies of its attributes, which were taken when it was made."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def time_limit(self) -> int | None:
        return stated_limit(self.env)

    def reset(self, key: jax.Array) -> tuple[list[Any], Any]:
        obs, state = self.env.reset(key)
        return self._observations(obs), state

    def step(self, key: jax.Array, state: Any, actions: Sequence[Any]) -> Transition:
        # JaxMARL's own `step` restarts a world that ends, and so loses its last observation.
        obs, state, rewards, dones, info = self.env.step_env(key, state, self._actions(actions))
        agents = self.env.agents
        return Transition(
            obs=self._observations(obs),
            state=state,
            rewards=_stacked([rewards[agent] for agent in agents]),
            dones=_stacked([dones.get(agent, False) for agent in agents]).astype(bool),
            ended=jnp.reshape(dones["__all__"], ()).astype(bool),
            won=self._won(state),
            info=info,
        )

    def true_endings(self, key: jax.Array, before: Any, actions: Sequence[Any], after: Transition) -> Transition:
        """The transition with only the endings that the clock didn't cause.

        JaxMARL has one flag for both kinds, so this takes the step again with a step more on the clock.
        """
        if not any(_is_clock(path) for path, _ in jax.tree_util.tree_leaves_with_path(before)):
            return after._replace(dones=jnp.zeros_like(after.dones), ended=jnp.zeros_like(after.ended))
        earlier = jax.tree_util.tree_map_with_path(lambda path, leaf: leaf - 1 if _is_clock(path) else leaf, before)
        return self.step(key, earlier, actions)

    def legal_moves(self, state: Any) -> Mapping[Any, jax.Array] | None:
        try:
            return self.env.get_avail_actions(state)
        except NotImplementedError:
            return None

    def _observations(self, obs: Any) -> list[Any]:
        return [obs[agent] for agent in self.env.agents]

    def _actions(self, actions: Sequence[Any]) -> Any:
        return dict(zip(self.env.agents, actions, strict=True))

    def _won(self, state: Any) -> jax.Array | None:
        return None


class Hanabi(Rules):
    def legal_moves(self, state: Any) -> Mapping[Any, jax.Array]:
        return self.env.get_legal_moves(state)


class JaxNav(Rules):
    def legal_moves(self, state: Any) -> None:
        """All are. Its `get_avail_actions` gives two ones, whatever the actions."""


class Smax(Rules):
    def _won(self, state: Any) -> jax.Array:
        allies = state.unit_alive[: self.env.num_allies].any()
        enemies = state.unit_alive[self.env.num_allies :].any()
        is_ally = jnp.arange(len(self.env.agents)) < self.env.num_allies
        return jnp.where(is_ally, allies & ~enemies, enemies & ~allies)


class SmaxWithEnemy(Smax):
    """It holds a SMAX, and its state holds that one's."""

    reads_attributes = False

    def _won(self, state: Any) -> jax.Array:
        return super()._won(state.state)


class Rounds(Rules):
    """The coin game and STORM last a number of rounds of one length."""

    reads_attributes = False

    def time_limit(self) -> int:
        return self.env.num_inner_steps * self.env.num_outer_steps


class Storm(Rounds):
    def _observations(self, obs: Any) -> list[Any]:
        """It gives one dict for all, whose inventories are [features, agents]."""
        return [{"observation": obs["observations"][i], "inventory": obs["inventory"][:, i]} for i in self.env.agents]


class StormForTwo(Rounds):
    def _actions(self, actions: Sequence[Any]) -> tuple[Any, ...]:
        """It unpacks them, so it would take a dict's keys for the actions."""
        return tuple(actions)


class Brax(Rules):
    reads_attributes = False

    def __init__(self, env: Any) -> None:
        if env.auto_reset:  # Brax's outermost wrapper then replaces an episode's last observation with its first.
            env = untraced(env)
            env.env = env.env.env
        super().__init__(env)

    def time_limit(self) -> int | None:
        if self.env.episode_length is None:
            return None
        return math.ceil(self.env.episode_length / self.env.action_repeat)

    def true_endings(self, key: jax.Array, before: Any, actions: Sequence[Any], after: Transition) -> Transition:
        in_time = jnp.equal(after.state.info.get("truncation", 0), 0)
        return after._replace(dones=after.dones & in_time, ended=after.ended & in_time)


_BY_CLASS = {
    "CoinGame": Rounds,
    "EnemySMAX": SmaxWithEnemy,
    "HanabiEnv": Hanabi,
    "InTheGrid": Storm,
    "InTheGrid_2p": StormForTwo,
    "InTheMatrix": Rounds,
    "JaxNav": JaxNav,
    "MABraxEnv": Brax,
    "SMAX": Smax,
}


def rules_of(env: Any) -> Rules:
    for kind in type(env).__mro__:
        if kind.__module__.startswith("jaxmarl.") and kind.__name__ in _BY_CLASS:
            return _BY_CLASS[kind.__name__](env)
    return Rules(env)


def untraced(env: Any) -> Any:
    """A shallow copy. JaxMARL's methods are compiled once for each object, whatever changes in it afterwards."""
    duplicate = object.__new__(type(env))
    vars(duplicate).update(vars(env))
    return duplicate


def _is_clock(path: tuple[Any, ...]) -> bool:
    """Whether this place in a state is a field, or a dict's key, that counts the steps."""
    return bool(path) and getattr(path[-1], "name", getattr(path[-1], "key", None)) in _CLOCK_NAMES


def _stacked(by_agent: list[Any]) -> jax.Array:
    return jnp.stack([jnp.reshape(each, ()) for each in by_agent])

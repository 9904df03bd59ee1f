"""Any environment of JaxMARL (Rutherford et al., 2023)."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from entity_envs.arrays import native
from entity_envs.foreign.batched import BatchedGame
from entity_envs.foreign.spaces import as_gymnasium
from entity_envs.layers import stated_limit


class Shown(NamedTuple):
    """Of one world, or with a leading axis of all. Each array that leaves JAX has a cost, so alike agents share one."""

    obs: Any
    masks: Any


class Kept(NamedTuple):
    state: Any
    steps: jax.Array
    alive: jax.Array


class JaxMARLGame(BatchedGame):
    """JaxMARL's own `step` restarts a world and loses its last observation, so this calls `step_env`.

    :param env: from `jaxmarl.make`, without a wrapper
    :param time_limit: as for `wrap`
    """

    def __init__(self, env: Any, n_worlds: int = 1, time_limit: int | None = None) -> None:
        self.env, self.n_worlds, self.agents = env, n_worlds, list(env.agents)
        self._limit = (stated_limit(env) if time_limit is None else time_limit) or np.inf
        self._step_all, self._restart_all = jax.jit(jax.vmap(self._step)), jax.jit(jax.vmap(self._restart))
        self._start_all, self._rng = jax.jit(jax.vmap(self._start)), np.random.default_rng()

    def action_space(self, agent: str) -> spaces.Space:
        return as_gymnasium(self.env.action_space(agent))

    def reset(self, seed: int | None) -> Sequence[Any]:
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        self.kept, self._shown = self._start_all(self._keys())
        self._alive: Any = None
        return _by_agent(self._shown.obs)

    def step(self, actions: Sequence[Any]) -> tuple[Sequence[Any], Any, Any, Any]:
        given: Any = [each if isinstance(each, np.ndarray) else jnp.from_dlpack(each.contiguous()) for each in actions]
        given = _joined(given, np if isinstance(given[0], np.ndarray) else jnp, axis=1)
        self.kept, self._shown, outcome = self._step_all(self._keys(), self.kept, given)
        outcome, n_agents = native(outcome), len(self.agents)
        self._alive = None if outcome[:, n_agents:-2].all() else outcome[:, n_agents:-2]
        return _by_agent(self._shown.obs), outcome[:, :n_agents], outcome[:, -2], outcome[:, -1]

    def restart(self, ended: np.ndarray) -> Sequence[Any]:
        self.kept, self._shown = self._restart_all(self._keys(), (self.kept, self._shown), ended)
        self._alive = self.kept.alive
        return _by_agent(self._shown.obs)

    def action_masks(self) -> Sequence[Any] | None:
        return None if self._shown.masks is None else _by_agent(self._shown.masks)

    def alive(self) -> Any:
        return self._alive

    def _keys(self) -> np.ndarray:
        """One for each world. On a CPU, splitting keys in JAX takes as long as a small game's step."""
        return self._rng.bit_generator.random_raw((self.n_worlds, 1)).view(np.uint32)

    def _start(self, key: jax.Array) -> tuple[Kept, Shown]:
        obs, state = self.env.reset(key)
        return self._present(Kept(state, jnp.int32(0), jnp.ones(len(self.agents), bool)), obs)

    def _step(self, key: jax.Array, kept: Kept, actions: Any) -> tuple[Kept, Shown, jax.Array]:
        """The array holds each agent's reward, then whether each is alive, then the two endings."""
        obs, state, rewards, dones, _ = self.env.step_env(key, kept.state, dict(zip(self.agents, actions, strict=True)))
        paid = jnp.stack([jnp.reshape(rewards[agent], ()) for agent in self.agents])
        gone = jnp.stack([jnp.reshape(dones.get(agent, False), ()) for agent in self.agents]).astype(bool)
        ended, late = jnp.reshape(dones["__all__"], 1).astype(bool), kept.steps + 1 >= self._limit
        kept = Kept(state, kept.steps + 1, kept.alive & (ended | ~gone))
        return *self._present(kept, obs), jnp.concatenate(
            [paid, kept.alive, ended & ~late, ended & late], dtype="float32"
        )

    def _restart(self, key: jax.Array, present: tuple[Kept, Shown], ended: jax.Array) -> tuple[Kept, Shown]:
        return jax.tree.map(lambda new, old: jnp.where(ended, new, old), self._start(key), present)

    def _present(self, kept: Kept, obs: Any) -> tuple[Kept, Shown]:
        masks = None
        with suppress(NotImplementedError):
            legal = self.env.get_avail_actions(kept.state)
            masks = _joined([legal[agent] for agent in self.agents], jnp)
        # A weak type would turn strong at some step, and have the step compiled again.
        kept = jax.tree.map(lambda leaf: jnp.asarray(leaf).astype(jnp.asarray(leaf).dtype), kept)
        return kept, Shown(_joined([obs[agent] for agent in self.agents], jnp), masks)


def _joined(by_agent: list[Any], arrays: Any, axis: int = 0) -> Any:
    """One array if they are alike, or else the list."""
    kinds = {(each.shape, each.dtype) if hasattr(each, "shape") else None for each in by_agent}
    return arrays.stack(by_agent, axis) if len(kinds) == 1 and None not in kinds else by_agent


def _by_agent(joined: Any) -> Sequence[Any]:
    return joined if isinstance(joined, list) else native(joined).swapaxes(0, 1)

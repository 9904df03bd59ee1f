"""Any environment of JaxMARL (Rutherford et al., 2023)."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from entity_envs.foreign.batched import BatchedGame
from entity_envs.foreign.spaces import as_gymnasium
from entity_envs.layers import stated_limit


class Present(NamedTuple):
    """Of one world, or with a leading axis of all. `masks` is None in a game that has none."""

    key: jax.Array
    state: Any
    steps: jax.Array
    alive: jax.Array
    obs: list[Any]
    masks: list[jax.Array] | None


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
        self.present = self._start_all(self._rng.integers(2**32, size=(self.n_worlds, 2), dtype=np.uint32))
        return self.present.obs

    def step(self, actions: Sequence[Any]) -> tuple[Sequence[Any], Any, Any, Any]:
        actions = [each if isinstance(each, np.ndarray) else jnp.from_dlpack(each.contiguous()) for each in actions]
        self.present, *results = self._step_all(self.present._replace(obs=[], masks=None), actions)
        return self.present.obs, *results

    def restart(self, ended: np.ndarray) -> Sequence[Any]:
        self.present = self._restart_all(self.present, ended)
        return self.present.obs

    def action_masks(self) -> Sequence[Any] | None:
        return self.present.masks

    def alive(self) -> Any:
        return None if np.asarray(self.present.alive).all() else self.present.alive

    def _start(self, key: jax.Array) -> Present:
        key, used = jax.random.split(key)
        obs, state = self.env.reset(used)
        return self._shown(key, state, jnp.int32(0), jnp.ones(len(self.agents), bool), obs)

    def _step(self, present: Present, actions: list[jax.Array]) -> tuple[Any, ...]:
        key, used = jax.random.split(present.key)
        obs, state, rewards, dones, _ = self.env.step_env(
            used, present.state, dict(zip(self.agents, actions, strict=True))
        )
        steps, ended = present.steps + 1, jnp.reshape(dones["__all__"], ()).astype(bool)
        paid = jnp.stack([jnp.reshape(rewards[agent], ()) for agent in self.agents]).astype(jnp.float32)
        late = steps >= self._limit
        gone = jnp.stack([jnp.reshape(dones.get(agent, False), ()) for agent in self.agents]).astype(bool)
        return self._shown(key, state, steps, present.alive & (ended | ~gone), obs), paid, ended & ~late, ended & late

    def _restart(self, present: Present, ended: jax.Array) -> Present:
        return jax.tree.map(lambda new, old: jnp.where(ended, new, old), self._start(present.key), present)

    def _shown(self, key: jax.Array, state: Any, steps: jax.Array, alive: jax.Array, obs: Any) -> Present:
        masks = None
        with suppress(NotImplementedError, AttributeError):
            legal = self.env.get_avail_actions(state)
            masks = [legal[agent] for agent in self.agents]
        # A weak type would turn strong at some step, and have the step compiled again.
        state = jax.tree.map(lambda leaf: jnp.asarray(leaf).astype(jnp.asarray(leaf).dtype), state)
        return Present(key, state, steps, alive, [obs[agent] for agent in self.agents], masks)

"""Any environment of JaxMARL (Rutherford et al., 2023)."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from entity_envs.arrays import native
from entity_envs.errors import EntityError
from entity_envs.foreign.batched import BatchedGame
from entity_envs.foreign.jaxmarl_rules import Rules, rules_of, untraced
from entity_envs.foreign.spaces import as_gymnasium


class Shown(NamedTuple):
    """Of one world, or with a leading axis of all. Each array that leaves JAX has a cost, so alike agents share one."""

    obs: Any
    masks: Any


class Kept(NamedTuple):
    state: Any
    steps: jax.Array
    alive: jax.Array


class Outcome(NamedTuple):
    """Of all worlds. `numbers` holds each agent's reward, then whether each is alive, then the two endings."""

    numbers: jax.Array
    won: jax.Array | None
    info: Any


class JaxMARLGame(BatchedGame):
    """Worlds of one game, which step in one jitted call.

    :param env: from `jaxmarl.make`, without a wrapper
    :param time_limit: as for `wrap`
    """

    def __init__(self, env: Any, n_worlds: int = 1, time_limit: int | None = None) -> None:
        self.env = env
        self.n_worlds = n_worlds
        self.agents = list(env.agents)
        self._action_spaces = {agent: as_gymnasium(env.action_space(agent)) for agent in self.agents}
        self._time_limit = time_limit
        self._compiled = Compiled(rules_of(env), self._action_spaces, time_limit)
        self._rng = np.random.default_rng()

    def action_space(self, agent: str) -> spaces.Space:
        return self._action_spaces[agent]

    def reset(self, seed: int | None) -> Sequence[Any]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self.kept, self._shown = self._compiled.start(self._keys())
        self._alive: Any = None
        return _by_agent(self._shown.obs)

    def step(self, actions: Sequence[Any]) -> tuple[Sequence[Any], Any, Any, Any]:
        if isinstance(actions[0], np.ndarray):
            given = _joined(list(actions), np, axis=1)
        else:
            given = _joined([jnp.from_dlpack(each.contiguous()) for each in actions], jnp, axis=1)
        self.kept, self._shown, self._outcome = self._compiled.step(self._keys(), self.kept, given)
        numbers = native(self._outcome.numbers)
        n_agents = len(self.agents)
        alive = numbers[:, n_agents:-2]
        self._alive = None if alive.all() else alive
        return _by_agent(self._shown.obs), numbers[:, :n_agents], numbers[:, -2], numbers[:, -1]

    def restart(self, ended: np.ndarray) -> Sequence[Any]:
        self.kept, self._shown = self._compiled.restart(self._keys(), (self.kept, self._shown), ended)
        self._alive = self.kept.alive
        return _by_agent(self._shown.obs)

    def action_masks(self) -> Sequence[Any] | None:
        return None if self._shown.masks is None else _by_agent(self._shown.masks)

    def alive(self) -> Any:
        return self._alive

    def won(self) -> Any:
        return self._outcome.won

    def infos(self) -> Sequence[Mapping[str, Any]] | None:
        if not self._outcome.info:
            return None
        info = jax.tree.map(native, self._outcome.info)
        shares = [self._share_of(index, info) for index in range(len(self.agents))]
        return [share if isinstance(share, Mapping) else {"info": share} for share in shares]

    def state(self) -> Any:
        if not hasattr(self.env, "get_world_state"):
            raise EntityError(f"{type(self.env).__name__} has no get_world_state(), so to_state can't be a layout.")
        return self._compiled.world_state(self.kept.state)

    def set_attr(self, name: str, value: Any) -> None:
        if not rules_of(self.env).reads_attributes:
            game = type(self.env).__name__
            raise EntityError(f"Setting {name!r} wouldn't change {game}, which is fixed once made. Make it anew.")
        super().set_attr(name, value)
        self._compile_again()

    def call_method(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        result = super().call_method(name, args, kwargs)
        self._compile_again()
        return result

    def _compile_again(self) -> None:
        """Compiled code holds the attributes that the game had when it was traced."""
        self._compiled = Compiled(rules_of(untraced(self.env)), self._action_spaces, self._time_limit)

    def _keys(self) -> np.ndarray:
        """One for each world. On a CPU, splitting keys in JAX takes as long as a small game's step."""
        return self._rng.bit_generator.random_raw((self.n_worlds, 1)).view(np.uint32)

    def _share_of(self, index: int, info: Any) -> Any:
        """An agent's part of an info: its own entry of a dict by agent or of an array [worlds, agents], or all."""
        if isinstance(info, Mapping):
            if all(agent in info for agent in self.agents):
                return info[self.agents[index]]
            return {key: self._share_of(index, value) for key, value in info.items()}
        if getattr(info, "shape", None) == (self.n_worlds, len(self.agents)):
            return info[:, index]
        return info


class Compiled:
    """A game's jitted functions, over all worlds. Each is compiled when it is first called."""

    def __init__(self, rules: Rules, action_spaces: Mapping[Any, spaces.Space], time_limit: int | None) -> None:
        self._rules = rules
        self._action_spaces = action_spaces
        if time_limit is None:
            time_limit = rules.time_limit()
        self._limit = time_limit or np.inf
        self.start = jax.jit(jax.vmap(self._start))
        self.restart = jax.jit(jax.vmap(self._restart))
        self.step = jax.jit(self._step)
        self.world_state = jax.jit(jax.vmap(self._world_state))

    def _start(self, key: jax.Array) -> tuple[Kept, Shown]:
        obs, state = self._rules.reset(key)
        return self._present(Kept(state, jnp.int32(0), jnp.ones(len(self._action_spaces), bool)), obs)

    def _restart(self, key: jax.Array, present: tuple[Kept, Shown], ended: jax.Array) -> tuple[Kept, Shown]:
        return jax.tree.map(lambda new, old: jnp.where(ended, new, old), self._start(key), present)

    def _step(self, keys: jax.Array, kept: Kept, actions: Any) -> tuple[Kept, Shown, Outcome]:
        after = jax.vmap(self._rules.step)(keys, kept.state, actions)
        steps = kept.steps + 1
        late = after.ended & (steps >= self._limit)

        def true_endings() -> tuple[jax.Array, jax.Array]:
            again = jax.vmap(self._rules.true_endings)(keys, kept.state, actions, after)
            return again.dones, again.ended

        true_dones, truly_ended = jax.lax.cond(late.any(), true_endings, lambda: (after.dones, after.ended))
        truncated = late & ~truly_ended
        terminated = after.ended & ~truncated

        # An agent that ends with its world stays, so that its last observation is shown.
        gone = jnp.where(truncated[:, None], true_dones, after.dones & ~terminated[:, None])
        kept, shown = jax.vmap(self._present)(Kept(after.state, steps, kept.alive & ~gone), after.obs)
        columns = [after.rewards, kept.alive, terminated[:, None], truncated[:, None]]
        return kept, shown, Outcome(jnp.concatenate(columns, axis=1, dtype="float32"), after.won, after.info)

    def _present(self, kept: Kept, obs: list[Any]) -> tuple[Kept, Shown]:
        # A weak type would turn strong at some step, and have the step compiled again.
        kept = jax.tree.map(lambda leaf: jnp.asarray(leaf).astype(jnp.asarray(leaf).dtype), kept)
        return kept, Shown(_joined(obs, jnp), self._masks(kept.state))

    def _masks(self, state: Any) -> Any:
        if all(isinstance(space, spaces.Box) for space in self._action_spaces.values()):
            return None  # SMAX gives the masks of its discrete actions even then.
        legal = self._rules.legal_moves(state)
        if legal is None:
            return None
        for agent, space in self._action_spaces.items():
            if isinstance(space, spaces.Discrete) and jnp.shape(legal[agent]) != (space.n,):
                raise EntityError(
                    f"{type(self._rules.env).__name__} gives {agent} legal moves of shape {jnp.shape(legal[agent])}, "
                    f"but its actions are {space}."
                )
        return _joined([legal[agent] for agent in self._action_spaces], jnp)

    def _world_state(self, state: Any) -> jax.Array:
        world_state = self._rules.env.get_world_state(state)
        if isinstance(world_state, Mapping):
            return jnp.concatenate([jnp.ravel(world_state[agent]) for agent in self._action_spaces])
        return world_state


def _joined(by_agent: list[Any], arrays: Any, axis: int = 0) -> Any:
    """One array if they are alike, or else the list."""
    kinds = {(each.shape, each.dtype) if hasattr(each, "shape") else None for each in by_agent}
    return arrays.stack(by_agent, axis) if len(kinds) == 1 and None not in kinds else by_agent


def _by_agent(joined: Any) -> Sequence[Any]:
    return joined if isinstance(joined, list) else native(joined).swapaxes(0, 1)

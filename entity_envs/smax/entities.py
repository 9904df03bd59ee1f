"""One world's SMAX arrays as entities. These functions run under `jax.jit`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from entity_envs.smax.specs import SEEN_FEATURES, UNIT_FEATURES, UNIT_TYPES
from entity_envs.spec import mask_key

JaxArrays = dict[str, jax.Array]


class View(NamedTuple):
    """The team's observations [agents, ...] and the global state."""

    obs: JaxArrays
    state: JaxArrays


def view_of(game: Any, flat_obs: JaxArrays, game_state: Any) -> View:
    """Convert what the game's `reset` or `step_env` returned."""
    return View(_observations(game, flat_obs, game_state), _state(game, game_state.state))


def _observations(game: Any, flat_obs: JaxArrays, game_state: Any) -> JaxArrays:
    n_agents = game.num_allies
    flat = jnp.stack([flat_obs[agent] for agent in game.agents])
    others, own = jnp.split(flat, [game.obs_size - len(UNIT_FEATURES)], axis=1)
    rows = others.reshape(n_agents, -1, len(SEEN_FEATURES))
    # SMAX puts the target's index here, which would reveal the order of the other side.
    rows = jnp.where(jnp.array([name == "attacking" for name in SEEN_FEATURES]), rows > 0, rows)
    legal = game.get_avail_actions(game_state)
    return {
        "own": own,
        **_groups(rows, rows[..., SEEN_FEATURES.index("health")] > 0, n_agents - 1),
        "action_mask": jnp.stack([legal[agent] for agent in game.agents]).astype(jnp.int8),
        "alive": game_state.state.unit_alive[:n_agents, None].astype(jnp.int8),
        "agent_id": jnp.arange(n_agents, dtype=jnp.int32)[:, None],
    }


def _state(game: Any, units: Any) -> JaxArrays:
    """SMAX's own state has raw positions, and cooldowns that fall without limit."""
    types = units.unit_types
    rows = jnp.column_stack(
        [
            units.unit_health / game.unit_type_health[types],
            units.unit_positions / jnp.array([game.map_width, game.map_height]),
            jnp.clip(units.unit_weapon_cooldowns / game.unit_type_weapon_cooldowns[types], 0, 1),
            jax.nn.one_hot(types, len(UNIT_TYPES)),
        ]
    )
    rows = jnp.where(units.unit_alive[:, None], rows, 0)
    return {"own": jnp.zeros(0), **_groups(rows, units.unit_alive, game.num_allies)}


def _groups(rows: jax.Array, visible: jax.Array, n_allies: int) -> JaxArrays:
    """Split rows [..., units, features] and their mask [..., units], in which allies come first."""
    groups = {}
    for name, span in {"allies": slice(n_allies), "enemies": slice(n_allies, None)}.items():
        groups[name] = rows[..., span, :]
        groups[mask_key(name)] = visible[..., span].astype(jnp.int8)
    return groups

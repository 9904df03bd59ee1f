"""One world's SMAX arrays as entities. These functions run under `jax.jit`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from entity_envs.smax.specs import FIRST_ATTACK, SEEN_FEATURES, TEAMS, UNIT_FEATURES, UNIT_TYPES
from entity_envs.spec import mask_key

JaxArrays = dict[str, jax.Array]


class View(NamedTuple):
    """The team's observations [agents, ...] and the global state."""

    obs: JaxArrays
    state: JaxArrays


class Side(NamedTuple):
    """A team: its agents, and where its units and the other team's are in SMAX's arrays.

    :param order: -1 for the enemies, whose rows and attacks SMAX lists from the last unit to the first
    """

    agents: list[str]
    units: slice
    foes: slice
    order: int


def sides_of(game: Any) -> dict[str, Side]:
    """The teams whose actions the game takes."""
    allies, enemies = slice(0, game.num_allies), slice(game.num_allies, game.num_allies + game.num_enemies)
    sides = Side(game.agents[allies], allies, enemies, 1), Side(game.agents[enemies], enemies, allies, -1)
    return {team: side for team, side in zip(TEAMS, sides, strict=True) if side.agents}


def units_of(game_state: Any) -> Any:
    """A scripted game keeps SMAX's arrays beside its script's memory."""
    return getattr(game_state, "state", game_state)


def game_actions(game: Any, actions: JaxArrays) -> JaxArrays:
    """Each team's actions [agents] as SMAX numbers them, by agent."""
    by_agent: JaxArrays = {}
    for team, side in sides_of(game).items():
        chosen = actions[team]
        if side.order < 0:
            chosen = jnp.where(chosen < FIRST_ATTACK, chosen, game.num_enemy_actions - 1 - (chosen - FIRST_ATTACK))
        by_agent |= zip(side.agents, chosen, strict=True)
    return by_agent


def views_of(game: Any, flat_obs: JaxArrays, game_state: Any) -> dict[str, View]:
    """Convert what the game's `reset` or `step_env` returned, for each team."""
    units, legal = units_of(game_state), game.get_avail_actions(game_state)
    return {
        team: View(_observations(side, flat_obs, legal, units), _state(game, side, units))
        for team, side in sides_of(game).items()
    }


def _observations(side: Side, flat_obs: JaxArrays, legal: JaxArrays, units: Any) -> JaxArrays:
    n_agents = len(side.agents)
    flat, mask = (jnp.stack([arrays[agent] for agent in side.agents]) for arrays in (flat_obs, legal))
    others, own = jnp.split(flat, [flat.shape[1] - len(UNIT_FEATURES)], axis=1)
    rows = others.reshape(n_agents, -1, len(SEEN_FEATURES))
    # SMAX puts the target's index here, which would reveal the order of the other side.
    rows = jnp.where(jnp.array([name == "attacking" for name in SEEN_FEATURES]), rows > 0, rows)
    visible = rows[..., SEEN_FEATURES.index("health")] > 0
    groups = _groups(rows, visible, slice(n_agents - 1), slice(n_agents - 1, None))
    return {
        "own": own,
        **{key: array[:, :: side.order] for key, array in groups.items()},
        "action_mask": jnp.hstack([mask[:, :FIRST_ATTACK], mask[:, FIRST_ATTACK:][:, :: side.order]], jnp.int8),
        "alive": units.unit_alive[side.units, None].astype(jnp.int8),
        "agent_id": jnp.arange(n_agents, dtype=jnp.int32)[:, None],
    }


def _state(game: Any, side: Side, units: Any) -> JaxArrays:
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
    return {"own": jnp.zeros(0), **_groups(rows, units.unit_alive, side.units, side.foes)}


def _groups(rows: jax.Array, visible: jax.Array, allies: slice, enemies: slice) -> JaxArrays:
    """Split rows [..., units, features] and their mask [..., units]."""
    groups = {}
    for name, span in {"allies": allies, "enemies": enemies}.items():
        groups[name] = rows[..., span, :]
        groups[mask_key(name)] = visible[..., span].astype(jnp.int8)
    return groups

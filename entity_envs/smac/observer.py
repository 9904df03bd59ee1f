"""SMAC's flat observations and state, cut into entities."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from entity_envs.smac.actions import NO_OP, Actions
from entity_envs.smac.columns import columns_of, only_if, unknown_layout
from entity_envs.smac.geometry import with_geometry
from entity_envs.spaces import Arrays
from entity_envs.spec import EntitySpec, Group

_ATTACKABLE = 0


class Observer:
    """Holds the specs of an environment, and turns its vectors into arrays that fit them."""

    def __init__(self, game: Any) -> None:
        self._game = game
        self._columns = columns = columns_of(game)
        self._medivac_bit = columns.own.index("is_medivac") if "is_medivac" in columns.own else None
        self.actions = Actions(game, heals=self._medivac_bit is not None)
        n, m, last_action = game.n_agents, game.n_enemies, self.actions.last_action_features

        spec = EntitySpec(
            own=[*columns.move, *columns.own, *only_if(game.obs_timestep_number, "timestep")],
            groups={
                "allies": Group(n - 1, columns.ally + only_if(game.obs_last_action, *last_action)),
                "enemies": Group(m, columns.enemy),
            },
            actions=self.actions.groups,
            n_agents=n,
        )
        state_spec = EntitySpec(
            own=only_if(game.state_timestep_number, "timestep"),
            groups={
                "allies": Group(n, columns.state_ally + only_if(game.state_last_action, *last_action)),
                "enemies": Group(m, columns.state_enemy),
            },
            team="allies",
        )
        self.spec = with_geometry(spec, game, self.actions, edges=(0, 1))
        self.state_spec = with_geometry(state_spec, game, self.actions, edges=(-0.5, 0.5))
        # Not get_obs_size(), which in v1 leaves the timestep out.
        self._obs_blocks = _Blocks(
            "An observation",
            (len(columns.move),),
            game.get_obs_enemy_feats_size(),
            game.get_obs_ally_feats_size(),
            (game.get_obs_own_feats_size(),),
            (int(game.obs_timestep_number),),
        )
        self._state_blocks = _Blocks(
            "The state",
            (n, len(columns.state_ally)),
            (m, len(columns.state_enemy)),
            (n, game.n_actions if game.state_last_action else 0),
            (int(game.state_timestep_number),),
        )

    def observations(self, vectors: Any, available: Any) -> Arrays:
        """The results of `get_obs()` and `get_avail_actions()` as arrays [agents, ...]."""
        move, enemies, allies, own, timestep = self._obs_blocks.split(vectors)
        available = np.array(available, np.int8)
        medivac = np.zeros(len(own), bool) if self._medivac_bit is None else own[:, self._medivac_bit] != 0
        # For a Medivac, the game fills this column of enemy row j with whether agent j can be healed.
        enemies[medivac, :, _ATTACKABLE] = 0
        if self._game.obs_last_action:
            width = len(self._columns.ally)
            allies = self._with_last_actions(allies[..., :width], allies[..., width:])
        return {
            "own": np.concatenate([move, own[:, : len(self._columns.own)], timestep], -1),
            "allies": allies,
            "allies_mask": _filled(allies),
            "enemies": enemies,
            "enemies_mask": _filled(enemies),
            "action_mask": self.actions.mask(available, medivac),
            "alive": 1 - available[:, NO_OP, None],
            "agent_id": np.arange(len(own), dtype=np.int32)[:, None],
        }

    def state(self, vector: Any) -> Arrays:
        """The result of `get_state()` as arrays. The rows of dead units are hidden."""
        allies, enemies, last_actions, timestep = self._state_blocks.split(vector)
        return {
            "own": timestep,
            "allies": self._with_last_actions(allies, last_actions) if last_actions.size else allies,
            "allies_mask": _filled(allies),
            "enemies": enemies,
            "enemies_mask": _filled(enemies),
        }

    def _with_last_actions(self, rows: np.ndarray, one_hot: np.ndarray) -> np.ndarray:
        return np.concatenate([rows, self.actions.without_target_index(one_hot)], -1)


class _Blocks:
    """A flat vector that is made of blocks of the given shapes."""

    def __init__(self, what: str, *shapes: tuple[int, ...]) -> None:
        edges = [0, *accumulate(int(np.prod(shape)) for shape in shapes)]
        self._what, self._length = what, edges[-1]
        self._blocks = [(slice(*ends), shape) for ends, shape in zip(pairwise(edges), shapes, strict=True)]

    def split(self, vectors: Any) -> list[np.ndarray]:
        """[..., length] -> a float32 array [..., *shape] for each block, sharing no memory with the input."""
        flat = np.array(vectors, np.float32)
        if flat.shape[-1] != self._length:
            raise unknown_layout(f"{self._what} has {flat.shape[-1]} values", self._length)
        return [flat[..., span].reshape(*flat.shape[:-1], *shape) for span, shape in self._blocks]


def _filled(rows: np.ndarray) -> np.ndarray:
    # Not the first column: an enemy that is seen but out of range has a 0 there.
    return np.asarray(rows.any(-1), np.int8)

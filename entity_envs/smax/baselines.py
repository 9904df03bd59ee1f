"""A reference team with SB3's `predict`, for batches of observations from `make_vec`."""

from typing import Any

import numpy as np

from entity_envs.errors import EntityError
from entity_envs.smax.specs import FIRST_ATTACK, MOVES, SEEN_FEATURES, UNIT_FEATURES
from entity_envs.spaces import Arrays

_HEALTH = SEEN_FEATURES.index("health")
_OFFSET = [SEEN_FEATURES.index(name) for name in ("dx", "dy")]
_POSITION = [UNIT_FEATURES.index(name) for name in ("x", "y")]


class FocusFire:
    """Shoots the weakest enemy in range. Otherwise it walks to the nearest one in sight, or to the map's centre."""

    def predict(
        self, obs: Arrays, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, None]:
        """Actions [seats]."""
        if "enemies" not in obs or obs["enemies"].shape[2:] != (len(SEEN_FEATURES),):
            raise EntityError("FocusFire takes a batch of SMAX's observations, as make_vec gives.")
        enemies, seen, legal = obs["enemies"], obs["enemies_mask"] != 0, obs["action_mask"] != 0
        offsets = enemies[..., _OFFSET]
        nearest = np.where(seen, np.square(offsets).sum(-1), np.inf).argmin(1)
        goal = np.where(seen.any(1)[:, None], offsets[np.arange(len(seen)), nearest], 0.5 - obs["own"][:, _POSITION])
        scores = np.zeros(legal.shape)
        scores[np.arange(len(goal)), (goal @ np.array(list(MOVES.values())).T).argmax(1)] = 1
        scores[:, FIRST_ATTACK:] = 3 - enemies[..., _HEALTH]
        return np.where(legal, scores, -1).argmax(1), None

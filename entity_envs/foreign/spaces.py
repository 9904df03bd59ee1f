"""The spaces of old gym and of JaxMARL, as Gymnasium's."""

from typing import Any

import numpy as np
from gymnasium import spaces

from entity_envs.errors import EntityError


def as_gymnasium(space: Any) -> spaces.Space:
    """They have Gymnasium's names and nearly its attributes, but are other classes."""
    if isinstance(space, spaces.Space):
        return space
    match type(space).__name__:
        case "Discrete":
            return spaces.Discrete(int(space.n), start=int(getattr(space, "start", 0)))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(np.array(space.nvec if hasattr(space, "nvec") else space.num_categories))
        case "MultiBinary":
            return spaces.MultiBinary(space.n)
        case "Box":
            low, high = (
                np.broadcast_to(np.array(bound, space.dtype), space.shape) for bound in (space.low, space.high)
            )
            return spaces.Box(low, high, dtype=low.dtype.type)
        case "Tuple":
            return spaces.Tuple(map(as_gymnasium, space.spaces))
        case "Dict":
            return spaces.Dict([(key, as_gymnasium(part)) for key, part in space.spaces.items()])
    raise EntityError(
        f"{space!r} is a {type(space).__module__}.{type(space).__name__}, and not one of Gymnasium's spaces."
    )

"""Reading what a game's step reports besides its observations: rewards, infos and who won."""

from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any

import numpy as np

from entity_envs.errors import EntityError

WIN_KEYS = ("won", "is_success")
_LARGEST_REWARD = float(np.finfo(np.float32).max)


def checked_reward(reward: Any, agent: Any, step: int) -> float:
    try:
        number = float(reward)
    except (TypeError, ValueError, OverflowError) as error:
        shape = f", of shape {tuple(reward.shape)}" if hasattr(reward, "shape") else ""
        raise EntityError(f"The reward of {agent} at step {step} is {reward!r}{shape}, not a number.") from error
    if not abs(number) <= _LARGEST_REWARD:
        raise EntityError(f"The reward of {agent} at step {step} is {number}, not a finite float32.")
    return number


def copied_info(info: Any, agent: Any) -> dict[str, Any]:
    """A copy that stays as it is when the game reuses the dict, or the containers and arrays in it."""
    if info is not None and not isinstance(info, Mapping):
        raise EntityError(f"The info of {agent} is a {type(info).__name__}, not a dict.")
    return {key: _copied(value) for key, value in info.items()} if info else {}


def _copied(value: Any) -> Any:
    # Not deepcopy: an info may hold the game itself, or a handle that can't be copied.
    if isinstance(value, dict):
        duplicate = copy(value)
        for key, item in value.items():
            duplicate[key] = _copied(item)
        return duplicate
    if type(value) in (list, tuple):
        return type(value)(map(_copied, value))
    return copy(value) if isinstance(value, np.ndarray | set) else value


def verdicts(infos: Iterable[Mapping[str, Any]]) -> list[Any]:
    """What a team's infos say about winning: their `won`, or else their `is_success`."""
    infos = list(infos)
    for key in WIN_KEYS:
        if said := [info[key] for info in infos if info.get(key) is not None]:
            return said
    return []

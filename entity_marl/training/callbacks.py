"""A user's callbacks."""

import inspect
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback

from entity_envs import EntityError
from entity_marl.settings.code import load, takes


def make_callback(given: Any) -> BaseCallback:
    """From an SB3 callback, a function or class that makes one, or the "package.module:name" of either."""
    found = load(given) if isinstance(given, str) else given
    if takes(found):
        found = found()
    elif inspect.isfunction(found) and takes(found, "locals", "globals"):  # SB3's older form.
        found = ConvertCallback(found)
    if not isinstance(found, BaseCallback):
        raise EntityError(f"{given} must be an SB3 callback, or make one when it is called without arguments.")
    return found

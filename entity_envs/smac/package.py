"""Importing SMAC or SMACv2, and checking the options of its constructor."""

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from entity_envs.errors import EntityError, keywords_of, match_name, refuse_unknown, require

_INSTALL = {
    "smac": "pip install git+https://github.com/oxwhirl/smac.git (PyPI's smac is an unrelated package)",
    "smacv2": "pip install git+https://github.com/oxwhirl/smacv2.git",
}
_DIFFICULTIES = tuple("123456789A")


def import_package(name: str) -> ModuleType:
    """The `env` module of "smac" or "smacv2"."""
    (other,) = _INSTALL.keys() - {name}
    if f"{other}.env" in sys.modules:
        raise EntityError(
            f"{name} can't be used in a process that has imported {other}: "
            "they register the same maps with pysc2, and then neither can start a game."
        )
    return require(f"{name}.env", _INSTALL[name])


def checked_options(env_id: str, options: dict[str, Any], package: ModuleType, ours: Sequence[str]) -> dict[str, Any]:
    """Options for the package's constructor. `ours` are the adapter's own, for suggesting near matches."""
    if "map_name" in options:
        raise EntityError(f"{env_id} sets map_name itself. For another map, use entity_envs.from_smac.")
    refuse_unknown(f"option of {env_id}", options, [*keywords_of(package.StarCraft2Env), *ours])
    if "difficulty" in options:
        # SMAC wants a string, and finds out only when it launches the game.
        return options | {"difficulty": match_name("difficulty", str(options["difficulty"]), _DIFFICULTIES)}
    return options

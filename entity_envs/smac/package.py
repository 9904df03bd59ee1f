"""Importing SMAC or SMACv2, and checking the options of its constructor."""

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from entity_envs.errors import EntityError, MissingDependencyError, keywords_of, match_name, refuse_unknown, require

# pysc2's messages need an old protobuf. TensorBoard takes that up to 2.20, whose server needs `pkg_resources`.
_PINS = "'protobuf<3.21' 'tensorboard<2.21' 'setuptools<81'"
_PACKAGES = {"smac", "smacv2"}
_DIFFICULTIES = tuple("123456789A")


def install_commands(requirement: str) -> list[str]:
    """How to add a package that needs pysc2, and still have a toolkit that works."""
    # pysc2 brings pygame, which overwrites the files of mpe2's pygame-ce.
    return [f"pip install {requirement} {_PINS}", "pip install --force-reinstall --no-deps pygame-ce"]


def import_package(name: str) -> ModuleType:
    """The `env` module of "smac" or "smacv2"."""
    (other,) = _PACKAGES - {name}
    if f"{other}.env" in sys.modules:
        raise EntityError(
            f"{name} can't be used in a process that has imported {other}: "
            "they register the same maps with pysc2, and then neither can start a game."
        )
    install = " && ".join(install_commands(f"git+https://github.com/oxwhirl/{name}.git"))
    try:
        return require(f"{name}.env", install)
    except TypeError as error:
        if "Descriptors cannot" not in str(error):
            raise
        raise MissingDependencyError(f"This protobuf is too new for {name}. Mend the install: {install}") from error


def checked_options(env_id: str, options: dict[str, Any], package: ModuleType, ours: Sequence[str]) -> dict[str, Any]:
    """Options for the package's constructor. `ours` are the adapter's own, for suggesting near matches."""
    if "map_name" in options:
        raise EntityError(f"{env_id} sets map_name itself. For another map, use entity_envs.from_smac.")
    refuse_unknown(f"option of {env_id}", options, [*keywords_of(package.StarCraft2Env), *ours])
    if "difficulty" in options:
        # SMAC wants a string, and finds out only when it launches the game.
        return options | {"difficulty": match_name("difficulty", str(options["difficulty"]), _DIFFICULTIES)}
    return options

"""Environment ids: `family/name` for the built-in ones, `package.module:factory` for a user's."""

import importlib
import inspect
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from entity_envs.errors import EntityError, keywords_of, match_name, refuse_unknown, unknown_name

FAMILIES = {
    "mpe": "entity_envs.mpe",
    "particles": "entity_envs.particles",
    "smac": "entity_envs.smac",
    "smacv2": "entity_envs.smacv2",
    "smax": "entity_envs.smax",
    "grf": "entity_envs.grf",
    "exchangeable": "entity_envs.exchangeable",
}
"""The package of each family. Importing it must not import the game. It has:

- `VERSION`, raised whenever observations, actions or rewards change
- `names()`, and `make(name, **options)`
- `is_name(name)`, if it takes more names than it lists
- `make_worlds(name, n_worlds, **options)`, if it has a batch of its own, such as a simulator of many worlds
- `teams(name)`, if a game has several: by team, how its agents' names start. The first is the one that `make` shows.
  Then also `make_side(name, n_worlds, team, **options)`, worlds whose `step_teams` moves all teams, and
  `SCRIPTED`, the names of the games in which `make` has a script play against the first team.
- `SIDES_ALIKE = True`, if every team has the same goal, as its agents see it
"""

_appended: set[str] = set()


def env_ids() -> list[str]:
    """The ids of the built-in environments."""
    return [f"{family}/{name}" for family in FAMILIES for name in _adapter(family).names()]


def is_factory_id(env_id: str) -> bool:
    return ":" in env_id


def canonical_id(env_id: str) -> str:
    """The registered spelling of an id. A mistyped one raises with the nearest match."""
    if is_factory_id(env_id):
        return env_id
    family, _, name = env_id.lower().partition("/")
    if family in FAMILIES and getattr(_adapter(family), "is_name", lambda name: False)(name):
        return f"{family}/{name}"
    return match_name("environment", env_id, env_ids())


def find_adapter(env_id: str) -> tuple[ModuleType, str]:
    """The package that makes a built-in environment, and the environment's name within it."""
    family, _, name = canonical_id(env_id).partition("/")
    return _adapter(family), name


def teams_of(env_id: str) -> dict[str, list[str]]:
    """Those of a built-in game that has several, each with the starts of its agents' names."""
    if is_factory_id(env_id):
        return {}
    adapter, name = find_adapter(env_id)
    return adapter.teams(name) if hasattr(adapter, "teams") else {}


def canonical_team(env_id: str, team: str) -> str:
    """A built-in game's own name for a team, which may be given as the start of its agents' names."""
    if is_factory_id(env_id):
        return team
    if not (teams := teams_of(env_id)):
        raise EntityError(f"{env_id} has only one team that can be played.")
    by_prefix = [name for name, kinds in teams.items() if all(f"{kind}_".startswith(team) for kind in kinds)]
    return by_prefix[0] if len(by_prefix) == 1 and team not in teams else match_name("team", team, teams)


def make(env_id: str, **options: Any) -> Any:
    """Make an environment: a PettingZoo `ParallelEnv`, or a Gymnasium `Env` for a one-agent task."""
    if is_factory_id(env_id):
        factory = import_object(env_id)
        try:
            inspect.signature(factory).bind(**options)
        except TypeError as error:
            if not any(p.kind is p.VAR_KEYWORD for p in inspect.signature(factory).parameters.values()):
                refuse_unknown(f"option of {env_id}:", options, keywords_of(factory))
            raise EntityError(f"{env_id} can't be called with these options: {error}.") from error
        return factory(**options)
    adapter, name = find_adapter(env_id)
    return adapter.make(name, **options)


def make_game(env: str | Callable[..., Any], options: Mapping[str, Any], n_worlds: int = 1) -> Any:
    """One environment, or a batch if the factory takes `n_worlds` and makes one."""
    factory = import_object(env) if isinstance(env, str) and is_factory_id(env) else env
    build = partial(make, env) if isinstance(env, str) else env
    size = inspect.signature(factory).parameters.get("n_worlds") if callable(factory) else None
    if size is None or "n_worlds" in options:
        return build(**options)
    if size.default is not size.empty:  # To a factory of single environments, the name means something else.
        if getattr(game := build(**options), "n_worlds", n_worlds) == n_worlds or not hasattr(game, "info"):
            return game
        game.close()
    return build(**options, n_worlds=n_worlds)


def import_object(path: str) -> Callable[..., Any]:
    """Import `path/to/file.py:name`, or `package.module:name`, looking in the working directory last."""
    # Not pkgutil.resolve_name, which refuses a file such as my-game.py or 2048.py.
    module_name, colon, name = path.rpartition(":")
    if not colon:
        raise EntityError(f"{path!r} is unknown. Your own code is named as package.module:name.")
    try:
        if module_name.endswith(".py"):
            module = _import_file(Path(module_name).expanduser())
        else:
            _reach(module_name.partition(".")[0])
            module = importlib.import_module(module_name)
    except (ModuleNotFoundError, ValueError, TypeError) as error:
        raise EntityError(f"Can't import {module_name!r} for {path!r}: {error}") from error
    if not hasattr(module, name):
        public = [attribute for attribute in vars(module) if not attribute.startswith("_")]
        raise unknown_name(f"name in {module.__file__}:", name, public)
    return getattr(module, name)


def _import_file(file: Path) -> ModuleType:
    """As with a script, the files beside it can then be imported too."""
    if not file.is_file():
        raise EntityError(f"There is no file {file}.")
    file = file.resolve()
    _append_to_path(str(file.parent))
    found = None if "." in file.stem else find_spec(file.stem)
    if found and found.origin and Path(found.origin).resolve() == file:
        return importlib.import_module(file.stem)

    # Its name is taken, as that of a train.py is.
    name = f"file_{zlib.crc32(bytes(file)):x}"
    if name not in sys.modules:
        spec: Any = spec_from_file_location(name, file)
        module = sys.modules[name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _append_to_path(folder: str) -> None:
    if folder not in sys.path:
        _appended.add(folder)
        sys.path.append(folder)


def _reach(package: str) -> None:
    """Put the working directory on `sys.path` only if the package lies there. It may be a stranger's folder."""
    here = str(Path.cwd())
    if here in sys.path or package in sys.modules:
        return
    installed = find_spec(package)
    if installed and installed.origin:  # Without an origin it is a bare folder, which may go on in this one.
        return
    if PathFinder.find_spec(package, [here]):
        _append_to_path(here)


@contextmanager
def without_working_directory() -> Iterator[None]:
    """For starting a process that inherits `sys.path`: a user's train.py there could hide our `train` package."""
    before = sys.path[:]
    sys.path[:] = [folder for folder in before if folder not in _appended]
    try:
        yield
    finally:
        sys.path[:] = before


def _adapter(family: str) -> ModuleType:
    return importlib.import_module(FAMILIES[family])

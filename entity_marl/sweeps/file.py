"""Reading a sweep file: the settings of each of its runs, and those of Slurm."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from entity_envs import EntityError, MissingDependencyError
from entity_marl.settings.config import LISTS, TABLES, TrainConfig, merged
from entity_marl.settings.toml import read_toml
from entity_marl.settings.values import checked, with_underscores
from entity_marl.store.folder import RunFolder

MAX_RUNS = 10_000

Settings = dict[str, Any]
# A line break would end the script's #SBATCH line, and what followed would be a command.
Line = Annotated[str | None, Field(pattern=r"^[^\x00-\x1f\\]*$")]


@dataclass(frozen=True)
class SlurmSettings:
    """The table [slurm], under sbatch's names.

    :param time: minutes, after which a job checkpoints and is requeued
    :param signal_delay_s: how long before that it is told to
    :param cpus_per_task: by default, what the largest run needs
    :param array_parallelism: jobs of an array that may run at once
    :param setup: shell commands to run first, such as "module load cuda"
    """

    partition: Line = None
    account: Line = None
    qos: Line = None
    constraint: Line = None
    exclude: Line = None
    gres: Line = None
    mem: Line | int = None
    comment: Line = None
    time: Annotated[int, Field(ge=1)] = 1440
    signal_delay_s: Annotated[int, Field(ge=1)] = 120
    cpus_per_task: Annotated[int | None, Field(ge=1)] = None
    gpus_per_node: Annotated[int | None, Field(ge=0)] = None
    array_parallelism: Annotated[int, Field(ge=1)] = 256
    setup: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.signal_delay_s >= 60 * self.time:
            raise EntityError(
                f"A job of {self.time} minutes would be told to stop as it starts. Raise time, or lower signal_delay_s."
            )


class Choice(NamedTuple):
    """A task, a method or a value of the grid. `place` is the part of the file that it stands in."""

    place: str
    settings: Settings


class SweepFile:
    """Its runs are every combination of a task, a method, and a value from each list of the grid."""

    def __init__(self, path: Path) -> None:
        _refuse_a_runs_config(path)
        shared = _with_one_spelling(read_toml(path))
        with blaming(f"{path}, [slurm]"):
            self.slurm = checked(SlurmSettings, _table("slurm", shared.pop("slurm", {})))
        with blaming(str(path)):
            tasks = _entries("task", shared.pop("task", [{}]))
            methods = _entries("method", shared.pop("method", [{}]))
            self._axes = [tasks, methods, *_grid_axes(shared.pop("grid", {}))]
            count = math.prod(len(axis) for axis in self._axes)
            if count > MAX_RUNS:
                raise EntityError(f"This sweep has {count:,} runs, and the limit is {MAX_RUNS:,}. Split it.")
            for name, entries in (("task", tasks), ("method", methods)):
                for number, entry in enumerate(entries, 1):
                    with blaming(f"{name} {number}"):
                        _check_values(entry.settings)
            _check_values(shared)
        self._path = path
        self._shared = shared

    def runs(self) -> Iterator[tuple[str, Settings]]:
        """For each run, words that name it in a message, and its settings."""
        for choices in product(*self._axes):
            chosen = [choice.settings for choice in choices]
            name = f"{self._path}, the run with {merged(*chosen) or 'these settings'}"
            with blaming(name):
                _refuse_conflicts(choices)
            shared = dict(self._shared)
            for settings in chosen:
                for key, value in settings.items():
                    if value is None:  # A null brings back the default.
                        shared.pop(key, None)
            yield name, merged(shared, *chosen)


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """A refusal from inside starts with `place`."""
    try:
        yield
    except (EntityError, MissingDependencyError) as error:
        raise type(error)(f"{place}: {error}") from error


def _refuse_a_runs_config(path: Path) -> None:
    """A sweep imports whatever its file names, and anyone may have written a run's."""
    for file in (path, path.resolve()):
        run = RunFolder(file.parent)
        if file == run.config_file and run.record_file.exists():
            raise EntityError(f"{path} is a run's config, and no sweep file. To repeat the run, use: train --config")


def _entries(name: str, entries: Any) -> list[Choice]:
    if not (isinstance(entries, list) and entries and all(isinstance(entry, dict) for entry in entries)):
        raise EntityError(f"Write each {name} as a table under [[{name}]].")
    return [Choice(f"[[{name}]]", _with_one_spelling(entry)) for entry in entries]


def _grid_axes(grid: Any) -> Iterator[list[Choice]]:
    """Each list in the grid is an axis, however deep it lies."""
    for keys, values in _leaves(_with_one_spelling(_table("grid", grid))):
        name = ".".join(keys)
        if name in TABLES:
            _table(f"grid.{name}", values)
        if values == []:
            raise EntityError(f"The list for {name} in [grid] is empty.")
        if not isinstance(values, list) or _is_one_mixture(keys, values):
            values = [values]
        yield [Choice("[grid]", _nested(keys, value)) for value in values]


def _is_one_mixture(keys: Sequence[str], values: list[Any]) -> bool:
    """mix.N = [3, 6] is one mixture, and mix.N = [[3, 6], [6, 9]] are two."""
    return keys[0] == "mix" and not any(isinstance(value, list | dict) for value in values)


def _check_values(settings: Settings) -> None:
    for key, value in settings.items():
        if isinstance(value, list) and key not in LISTS:
            raise EntityError(f"{key} has a list of values. To sweep over them, move it under [grid].")
    TrainConfig.from_dict(settings)


def _refuse_conflicts(choices: Sequence[Choice]) -> None:
    """A task, a method and the grid's values replace what is shared, but never each other."""
    earlier: dict[str, tuple[str, Any]] = {}
    for place, settings in choices:
        for keys, value in _leaves(settings):
            name = ".".join(keys)
            other_place, other_value = earlier.setdefault(name, (place, value))
            if other_place != place and other_value != value:
                raise EntityError(
                    f"{other_place} sets {name} to {other_value!r}, and {place} to {value!r}. Remove one."
                )


def _with_one_spelling(settings: Settings) -> Settings:
    """Tables merge by their keys, so algo-arg and algo_arg must be one key, among a team's own settings too."""
    settings = with_underscores(settings)
    if isinstance(settings.get("team_arg"), dict):
        settings["team_arg"] = with_underscores(settings["team_arg"], depth=3)
    return settings


def _leaves(table: Mapping[str, Any], above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """{"env_arg": {"N": 3}} -> (("env_arg", "N"), 3). As in `merged`, a game's option is one value, even a dict."""
    for key, value in table.items():
        if isinstance(value, dict) and above not in [("env_arg",), ("mix",)]:
            yield from _leaves(value, (*above, key))
        else:
            yield (*above, key), value


def _nested(keys: Sequence[str], value: Any) -> Settings:
    """The inverse of `_leaves`, for one leaf."""
    for key in reversed(keys):
        value = {key: value}
    return value


def _table(name: str, value: Any) -> Settings:
    if not isinstance(value, dict):
        raise EntityError(f"{name} must be a table, as under [{name}], not {value!r}.")
    return value

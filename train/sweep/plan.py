"""From a sweep file to its runs, all checked before any starts."""

import hashlib
import json
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import chain, product, repeat
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from entity_envs import EntityError, MissingDependencyError
from entity_marl.footprint import refuse_if_training_is_too_large
from entity_marl.models import find_device, make_player, make_worlds
from entity_marl.restoring import resolve_teams, start_from
from entity_marl.settings.code import load
from entity_marl.settings.config import LISTS, MACHINE_SETTINGS, TABLES, TrainConfig, merged
from entity_marl.settings.resolving import resolve
from entity_marl.settings.teams import NOT_A_RUN
from entity_marl.settings.toml import read_toml
from entity_marl.settings.values import checked, with_underscores
from entity_marl.store.folder import RunFolder, safe_name
from train.flat import flattened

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


@dataclass(frozen=True)
class PlannedRun:
    """`config` is as the file gives it, and `cores` counts its threads and workers."""

    config: TrainConfig
    path: Path
    cores: int

    @property
    def started(self) -> bool:
        return RunFolder(self.path).record_file.exists()

    @property
    def finished(self) -> bool:
        return self.started and RunFolder.open(self.path).finished

    @property
    def busy(self) -> bool:
        """Whether some process is writing it."""
        folder = RunFolder(self.path)
        try:
            with folder.writing() if folder.lock_file.exists() else nullcontext():
                return False
        except EntityError:
            return True


def read_sweep(file: Path, out: Path) -> tuple[list[PlannedRun], SlurmSettings]:
    """Every combination of a task, a method and the grid's values. Names, types and ranges are checked."""
    shared = with_underscores(read_toml(file))
    with _blaming(f"{file}, [slurm]"):
        slurm = checked(SlurmSettings, with_underscores(_table("slurm", shared.pop("slurm", {}))))
    with _blaming(str(file)):
        axes = [_entries(name, shared.pop(name, [{}])) for name in ("task", "method")]
        axes += _axes_of(_table("grid", shared.pop("grid", {})))
        if (count := math.prod(map(len, axes))) > MAX_RUNS:
            raise EntityError(f"This sweep has {count:,} runs, and the limit is {MAX_RUNS:,}. Split it.")
        _check_values(shared)
    runs: dict[Path, PlannedRun] = {}
    for choices in product(*axes):
        with _blaming(f"{file}, the run with {merged(*choices) or 'these settings'}"):
            run = _planned(_combined(shared, choices), out)
            if runs.setdefault(run.path, run) is not run:
                raise EntityError("It is in the sweep twice. Is a value repeated?")
    return list(runs.values()), slurm


def try_out(runs: list[PlannedRun], *, train_here: bool = False) -> None:
    """Make one world and a model for each kind of run: only they can say whether some settings fit.

    :param train_here: this machine's memory must hold what each run stores
    """
    for run in {run.path.parent: run for run in runs}.values():
        with _blaming(f"The runs in {run.path.parent}"), warnings.catch_warnings(action="ignore"):
            for callback in run.config.callback:
                load(callback)
            for config in resolve_teams(run.config):
                with closing(make_worlds(replace(config.with_few_worlds(), workers=0))) as envs:
                    if train_here:
                        refuse_if_training_is_too_large(config, envs, find_device(config.device))
                    model = make_player(replace(config, device="cpu"), envs)
                    if config.init_from:
                        start_from(config, model)
    for run in runs:
        for earlier in {run.config.init_from, run.config.opponent} - {*NOT_A_RUN}:
            RunFolder.open(Path(earlier or ""))


def _combined(shared: Settings, choices: Sequence[Settings]) -> Settings:
    """A task, a method and the grid's values replace what is shared, but never each other. A null is the default."""
    chosen: dict[str, tuple[str, Any]] = {}
    for place, choice in zip(chain(["[[task]]", "[[method]]"], repeat("[grid]")), choices, strict=False):
        for key, value in flattened(choice).items():
            other_place, other = chosen.setdefault(key, (place, value))
            if other_place != place and other != value:
                raise EntityError(f"{other_place} sets {key} to {other!r}, and {place} to {value!r}. Remove one.")
    return merged({key: value for key, value in shared.items() if key not in chosen}, *choices)


def _planned(settings: Settings, out: Path) -> PlannedRun:
    """A run's folder follows from what the file says of it, so it stays the same as the sweep grows."""
    config = TrainConfig.from_dict(settings)
    resolved = resolve(config)
    values = resolved.to_dict()
    given = {key: values[key] for key in settings.keys() - {"env", "algo", "net", "seed", "label", *MACHINE_SETTINGS}}
    given |= {table: {key: values[table][key] for key in getattr(config, table)} for table in TABLES}
    names = [resolved.env, resolved.algo, resolved.net]
    digest = hashlib.sha256(json.dumps([names, given], sort_keys=True, default=str).encode()).hexdigest()[:8]
    if config.init_from:
        config = replace(config, init_from=config.init_from.replace("{seed}", str(config.seed)))
    path = out / safe_name("-".join([*names, digest])) / f"seed{config.seed}"
    return PlannedRun(config, path, max(resolved.threads, resolved.workers or 0))


def _entries(name: str, entries: Any) -> list[Settings]:
    if not (isinstance(entries, list) and entries and all(isinstance(entry, dict) for entry in entries)):
        raise EntityError(f"Write each {name} as a table under [[{name}]].")
    for number, entry in enumerate(entries, 1):
        with _blaming(f"{name} {number}"):
            _check_values(entry)
    return list(map(with_underscores, entries))


def _check_values(settings: Settings) -> None:
    for key, value in settings.items():
        if isinstance(value, list) and key not in LISTS:
            raise EntityError(f"{key} has a list of values. To sweep over them, move it under [grid].")
    TrainConfig.from_dict(settings)


def _axes_of(grid: Mapping[str, Any]) -> Iterator[list[Settings]]:
    for key, values in with_underscores(grid).items():
        if key not in TABLES:
            yield [{key: value} for value in _values(key, values)]
            continue
        for option, choices in _table(f"grid.{key}", values).items():
            yield [{key: {option: value}} for value in _values(f"{key}.{option}", choices)]


def _values(key: str, values: Any) -> list[Any]:
    if values == []:
        raise EntityError(f"The list for {key} in [grid] is empty.")
    return values if isinstance(values, list) else [values]


def _table(name: str, value: Any) -> Settings:
    if not isinstance(value, dict):
        raise EntityError(f"{name} must be a table, as under [{name}], not {value!r}.")
    return value


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except (EntityError, MissingDependencyError) as error:
        raise type(error)(f"{place}: {error}") from error

"""From a sweep file to its runs, all checked before any starts."""

import hashlib
import json
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from entity_envs import EntityError, MissingDependencyError
from train.config import MACHINE_SETTINGS, TABLES, TrainConfig, merged
from train.run.folder import RunFolder, safe_name
from train.run.learner import make_envs, make_model, resolve
from train.run.restoring import inherit, restore
from train.sweep.slurm import SlurmSettings
from train.values import checked, read_toml, with_underscores

MAX_RUNS = 10_000

Settings = dict[str, Any]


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
            run = _planned(merged(shared, *choices), out)
            if runs.setdefault(run.path, run) is not run:
                raise EntityError("It is in the sweep twice. Is a value repeated, or set in [grid] and elsewhere?")
    return list(runs.values()), slurm


def try_out(runs: list[PlannedRun]) -> None:
    """Make one world and a model for each kind of run: only they can say whether some settings fit."""
    for run in {run.path.parent: run for run in runs}.values():
        with _blaming(f"The runs in {run.path.parent}"), warnings.catch_warnings(action="ignore"):
            config = resolve(inherit(run.config) if run.config.init_from else run.config)
            config = replace(config, worlds=1, workers=0, device="cpu")
            with closing(make_envs(config)) as envs:
                model = make_model(config, envs)
                if config.init_from:
                    restore(RunFolder.open(Path(config.init_from)), model, envs)
    for run in runs:
        if run.config.init_from:
            RunFolder.open(Path(run.config.init_from))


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
        if isinstance(value, list):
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

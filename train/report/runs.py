"""Finding runs, and sorting them by task and by method."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from entity_envs import EntityError
from train.config import MACHINE_SETTINGS, TABLES, TrainConfig
from train.run.folder import RunFolder
from train.run.metrics import Row, read_metrics

_NOT_OF_THE_METHOD = {"env", "env_arg", "seed", "eval_episodes", *MACHINE_SETTINGS}


@dataclass(frozen=True)
class Run:
    """`score` is the trained team's evaluation, if there is one yet."""

    path: Path
    config: TrainConfig
    rows: list[Row]
    score: dict[str, Any] | None
    finished: bool


Methods = dict[str, list[Run]]
"""The runs of one task, by the name of their method. A method's runs differ only in their seed."""


def find_runs(folders: Iterable[Path]) -> list[Run]:
    """All runs in or under the folders."""
    runs: dict[Path, Run] = {}
    for folder in folders:
        if not (found := sorted(record.parent for record in folder.rglob(RunFolder(folder).record_file.name))):
            raise EntityError(f"There is no run in or under {folder}.")
        runs |= {path.resolve(): _read(RunFolder.open(path)) for path in found}
    return list(runs.values())


def by_task(runs: Iterable[Run]) -> dict[str, Methods]:
    """A task is an environment with its options."""
    tasks = defaultdict(list)
    for run in runs:
        tasks[_named(run.config.env, dict(sorted(run.config.env_arg.items())))].append(run)
    return {task: _by_method(tasks[task]) for task in sorted(tasks)}


def _read(folder: RunFolder) -> Run:
    rows = read_metrics(folder.metrics_file) if folder.metrics_file.exists() else []
    return Run(folder.path, folder.config(), rows, folder.evaluation(), folder.finished)


def _by_method(runs: list[Run]) -> Methods:
    """Runs of one name are told apart by the settings in which they differ."""
    namesakes = defaultdict(list)
    for run in runs:
        namesakes[run.config.label or f"{run.config.algo} {run.config.net}"].append((run, _settings_of(run.config)))
    methods = defaultdict(list)
    for name, members in namesakes.items():
        keys = dict.fromkeys(key for _, settings in members for key in settings)
        varied = [key for key in keys if any(settings.get(key) != members[0][1].get(key) for _, settings in members)]
        for run, settings in members:
            methods[_named(name, {key: settings[key] for key in varied if key in settings})].append(run)
    return {name: _one_for_each_seed(methods[name]) for name in sorted(methods)}


def _settings_of(config: TrainConfig) -> dict[str, Any]:
    settings = {key: value for key, value in config.to_dict().items() if key not in _NOT_OF_THE_METHOD}
    if config.init_from:  # Each seed may go on from an earlier run of its own.
        settings["init_from"] = config.init_from.replace(f"seed{config.seed}", "seed{seed}")
    for table in TABLES & settings.keys():
        settings |= {f"{table}.{key}": value for key, value in settings.pop(table).items()}
    return settings


def _one_for_each_seed(runs: list[Run]) -> list[Run]:
    """A repeated seed is no second sample. The run that got furthest stands for it."""
    kept: dict[int, Run] = {}
    for run in sorted(runs, key=lambda run: (run.config.seed, not run.finished, -len(run.rows))):
        if (first := kept.setdefault(run.config.seed, run)) is not run:
            print(f"entity-marl: {run.path} is left out, because it repeats {first.path}.", file=sys.stderr)
    return list(kept.values())


def _named(name: str, settings: Mapping[str, Any]) -> str:
    return f"{name} ({', '.join(f'{key}={value}' for key, value in settings.items())})" if settings else name

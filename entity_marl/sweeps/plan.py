"""A sweep's runs and their folders, all checked before any starts."""

import hashlib
import json
import warnings
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from entity_envs import EntityError
from entity_marl.limits import refuse_if_training_is_too_large
from entity_marl.models import make_player, make_worlds
from entity_marl.restoring import resolve_teams, start_from
from entity_marl.settings.code import load
from entity_marl.settings.config import MACHINE_SETTINGS, TABLES, TrainConfig
from entity_marl.settings.resolving import resolve
from entity_marl.settings.teams import NOT_A_RUN
from entity_marl.store.folder import RunFolder, safe_name
from entity_marl.store.players import open_trained
from entity_marl.sweeps.file import Settings, SweepFile, blaming

_NOT_IN_THE_DIGEST = {"env", "algo", "net", "seed", "label", *MACHINE_SETTINGS}


@dataclass(frozen=True)
class PlannedRun:
    """`config` is as the file gives it, and `cores` counts its processes' threads and workers."""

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
        if not folder.lock_file.exists():
            return False
        try:
            with folder.writing():
                return False
        except EntityError:
            return True


def plan(file: SweepFile, out: Path) -> list[PlannedRun]:
    """The file's runs, each with its folder under `out`. Names, types and ranges are checked."""
    runs: dict[Path, PlannedRun] = {}
    for name, settings in file.runs():
        with blaming(name):
            run = _planned(settings, out)
            if run.path in runs:
                raise EntityError("It is in the sweep twice. Is a value repeated?")
        runs[run.path] = run
    return list(runs.values())


def try_out(runs: list[PlannedRun], *, train_here: bool = False) -> None:
    """Make one world and a model for each kind of run: only they can say whether some settings fit.

    :param train_here: this machine's memory must hold what each run stores
    """
    one_of_each_kind = {run.path.parent: run for run in runs}
    for folder, run in one_of_each_kind.items():
        # Each run gives its own warnings, in its log.
        with blaming(f"The runs in {folder}"), warnings.catch_warnings(action="ignore"):
            for callback in run.config.callback:
                load(callback)
            for config in resolve_teams(run.config):
                _try_out_team(config, train_here)
    for run in runs:
        for other_run in (run.config.init_from, run.config.opponent):
            if other_run and other_run not in NOT_A_RUN:
                open_trained(other_run)


def _try_out_team(config: TrainConfig, train_here: bool) -> None:
    with closing(make_worlds(replace(config.with_few_worlds(), workers=0))) as worlds:
        if train_here:
            refuse_if_training_is_too_large(config, worlds)
        model = make_player(replace(config, device="cpu"), worlds)
        if config.init_from:
            start_from(config, model)


def _planned(settings: Settings, out: Path) -> PlannedRun:
    """A run's folder follows from what the file says of it, so it stays the same as the sweep grows."""
    config = TrainConfig.from_dict(settings)
    resolved = resolve(config)
    values = resolved.to_dict()
    given = {key: values[key] for key in settings.keys() - _NOT_IN_THE_DIGEST}
    for table in TABLES:
        given[table] = {key: values[table][key] for key in getattr(config, table)}
    names = [resolved.env, resolved.algo, resolved.net]
    digest = hashlib.sha256(json.dumps([names, given], sort_keys=True, default=str).encode()).hexdigest()[:8]
    path = out / safe_name("-".join([*names, digest])) / f"seed{config.seed}"
    config = replace(
        config, **_with_the_seed({"init_from": config.init_from, "team_arg": config.team_arg}, config.seed)
    )
    return PlannedRun(config, path, resolved.processes * max(resolved.threads, resolved.workers or 0))


def _with_the_seed(settings: Settings, seed: int) -> dict[str, Any]:
    """In every `init_from`, at any depth, {seed} stands for the run's seed."""
    filled = dict(settings)
    for key, value in settings.items():
        if isinstance(value, dict):
            filled[key] = _with_the_seed(value, seed)
        elif isinstance(value, str) and key.endswith("init_from"):
            filled[key] = value.replace("{seed}", str(seed))
    return filled

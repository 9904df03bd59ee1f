"""The files of a run. Reading them never runs code."""

import json
import platform
import re
import shutil
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from entity_envs import EntityError, EntitySpec
from entity_envs.errors import match_name
from entity_envs.files import PARTIAL, write_whole
from entity_envs.registry import find_adapter, is_factory_id
from entity_marl.settings.code import listed
from entity_marl.settings.config import TABLES, TrainConfig
from entity_marl.settings.gate import StoredConfig
from entity_marl.settings.spelling import plain
from entity_marl.settings.teams import RIVALS
from entity_marl.settings.toml import read_toml, to_toml
from entity_marl.settings.values import checked, with_underscores
from entity_marl.store import migrations
from entity_marl.store.migrations import FORMAT

_LONGEST_NAME = 150
_TEAM = "team-"
_RECORD = {"format": int, "finished": bool, "versions": dict, "spec": dict}
_PACKAGES = {
    *("entity-marl", "torch", "numpy", "gymnasium", "pettingzoo", "stable-baselines3", "sb3-contrib"),
    *("mpe2", "numba", "jax", "jaxmarl", "smac", "smacv2", "gfootball"),
}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_file = path / "config.toml"
        self.record_file = path / "run.json"
        self.metrics_file = path / "metrics.csv"
        self.evaluation_file = path / "evaluation.json"
        self.curve_file = path / "curve.png"
        self.gif_file = path / "team.gif"
        self.tensorboard_folder = path / "tensorboard"
        self.checkpoint_folder = path / "checkpoints"
        self.best_file = path / "best.pt"
        self.lock_file = path / "run.lock"
        self.opponents_folder = path / "opponents"
        self.before_extension_folder = path / "before-extension"

    @classmethod
    @contextmanager
    def create(
        cls,
        path: Path | None,
        config: TrainConfig,
        spec: EntitySpec,
        teams: Sequence[tuple[TrainConfig, EntitySpec]] = (),
    ) -> Iterator["RunFolder"]:
        """Start a run in `path`, or by default in a new folder under runs/, and hold it for writing.

        A run that fails before it has trained leaves nothing behind.

        :param teams: if several learn, each gets a run folder of its own inside this one
        """
        to_toml(config.to_dict())  # Refuses what can't be recorded.
        wanted = path or Path("runs", safe_name(f"{config.env}-{config.algo}-{config.net}-seed{config.seed}"))
        new_parents = [folder for folder in wanted.parents if not folder.exists()]
        new_folder = not (path and path.exists())
        run = cls(path or _numbered_folder(wanted))
        run.refuse_if_used()
        run.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as once_unlocked, run.writing():
            run.refuse_if_used()  # Another process may have come and gone.
            try:
                for team, its_spec in teams:
                    run._team_folder(team.teams[0], config.teams)._start(team, its_spec)
                run._start(config, spec, teams=config.teams if teams else [])
                yield run
            except BaseException:
                if not run._has_trained():
                    run._remove_files()
                    once_unlocked.callback(run._remove_lock_and, [run.path, *new_parents] if new_folder else [])
                raise

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        run = cls(path)
        if not run.record_file.is_file():
            raise EntityError(f"{path} is not a run folder: it has no {run.record_file.name}.")
        run.record()
        return run

    def teams(self) -> dict[str, "RunFolder"]:
        """The folder of each team, if several learn in this run."""
        names = self.record().get("teams", [])
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise EntityError(f"{self.record_file} is damaged: its teams have no names.")
        return {name: self._team_folder(name, names) for name in names}

    def learning_folders(self) -> list["RunFolder"]:
        """One for each team that learns, which is this one itself if there is only one."""
        return list(self.teams().values()) or [self]

    def of(self, team: str | None) -> "RunFolder":
        """Where that team's weights are, or by default the first's."""
        teams = self.teams()
        return RunFolder.open(teams[match_name("team", team or next(iter(teams)), teams)].path) if teams else self

    def whole(self) -> "RunFolder":
        """The run that a team's folder lies in. For any other, itself."""
        if not self.record().get("team"):
            return self
        whole = RunFolder(self.path / ".." if self.path.name in ("", "..") else self.path.parent)
        if not whole.record_file.is_file():
            raise EntityError(f"{self.path} is one team's folder, and has been moved away from its rivals'.")
        return whole

    def record(self) -> dict[str, Any]:
        record = _read_json(self.record_file)
        found: Any = record.get("format")
        if "spec" in record or self.config_file.exists():  # Or it is another program's file, with formats of its own.
            migrations.refuse_if_newer(self.path, found)
        if found not in range(1, FORMAT + 1) or not all(
            isinstance(record.get(key), kind) for key, kind in _RECORD.items()
        ):
            raise EntityError(f"{self.path} is not a run folder: entity-marl didn't write its {self.record_file.name}.")
        return migrations.upgraded_record(record)

    def evaluation(self) -> dict[str, Any] | None:
        """The trained team's score, once there is one. While a run is extended, its earlier one doesn't count."""
        if not self.evaluation_file.exists() or (not self.finished and self.whole().before_extension_folder.exists()):
            return None
        score = _read_json(self.evaluation_file)
        if not all(
            isinstance(figure, int | float) for figure in (score.get("mean_return"), score.get("win_rate") or 0)
        ):
            raise EntityError(f"{self.evaluation_file} is damaged: it holds no score.")
        return migrations.upgraded_evaluation(score)

    def config(self) -> StoredConfig:
        """The very settings that the run began with. A file that was cut is refused, since defaults would differ."""
        data = with_underscores(read_toml(self.config_file, nulls_in_lists=False))
        text = self.config_file.read_text(encoding="utf-8-sig")
        found = set(_names_in(tomllib.loads(text)))
        record = self.record()
        expected = migrations.recorded_settings(record, data.get("algo"))
        if missing := [name for name in expected if name not in found]:
            raise EntityError(f"{self.config_file} is damaged: it has lost {missing[0]}.")
        if not text.endswith("\n"):
            raise EntityError(f"{self.config_file} is damaged: its last line is cut. If it is whole, add a line break.")
        return stored_config(self.config_file, data, record)

    def spec(self) -> EntitySpec:
        try:
            return EntitySpec.from_dict(self.record()["spec"])
        except (KeyError, TypeError, AttributeError) as error:
            raise EntityError(f"{self.record_file} is damaged: its spec can't be read ({error!r}).") from error

    @property
    def finished(self) -> bool:
        """Whether the run has been trained and scored."""
        return self.record()["finished"]

    def reopen(self, steps: int) -> None:
        """Make it an unfinished run of this length and format. A kill at any point leaves a run that resumes."""
        self._write_record(self.record() | {"format": FORMAT, "finished": False})
        if (config := self.config()).steps != steps:
            write_whole(self.config_file, to_toml(replace(config, steps=steps).to_dict()).encode())

    def mark_finished(self) -> None:
        self._write_record(self.record() | {"finished": True})

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep every other process from writing the run. The system lets go of the lock if this one dies."""
        self.refuse_links()
        try:
            lock = FileLock(self.lock_file).acquire(blocking=False)
        except Timeout:
            raise EntityError(f"Another process is writing {self.path}.") from None
        with lock:
            yield

    def refuse_links(self) -> None:
        """Through a link, a write or a deletion would reach outside the run. A linked file is only ever replaced."""
        ours = [self.lock_file, *self._first_folders(), *self.path.glob(f"{self.before_extension_folder.name}*")]
        for path in ours:
            if path.is_symlink():
                raise EntityError(
                    f"{path} is a link, and a run writes only inside its folder. Put a copy in its place."
                )
            if path.name.startswith(_TEAM):
                RunFolder(path).refuse_links()

    def refuse_if_used(self) -> None:
        """A folder is free if it is empty, or holds only what a run left that ended before it had trained."""
        if not self.path.exists():
            return
        found = {path.name.removesuffix(PARTIAL) for path in self.path.iterdir()} if self.path.is_dir() else {""}
        leftovers = {path.name for path in (self.lock_file, *self._first_files(), *self._first_folders())}
        if not found or (self.lock_file.name in found and found <= leftovers and not self._has_trained()):
            return
        if self.record_file.exists():
            raise EntityError(
                f"{self.path} already exists, and a run is never overwritten. Choose another --out, or resume it."
            )
        raise EntityError(f"{self.path} already exists, and a run never overwrites anything. Choose another --out.")

    def _has_trained(self) -> bool:
        """Whether there are weights, even damaged ones, or a row of metrics."""
        lines = self.metrics_file.read_bytes().split() if self.metrics_file.exists() else []
        saved = any(path.suffix != PARTIAL for path in self.checkpoint_folder.glob("*"))
        saved = saved or self.best_file.exists()
        return len(lines) > 1 or saved or any(RunFolder(team)._has_trained() for team in self.path.glob(f"{_TEAM}*"))

    def _team_folder(self, team: str, teams: Sequence[str]) -> "RunFolder":
        distinct = len({safe_name(name).lower() for name in teams} - {""}) == len(teams)
        return RunFolder(self.path / f"{_TEAM}{safe_name(team) if distinct else teams.index(team)}")

    def _start(self, config: TrainConfig, spec: EntitySpec, teams: Sequence[str] = ()) -> None:
        text = to_toml(config.to_dict())
        record = {"format": FORMAT, "finished": False, "versions": versions_of(config), "spec": spec.to_dict()}
        if teams:
            record["teams"] = list(teams)
        elif config.opponent == RIVALS:
            record["team"] = config.teams[0]
        record["settings"] = list(_names_in(tomllib.loads(text)))
        self.path.mkdir(exist_ok=True)
        write_whole(self.config_file, text.encode())
        self._write_record(record)

    def _first_files(self) -> list[Path]:
        return [self.record_file, self.config_file, self.metrics_file, self.best_file]

    def _first_folders(self) -> list[Path]:
        return [self.tensorboard_folder, self.checkpoint_folder, self.opponents_folder, *self.path.glob(f"{_TEAM}*")]

    def _remove_files(self) -> None:
        for file in self._first_files():
            file.unlink(missing_ok=True)
        for folder in self._first_folders():
            shutil.rmtree(folder, ignore_errors=True)

    def _remove_lock_and(self, folders: list[Path]) -> None:
        with suppress(OSError):  # A folder that holds anything else stays.
            self.lock_file.unlink(missing_ok=True)
            for folder in folders:
                folder.rmdir()

    def _write_record(self, record: dict[str, Any]) -> None:
        write_whole(self.record_file, json.dumps(record, indent=2).encode())


def stored_config(file: Path, settings: Mapping[str, Any], record: Mapping[str, Any]) -> StoredConfig:
    """The settings that a run's file holds, checked and brought up to date."""
    tables = {table: plain(settings.get(table, {})) for table in {*TABLES, "mix", "team_arg"}}
    try:
        return checked(StoredConfig, migrations.upgraded_settings({**settings, **tables}, record))
    except EntityError as error:
        raise EntityError(f"{file}: {error}") from error


def safe_name(text: str) -> str:
    """A name for a file or folder. A long one keeps its end."""
    return re.sub(r"[^\w.+-]+", "-", text, flags=re.ASCII)[-_LONGEST_NAME:].strip("-.")


def _read_json(path: Path) -> dict[str, Any]:
    """Empty if the file holds something other than an object."""
    try:
        data = json.loads(path.read_bytes())
    except ValueError as error:
        raise EntityError(f"{path} is damaged: {error}") from error
    return data if isinstance(data, dict) else {}


def _names_in(table: Mapping[str, Any]) -> Iterator[str]:
    """The dotted name of every key, at any depth."""
    for key, value in table.items():
        yield key
        for entry in value if isinstance(value, list) else [value]:
            if isinstance(entry, dict):
                yield from (f"{key}.{name}" for name in _names_in(entry))


def _numbered_folder(first: Path) -> Path:
    path = first
    number = 1
    while True:
        with suppress(FileExistsError):  # Of two runs that start together, only one makes it.
            path.mkdir(parents=True)
            return path
        number += 1
        path = first.with_name(f"{first.name}-{number}")


def versions_of(config: TrainConfig) -> dict[str, Any]:
    versions: dict[str, Any] = {"python": platform.python_version()}
    for package in sorted(_PACKAGES):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    if not is_factory_id(config.env):
        versions["adapter"] = find_adapter(listed(config.env)[0])[0].VERSION
    return versions

"""The files of a run. Reading them never runs code."""

import json
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout

from entity_envs import EntityError, EntitySpec
from entity_envs.registry import find_adapter, is_factory_id
from train.config import TrainConfig
from train.run.files import PARTIAL, write_whole
from train.values import for_toml, read_toml

FORMAT = 1
_LONGEST_NAME = 150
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
        self.lock_file = path / "run.lock"

    @classmethod
    @contextmanager
    def create(cls, path: Path | None, config: TrainConfig, spec: EntitySpec) -> Iterator["RunFolder"]:
        """Start a run in `path`, or by default in a new folder under runs/, and hold it for writing."""
        run = cls(path or _new_default_folder(config))
        run.refuse_if_used()
        run.path.mkdir(parents=True, exist_ok=True)
        with run.writing():
            run.refuse_if_used()  # Another process may have come and gone.
            write_whole(run.config_file, tomli_w.dumps(for_toml(config.to_dict())).encode())
            run._write_record(
                {"format": FORMAT, "finished": False, "versions": versions_of(config), "spec": spec.to_dict()}
            )
            yield run

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        run = cls(path)
        if not run.record_file.is_file():
            raise EntityError(f"{path} is not a run folder: it has no {run.record_file.name}.")
        if (found := run.record().get("format")) != FORMAT:
            raise EntityError(f"{path} has run format {found}, but this release reads {FORMAT}. Upgrade entity-marl.")
        return run

    def record(self) -> dict[str, Any]:
        return _read_json(self.record_file)

    def evaluation(self) -> dict[str, Any] | None:
        """The trained team's score, once there is one."""
        return _read_json(self.evaluation_file) if self.evaluation_file.exists() else None

    def config(self) -> TrainConfig:
        return TrainConfig.from_dict(read_toml(self.config_file))

    def spec(self) -> EntitySpec:
        return EntitySpec.from_dict(self.record()["spec"])

    @property
    def finished(self) -> bool:
        """Whether the run has been trained, scored and drawn."""
        return self.record()["finished"]

    def mark_finished(self) -> None:
        self._write_record(self.record() | {"finished": True})

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep every other process from writing the run. The system lets go of the lock if this one dies."""
        try:
            lock = FileLock(self.lock_file).acquire(blocking=False)
        except Timeout:
            raise EntityError(f"Another process is writing {self.path}.") from None
        with lock:
            yield

    def refuse_if_used(self) -> None:
        """A folder is free if it is empty, or holds only what a run left that was killed as it began."""
        if not self.path.exists():
            return
        found = {path.name.removesuffix(PARTIAL) for path in self.path.iterdir()} if self.path.is_dir() else {""}
        leftovers = {self.lock_file.name, self.config_file.name, self.record_file.name}
        if self.record_file.exists():
            raise EntityError(
                f"{self.path} already exists, and a run is never overwritten. Choose another --out, or resume it."
            )
        if found and not (self.lock_file.name in found and found <= leftovers):
            raise EntityError(f"{self.path} already exists, and a run never overwrites anything. Choose another --out.")

    def _write_record(self, record: dict[str, Any]) -> None:
        write_whole(self.record_file, json.dumps(record, indent=2).encode())


def safe_name(text: str) -> str:
    """A name for a file or folder. A long one keeps its end."""
    return re.sub(r"[^\w.+-]+", "-", text, flags=re.ASCII)[-_LONGEST_NAME:].strip("-.")


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise EntityError(f"{path} is damaged: {error}") from error


def _new_default_folder(config: TrainConfig) -> Path:
    name = safe_name(f"{config.env}-{config.algo}-{config.net}-seed{config.seed}")
    candidates = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
    while True:
        with suppress(FileExistsError):  # Of two runs that start together, only one makes it.
            (path := next(candidates)).mkdir(parents=True)
            return path


def versions_of(config: TrainConfig) -> dict[str, Any]:
    versions: dict[str, Any] = {"python": platform.python_version()}
    for package in sorted(_PACKAGES):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    if not is_factory_id(config.env):
        versions["adapter"] = find_adapter(config.env)[0].VERSION
    return versions

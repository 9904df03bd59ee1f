"""The files of a run. Reading them never runs code."""

import json
import platform
import re
from contextlib import suppress
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any

import tomli_w
import torch as th
from safetensors import SafetensorError
from safetensors import torch as safetensors

from entity_envs import EntityError, EntityNormalize, EntitySpec
from entity_envs.registry import find_adapter, is_factory_id
from train.config import TrainConfig
from train.values import for_toml, read_toml

FORMAT = 1
_PACKAGES = {
    *("entity-marl", "torch", "numpy", "gymnasium", "pettingzoo", "stable-baselines3", "sb3-contrib"),
    *("mpe2", "numba", "jax", "jaxmarl", "smac", "smacv2", "gfootball"),
}
_CHECKPOINTS_KEPT = 2


def write_whole(path: Path, content: bytes) -> None:
    """A reader finds the old file or the new one, never a part."""
    partial = path.with_name(path.name + ".partial")
    partial.write_bytes(content)
    partial.replace(path)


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

    @classmethod
    def create(cls, path: Path | None, config: TrainConfig, spec: EntitySpec) -> "RunFolder":
        """Start a run in `path`, or by default in a new folder under runs/."""
        run = cls(path or _new_default_folder(config))
        refuse_if_used(run.path)
        # Of two processes that find the folder empty, only one can make this.
        run.checkpoint_folder.mkdir(parents=True)
        record = {"format": FORMAT, "versions": _versions(config), "spec": spec.to_dict()}
        write_whole(run.config_file, tomli_w.dumps(for_toml(config.to_dict())).encode())
        write_whole(run.record_file, json.dumps(record, indent=2).encode())
        return run

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        run = cls(path)
        if not run.record_file.is_file():
            raise EntityError(f"{path} is not a run folder: it has no {run.record_file.name}.")
        if (found := run.record().get("format")) != FORMAT:
            raise EntityError(f"{path} has run format {found}, but this release reads {FORMAT}. Upgrade entity-marl.")
        return run

    def record(self) -> dict[str, Any]:
        try:
            return json.loads(self.record_file.read_bytes())
        except ValueError as error:
            raise EntityError(f"{self.record_file} is damaged: {error}") from error

    def config(self) -> TrainConfig:
        return TrainConfig.from_dict(read_toml(self.config_file))

    def spec(self) -> EntitySpec:
        return EntitySpec.from_dict(self.record()["spec"])

    def save_checkpoint(self, steps: int, policy: th.nn.Module, normalizer: EntityNormalize) -> None:
        # Cloned, because safetensors refuses weights that two layers share.
        tensors = {f"policy/{key}": value.cpu().clone() for key, value in policy.state_dict().items()}
        tensors |= {f"normalizer/{key}": th.from_numpy(value) for key, value in normalizer.statistics().items()}
        write_whole(self.checkpoint_folder / f"{steps:012d}.safetensors", safetensors.save(tensors))
        for old in self._checkpoints()[:-_CHECKPOINTS_KEPT]:
            old.unlink()

    def load_checkpoint(self, part: str) -> dict[str, th.Tensor]:
        """The tensors of the "policy" or the "normalizer" in the latest checkpoint."""
        if not (checkpoints := self._checkpoints()):
            raise EntityError(f"{self.path} has no checkpoint yet.")
        try:
            tensors = safetensors.load_file(checkpoints[-1])
        except SafetensorError as error:
            raise EntityError(f"{checkpoints[-1]} is damaged: {error}") from error
        return {key.removeprefix(f"{part}/"): value for key, value in tensors.items() if key.startswith(f"{part}/")}

    def _checkpoints(self) -> list[Path]:
        return sorted(self.checkpoint_folder.glob("*.safetensors"))


def refuse_if_used(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise EntityError(f"{path} already exists, and a run never overwrites anything. Choose another --out.")


def _new_default_folder(config: TrainConfig) -> Path:
    name = re.sub(r"[^\w.+-]", "-", f"{config.env}-{config.algo}-{config.net}-seed{config.seed}")
    candidates = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in candidates if not path.exists())


def _versions(config: TrainConfig) -> dict[str, Any]:
    versions: dict[str, Any] = {"python": platform.python_version()}
    for package in sorted(_PACKAGES):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    if not is_factory_id(config.env):
        versions["adapter"] = find_adapter(config.env)[0].VERSION
    return versions

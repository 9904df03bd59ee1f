"""A run's checkpoints: trees of tensors, arrays and plain values, read without running code."""

import logging
import pickle
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch as th

from entity_envs import EntityError
from entity_envs.files import PARTIAL, writing_whole
from entity_marl.store.migrations import FORMAT, refuse_if_newer, upgraded_checkpoint
from policies.transfer import statistics_of

Checkpoint = dict[str, Any]
"""Its "play" is the way in which its weights tested better, or None if that wasn't tested."""

_ARRAY = "__array__"
_NAME = "[0-9]" * 12 + ".pt"
_PARTS = {"policy", "normalizer", "metrics", "training"}
_UNUSED = ".unused"

_log = logging.getLogger(__name__)


class Checkpoints:
    """One file for each, named by its steps. The latest two are kept."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def paths(self) -> list[Path]:
        """Oldest first. Files of other names are someone else's."""
        return sorted(path for path in self.folder.glob(_NAME) if path.is_file())

    def path_at(self, steps: int) -> Path:
        return self.folder / f"{steps:012d}.pt"

    def save(self, steps: int, checkpoint: Checkpoint) -> None:
        self.folder.mkdir(exist_ok=True)
        write_checkpoint(self.path_at(steps), checkpoint)
        self.keep_latest(2)

    def keep_latest(self, count: int) -> None:
        for path in [*self.paths()[:-count], *self.folder.glob(_NAME + PARTIAL)]:
            path.unlink()

    def set_aside_after(self, steps: int) -> None:
        """Under other names they stay, but don't count among the two that are kept."""
        for path in self.paths():
            if int(path.stem) <= steps:
                continue
            if read_checkpoint(path) is None:
                _log.warning(f"{path} is damaged. Its steps are trained again.")
                path.replace(path.with_suffix(".damaged"))
            else:
                path.replace(path.with_suffix(_UNUSED))

    def drop_unused(self) -> None:
        for path in self.folder.glob(_NAME.removesuffix(".pt") + _UNUSED):
            path.unlink()

    def latest(self) -> Checkpoint | None:
        """None if there are none at all. An earlier one never stands in for it."""
        if not (paths := self.paths()):
            return None
        if (checkpoint := read_checkpoint(paths[-1])) is None:
            advice = " Resume the run, which goes on from the checkpoint before it." if len(paths) > 1 else ""
            raise EntityError(f"{paths[-1]} is damaged.{advice}")
        return checkpoint


def latest_checkpoints(teams: Sequence[Checkpoints]) -> list[Checkpoint | None]:
    """The latest whole ones that were written together, or None for each if there never were any. It changes no file.

    The last team's is written last, and says which of the others' go with it.
    """
    *others, last = teams
    lacking = []
    for path in reversed(last.paths()):
        if (latest := read_checkpoint(path)) is None:
            lacking.append(path)
            continue
        paths = [team.path_at(latest["steps_of_teams"][index]) for index, team in enumerate(others)]
        found = [read_checkpoint(each) if each.is_file() else None for each in paths]
        if all(found):
            return [*found, latest]
        lacking.append(paths[found.index(None)])
    if lacking:
        state = "damaged" if lacking[0].exists() else "missing"
        raise EntityError(f"{lacking[0]} is {state}, and there is no whole checkpoint before it.")
    if any(len(team.paths()) > 1 for team in others):  # A kill during the very first save leaves only one.
        raise EntityError(f"{last.folder} has lost its checkpoints, and the teams can only go on together.")
    return [None] * len(teams)


def weights_of(model: Any, steps: int) -> Checkpoint:
    """A checkpoint with a copy of only what playing needs."""
    weights = {name: tensor.detach().clone() for name, tensor in model.policy.state_dict().items()}
    for name, tensor in weights.items():
        if not tensor.isfinite().all():
            raise FloatingPointError(f"Training has diverged: {name} is not finite after {steps:,} steps.")
    return {
        "policy": weights,
        "normalizer": statistics_of(model),
        "padded": model.policy.cast.get("padded", False),
        "metrics": {"steps": steps},
        "training": None,
    }


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    with writing_whole(path) as file:
        try:
            th.save(_without_arrays(checkpoint | {"format": FORMAT}), file)
        except RuntimeError as error:  # Closing its archive, torch raises this over a failed write's own error.
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def read_checkpoint(path: Path) -> Checkpoint | None:
    """None if the file is damaged, or no checkpoint."""
    with path.open("rb") as file:  # A file that can't be opened is not damaged, and must not be skipped.
        try:
            # Torch writes a checksum for each tensor, but never reads it.
            if zipfile.ZipFile(file).testzip() is not None:
                return None
            tree = th.load(path, map_location="cpu", weights_only=True, mmap=True)
        except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, ValueError, EOFError, OSError):
            return None
    if not isinstance(tree, dict):
        return None
    refuse_if_newer(path, tree.get("format"))
    if not tree.keys() >= _PARTS:
        return None
    return upgraded_checkpoint(_with_arrays(tree))


def _without_arrays(tree: Any) -> Any:
    """`weights_only` reads no NumPy object."""
    if isinstance(tree, dict):
        return {key: _without_arrays(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(map(_without_arrays, tree))
    if isinstance(tree, np.ndarray):
        return {_ARRAY: th.from_numpy(np.require(tree, requirements=["C", "W"]))}
    return tree.item() if isinstance(tree, np.generic) else tree


def _with_arrays(tree: Any) -> Any:
    if isinstance(tree, dict):
        return tree[_ARRAY].numpy() if _ARRAY in tree else {key: _with_arrays(value) for key, value in tree.items()}
    return type(tree)(map(_with_arrays, tree)) if isinstance(tree, list | tuple) else tree

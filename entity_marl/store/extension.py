"""What a finished run held, kept until its extension has finished too."""

import shutil
from pathlib import Path

from entity_envs import EntityError
from entity_envs.files import PARTIAL, writing_whole
from entity_marl.settings.spelling import plain
from entity_marl.settings.toml import read_toml
from entity_marl.settings.values import Steps, validated
from entity_marl.store.checkpoints import Checkpoints, latest_checkpoints
from entity_marl.store.folder import RunFolder


def keep_finished(run: RunFolder) -> None:
    """The copy gets its name only once it is whole. It has no run.json, so nothing takes it for a run."""
    drop_finished(run)
    partial = _partial(run)
    try:
        for folder in (run, *run.teams().values()):
            copy = _twin_of(folder, run, partial)
            for file in _files_of(folder):
                _copy(file, copy.path / file.relative_to(folder.path))
        partial.rename(run.before_extension_folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def finished_steps(run: RunFolder) -> int | None:
    """The length at which the run once finished, if it is being extended."""
    file = RunFolder(run.before_extension_folder).config_file
    if run.finished or not file.is_file():
        return None
    return validated(f"steps in {file}", plain(read_toml(file).get("steps")), Steps)


def take_back(run: RunFolder) -> None:
    """Put the finished run back. A kill at any point leaves the copy, and a run that resumes."""
    learners = list(run.teams().values()) or [run]
    copies = [_twin_of(folder, run, run.before_extension_folder) for folder in learners]
    if not all(latest_checkpoints([Checkpoints(copy.checkpoint_folder) for copy in copies])):
        raise EntityError(f"{run.before_extension_folder} has lost its checkpoint, so the extension stays.")
    for folder in (*run.teams().values(), run):
        copy = _twin_of(folder, run, run.before_extension_folder)
        restored = []
        for file in _files_of(copy):
            restored.append(folder.path / file.relative_to(copy.path))
            _copy(file, restored[-1])
        for file in _files_of(folder):
            if file not in restored and file != folder.config_file:
                file.unlink()
        folder.mark_finished()
    drop_finished(run)


def drop_finished(run: RunFolder) -> None:
    shutil.rmtree(_partial(run), ignore_errors=True)
    if run.before_extension_folder.exists():
        run.before_extension_folder.rename(_partial(run))  # So that a part of it is never taken for the whole.
        shutil.rmtree(_partial(run))


def _partial(run: RunFolder) -> Path:
    return run.before_extension_folder.with_suffix(PARTIAL)


def _twin_of(folder: RunFolder, run: RunFolder, root: Path) -> RunFolder:
    """Where the run's own folder, or a team's, lies in a copy at `root`."""
    return RunFolder(root / folder.path.relative_to(run.path))


def _files_of(folder: RunFolder) -> list[Path]:
    """All that training on would replace."""
    files = [
        *Checkpoints(folder.checkpoint_folder).paths(),
        *folder.tensorboard_folder.glob("events.*"),
        folder.best_file,
        folder.metrics_file,
        folder.evaluation_file,
        folder.curve_file,
        folder.gif_file,
        folder.config_file,
    ]
    return [file for file in files if file.is_file()]


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as original, writing_whole(target) as copy:
        shutil.copyfileobj(original, copy)

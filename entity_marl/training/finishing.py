"""The end of a run: its curve, its score and its GIF."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from entity_envs import EntityError
from entity_envs.files import write_whole
from entity_marl.curve import draw_curve
from entity_marl.opponents import opponents_of
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.gate import names_in
from entity_marl.store import extension
from entity_marl.store.checkpoints import Checkpoints
from entity_marl.store.folder import RunFolder
from entity_marl.store.metrics import read_metrics
from entity_marl.trained import Trained
from entity_marl.training.words import title_of
from entity_marl.verdict import verdict

_log = logging.getLogger(__name__)


def finish(run: RunFolder, teams: list[TrainConfig]) -> None:
    folders, episodes = run.learning_folders(), teams[0].eval_episodes

    def trained_in(folder: RunFolder, config: TrainConfig) -> Trained:
        opponent_of = opponents_of(config, names_in(teams), folder)
        return replace(Trained.read(folder, config), finished=True, opponent_of=opponent_of)

    for folder, config in zip(folders, teams, strict=True):
        with _drawing("learning curve", folder.curve_file):
            draw_curve(read_metrics(folder.metrics_file), title_of([config]), folder.curve_file)
    if episodes:
        _record_play(folders, list(map(trained_in, folders, teams)), episodes)
        for folder, config in zip(folders, teams, strict=True):
            score = trained_in(folder, config).score_beside_random(episodes)
            write_whole(folder.evaluation_file, score.to_json(indent=2).encode())
            _log.info(score)
            if advice := verdict(score, config, folder.spec(), read_metrics(folder.metrics_file)):
                _log.info(advice)
    for folder in (*run.teams().values(), run):
        folder.mark_finished()
    extension.drop_finished(run)
    for folder in folders:
        checkpoints = Checkpoints(folder.checkpoint_folder)
        checkpoints.keep_latest(1)
        checkpoints.drop_unused()
    # Last of all, since a game's renderer may crash the process or hang.
    for folder, config in zip(folders, teams, strict=True):
        if config.gif:
            with _drawing("GIF of the team", folder.gif_file):
                trained_in(folder, config).record(folder.gif_file)


def _record_play(folders: Sequence[RunFolder], teams: Sequence[Trained], episodes: int) -> None:
    """On more episodes than a curve has. All teams are tested first, so that each meets its rivals as in training."""
    tested = [team.played(None).with_play_chosen(episodes) for team in teams]
    for folder, before, after in zip(folders, teams, tested, strict=True):
        if after.checkpoint["play"] != before.checkpoint["play"]:
            Checkpoints(folder.checkpoint_folder).save(after.checkpoint["metrics"]["steps"], after.checkpoint)


@contextmanager
def _drawing(picture: str, file: Path) -> Iterator[None]:
    """A picture never fails a run."""
    try:
        yield
    except Exception as error:
        reason = error if isinstance(error, EntityError) else repr(error)
        _log.info(f"No {picture}: {reason}")
    else:
        _log.info(f"{picture[0].upper()}{picture[1:]}: {file}")

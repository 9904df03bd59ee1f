"""Who plays against a team: another run, the run's own copy of one, or the teams that learned beside it."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from urllib.parse import quote

from entity_envs import EntityError, EntitySpec
from entity_envs.lineup import OTHERS
from entity_envs.vector.opponents import RANDOM
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.gate import admit, without_game
from entity_marl.settings.teams import RIVALS, SCRIPT
from entity_marl.store.checkpoints import Checkpoint, read_checkpoint, write_checkpoint
from entity_marl.store.folder import RunFolder, stored_config
from entity_marl.store.players import open_trained
from entity_marl.trained import OpponentOf, Trained


def opponents_of(config: TrainConfig, code: Sequence[str], run: RunFolder | None = None) -> OpponentOf:
    """
    :param code: all that the caller has named
    :param run: the team's own folder, if the opponent is the one that it trained with
    """

    def read(team: str) -> Trained | None:
        if (
            config.opponent in (None, RANDOM, SCRIPT)
            or (config.opponent == RIVALS and not run)
            or is_left_out(config, team)
        ):
            return None
        if run and config.opponent != RIVALS:
            return _read_copy(run, team)
        folder = run.whole() if run else open_trained(config.opponent or "")
        if team == OTHERS and (rest := [name for name in folder.teams() if name != config.teams[0]]):
            if len(rest) > 1:
                flag = shlex.join(["--teams", *folder.teams()])
                raise EntityError(f"Name every team that {folder.path} is to play: {flag}")
            [team] = rest
        return Trained.read(folder.of(team), folder.of(team).config())

    @cache
    def ready(team: str) -> Trained | None:
        if (found := read(team)) is None:
            return None
        return replace(found, config=replace(admit(without_game(found.config), code), device=config.device))

    return ready


def is_left_out(config: TrainConfig, team: str) -> bool:
    """Whether several teams are named, but not this one. New runs refuse that, and in older ones it acts at random."""
    return len(config.teams) > 1 and team not in config.teams


def keep_copies(run: RunFolder, opponent_of: OpponentOf, teams: Iterable[str]) -> None:
    """So the run resumes and is scored against the very same weights, whatever becomes of their own folder."""
    for team in teams:
        if opponent := opponent_of(team):
            settings = {
                key: str(value) if isinstance(value, str) else value for key, value in vars(opponent.config).items()
            }
            copy: Checkpoint = {"metrics": {"steps": opponent.checkpoint["metrics"]["steps"]}, "training": None}
            copy |= {"config": settings, "spec": opponent.spec.to_dict()}
            copy["first_format"] = opponent.first_format
            run.opponents_folder.mkdir(exist_ok=True)
            write_checkpoint(_copy_of(run, team), opponent.checkpoint | copy)


def _read_copy(run: RunFolder, team: str) -> Trained:
    if not _copy_of(run, team).exists() or (copy := read_checkpoint(_copy_of(run, team))) is None:
        raise EntityError(f"{_copy_of(run, team)}, the run's copy of its opponent, is missing or damaged.")
    record = {"first_format": copy["first_format"], "spec": copy["spec"]}
    config = stored_config(_copy_of(run, team), copy["config"], record)
    return Trained(config, copy, EntitySpec.from_dict(copy["spec"]), first_format=copy["first_format"])


def _copy_of(run: RunFolder, team: str) -> Path:
    return run.opponents_folder / f"{quote(team, safe='')}.pt"

"""The stretch of a run in which its teams learn. Every rank of a data-parallel run goes through it."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

import cloudpickle
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from entity_envs.vector.vec_env import entity_vec_env
from entity_marl.isolation import using_threads
from entity_marl.models import make_envs_of_teams, make_model
from entity_marl.opponents import opponents_of
from entity_marl.recording import imitated
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.gate import names_in
from entity_marl.store.checkpoints import Checkpoint, Checkpoints, latest_checkpoints, weights_of
from entity_marl.store.folder import RunFolder
from entity_marl.trained import Trained, seat_opponents
from entity_marl.training.attendant import Attendant, Stopped
from entity_marl.training.driver import Driver
from entity_marl.training.recorder import Counter, Recorder
from entity_marl.training.self_play import OpponentPool
from entity_marl.training.team import TeamRun, seed_apart
from entity_marl.training.words import offer_taking_back, resume_command
from policies.ranks import Ranks

_log = logging.getLogger(__name__)


def envs_of_rank(teams: Sequence[TrainConfig], ranks: Ranks, until: ExitStack) -> list[VecEnv]:
    """For each team, this rank's share of the worlds. All ranks have as many, so that their rounds end together."""
    config = teams[0]
    n_variants = len(config.variants()) * (len(config.teams) if config.self_play else 1)
    share = config.worlds or 1
    if ranks.size > 1:
        share = max(math.ceil(share / ranks.size), n_variants)
        _log.info(f"{ranks.size} processes step {share} worlds each.")
    workers = min(config.workers or 0, share // n_variants) if ranks.size > 1 else config.workers
    own = [replace(team, worlds=share, workers=workers) for team in teams]
    return [until.enter_context(closing(each)) for each in make_envs_of_teams(own)]


def call_followers(ranks: Ranks, run: RunFolder, teams: Sequence[TrainConfig]) -> None:
    """Tell the other ranks what to train. With no teams, they leave."""
    if ranks.size > 1:
        ranks.of_the_leader(cloudpickle.dumps((run.path.resolve(), teams)))


def follow(ranks: Ranks, attendant: Attendant | None = None) -> RunFolder:
    """All that a rank does but the leader. It reads the run's folder, and writes nothing."""
    path, teams = cloudpickle.loads(ranks.of_the_leader(None))
    run = RunFolder.open(path)
    if not teams:
        return run
    with using_threads(teams[0].threads), ExitStack() as training:
        models = list(map(make_model, teams, envs_of_rank(teams, ranks, training)))
        checkpoints = latest_checkpoints([Checkpoints(folder.checkpoint_folder) for folder in run.learning_folders()])
        learn(run, teams, models, checkpoints, attendant or Attendant(), [[] for _ in teams], ranks)
    return run


def learn(
    run: RunFolder,
    teams: list[TrainConfig],
    models: list[Any],
    checkpoints: Sequence[Checkpoint | None],
    attendant: Attendant,
    hooks: list[list[BaseCallback]],
    ranks: Ranks,
) -> None:
    total = teams[0].steps or 0
    if all(checkpoint and checkpoint["metrics"]["steps"] >= total for checkpoint in checkpoints):
        return
    with _naming_what_is_kept(run), ExitStack() as recording:
        for model in models if ranks.size > 1 else ():
            model.train_among(ranks)
            seed_apart(model, teams[0].seed, ranks)
        for team, model, checkpoint in zip(teams, models, checkpoints, strict=True):
            if team.imitate and still_imitates(checkpoint):
                model.imitate(imitated(team.imitate, entity_vec_env(model.get_env()).parts[0].info, names_in(teams)))
        team_runs = _team_runs(run, teams, models, attendant, hooks, ranks)
        for team_run, checkpoint in zip(team_runs, checkpoints, strict=True):
            if checkpoint:
                team_run.restore(checkpoint)
                checkpoint.clear()  # It maps its file, whose room on the disk is otherwise never given back.
        recording.enter_context(attendant.attending(team_runs[0].recorder.steps, total))
        for team_run in team_runs:
            recording.enter_context(team_run.recorder.recording())
        Driver(team_runs, attendant).train()
        if (steps := min(team.recorder.steps for team in team_runs)) < total:
            for folder in (run, *run.teams().values()):
                folder.reopen(steps)
        recording.close()
        if steps < total:
            _log.info(f"A callback ended the run after {steps:,} of {total:,} steps.")
        if attendant.signal_number:
            raise Stopped(attendant.signal_number, "Stopped after training, before scoring.")


def still_imitates(checkpoint: Checkpoint | None) -> bool:
    """Once the imitation has faded, a run goes on without its source, also if it is extended."""
    if checkpoint is None:
        return True
    learners = (checkpoint["training"] or {"learner": {"learners": []}})["learner"]["learners"]
    return any(learner["episodes"].get("imitation") for learner in learners)


def _team_runs(
    run: RunFolder,
    teams: list[TrainConfig],
    models: list[Any],
    attendant: Attendant,
    hooks: list[list[BaseCallback]],
    ranks: Ranks,
) -> list[TeamRun]:
    folders, names = run.learning_folders(), teams[0].teams
    specs = [folder.spec() for folder in folders]

    def as_it_is(index: int) -> Trained:
        return Trained(teams[index], weights_of(models[index], recorders[index].steps), specs[index])

    def rival(team: str) -> Trained | None:
        return as_it_is(names.index(team)) if team in names else None

    opponent_of = rival if len(teams) > 1 else opponents_of(teams[0], names_in(teams), run)
    attendants = [attendant, *(Attendant() for _ in teams[1:])]
    recorders: list[Counter] = []
    for folder, config, model, own in zip(folders, teams, models, attendants, strict=True):
        recorders.append(Recorder(folder, config, model, own, opponent_of) if ranks.leads else Counter(config, model))
    pool = None
    if teams[0].self_play:
        pool = OpponentPool(entity_vec_env(models[0].get_env()), lambda: as_it_is(0))
    elif len(teams) == 1:
        seat_opponents(models[0].get_env(), opponent_of)
    elif teams[0].curriculum:
        for model in models:
            model.collector.leader = models[0].collector
    return [TeamRun(*each, pool) for each in zip(folders, teams, recorders, hooks, strict=True)]


@contextmanager
def _naming_what_is_kept(run: RunFolder) -> Iterator[None]:
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if kept := Checkpoints(run.learning_folders()[-1].checkpoint_folder).paths():
            command = resume_command(run)
            error.add_note(f"The checkpoint at {int(kept[-1].stem):,} steps is kept. To go on from it: {command}")
        offer_taking_back(run, error)
        raise

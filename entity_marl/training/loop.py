"""Training a run from its start, or from its last checkpoint, to its finish."""

import logging
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from entity_envs import EntityError, check, spec_of
from entity_envs.registry import is_factory_id, make_game
from entity_envs.vector.vec_env import entity_vec_env
from entity_marl.curve import draw_curve
from entity_marl.isolation import using_threads
from entity_marl.models import make_envs, make_model
from entity_marl.opponents import is_left_out, keep_copies, opponents_of
from entity_marl.restoring import code_in, resolve_teams, start_from, unnamed_code
from entity_marl.settings.code import Given
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.teams import RIVALS, joined
from entity_marl.settings.toml import to_toml
from entity_marl.settings.values import Count, validated
from entity_marl.store.checkpoints import Checkpoint, Checkpoints, weights_of
from entity_marl.store.files import write_whole
from entity_marl.store.folder import RunFolder, versions_of
from entity_marl.store.metrics import read_metrics
from entity_marl.trained import Trained
from entity_marl.training.attendant import Attendant, Stopped
from entity_marl.training.callbacks import make_callback
from entity_marl.training.recorder import Recorder
from entity_marl.training.sparring import SelfPlay, Sparring
from entity_marl.training.trainee import Trainee
from entity_marl.training.turns import Turns, latest_checkpoints
from entity_marl.video import NoPictures
from policies import TeamAlgorithm

_STEPS_CHECKED = 50

_log = logging.getLogger(__name__)


def train(config: TrainConfig, out: Path | None, attendant: Attendant, callbacks: Sequence[Any] = ()) -> RunFolder:
    """Train, score and draw. The folder is made only once the environment and the model are.

    :param callbacks: besides those that the config names
    """
    teams = resolve_teams(config)
    config = joined(teams)
    to_toml(config.to_dict())  # Refuses what can't be recorded.
    if out:
        RunFolder(out).refuse_if_used()
    if config.check and is_factory_id(config.env):
        _check_game(config)
    hooks, frozen = _hooks_for(teams, [*config.callback, *callbacks]), opponents_of(config, code_in(teams))
    with using_threads(config.threads), ExitStack() as training:
        envs = [training.enter_context(closing(make_envs(team))) for team in teams]
        models, specs = list(map(_new_model, teams, envs)), list(map(spec_of, envs))
        with RunFolder.create(out, config, specs[0], list(zip(teams, specs, strict=True)) * (len(teams) > 1)) as run:
            others = entity_vec_env(envs[0]).parts[0].info.others
            keep_copies(run, frozen, others)
            _log.info(f"Training {_title(teams)} ({models[0].device}) in {run.path}")
            if unnamed := [team for team in others if is_left_out(config, team)]:
                _log.warning(f"--teams leaves some agents out. They act at random: {others[unnamed[0]].agents}.")
            _learn(run, teams, models, [None] * len(teams), attendant, hooks)
            training.close()  # Scoring makes worlds of its own.
            _finish(run, teams)
    return run


def resume(
    run: RunFolder, teams: list[TrainConfig], attendant: Attendant, callbacks: Sequence[Any] | None, steps: Any = None
) -> None:
    """Go on from the last whole checkpoint, or from the start if there is none.

    :param teams: the run's own settings for each, resolved once the caller has agreed to any code that they name
    :param callbacks: in place of the run's, which are never imported from its folder
    :param steps: the run's new length
    """
    with run.writing(), using_threads(teams[0].threads), ExitStack() as training:
        planned = run.config().steps or 0
        teams = [replace(team, steps=planned if steps is None else validated("steps", steps, Count)) for team in teams]
        config, folders = teams[0], _folders_in(run)
        assert config.steps
        if config.steps < planned:
            raise EntityError(f"--steps counts all of a run's steps, and this one is already set to {planned:,}.")
        if run.finished and config.steps == planned:
            _log.info(f"{run.path} has already finished. To extend it, give --steps above {planned:,}.")
            return
        if callbacks is None and config.callback:
            error = unnamed_code("callback", "callback", " ".join(config.callback))
            error.add_note("To go on without it: --callback none")
            raise error
        hooks, checkpoints = _hooks_for(teams, callbacks or ()), latest_checkpoints(folders)
        recorded = run.record()["versions"]
        if changed := [name for name, version in versions_of(config).items() if recorded.get(name, version) != version]:
            _log.warning(f"this run began with other versions of: {', '.join(changed)}.")
        models = []
        for folder, team, checkpoint in zip(folders, teams, checkpoints, strict=True):
            envs, spec = training.enter_context(closing(make_envs(team))), folder.spec()
            models.append(make_model(team, envs) if checkpoint else _new_model(team, envs))
            if checkpoint:
                Trained(team, checkpoint, spec).put_into(models[-1]).require_whole_actor()
        for folder in (run, *run.teams().values()):
            folder.reopen(config.steps)
        _log.info(f"{'Resuming' if checkpoint else 'Training'} {_title(teams)} ({models[0].device}) in {run.path}")
        if config.anneal and config.steps > planned:
            _log.info(f"The learning rate goes on as in a run of {config.steps:,} steps, so it rises at first.")
        _learn(run, teams, models, checkpoints, attendant, hooks)
        training.close()
        _finish(run, teams)


def _folders_in(run: RunFolder) -> list[RunFolder]:
    return list(run.teams().values()) or [run]


def _title(teams: Sequence[TrainConfig]) -> str:
    config = teams[0]
    sides = [f"{team.net} with {team.algo}" + (f" as {team.teams[0]}" if team.teams else "") for team in teams]
    how = (
        " by self-play" if config.self_play else f" against {config.opponent}" * (config.opponent not in (None, RIVALS))
    )
    return f"{' and '.join(sides)}{how} on {config.env}"


def _hooks_for(teams: Sequence[TrainConfig], callbacks: Sequence[Any]) -> list[list[BaseCallback]]:
    """Each team gets its own. One that is made already can follow only one model, which is the first team's."""
    first, *others = ([make_callback(each) for each in callbacks] for _ in teams)
    return [first, *([hook for hook in hooks if hook not in first] for hooks in others)]


def _check_game(config: TrainConfig) -> None:
    """Scoring and episodic replay need episodes that end."""
    episodic = bool(config.eval_episodes or config.eval_every or "steps_per_episode" in config.algo_arg)
    try:
        for env, options in config.variants():
            with closing(make_game(env.target if isinstance(env, Given) else env, options)) as game:
                check(game, _STEPS_CHECKED, seeded=False, episodic=episodic, strict=False, teams=config.teams)
    except EntityError as error:
        error.add_note("(Found by a short check before training, which --no-check skips.)")
        raise


def _new_model(config: TrainConfig, envs: VecEnv) -> Any:
    model = make_model(config, envs)
    if config.init_from:
        carried = start_from(config, model)
        left = [*(f"{at} (starts afresh)" for at in carried.fresh), *(f"{at} (has no place)" for at in carried.unused)]
        _log.info(f"Starting from {config.init_from}. Not carried over: {', '.join(left) or 'nothing'}.")
    if isinstance(model, TeamAlgorithm):
        model.reserve_memory()
    return model


def _learn(
    run: RunFolder,
    teams: list[TrainConfig],
    models: list[Any],
    checkpoints: Sequence[Checkpoint | None],
    attendant: Attendant,
    hooks: list[list[BaseCallback]],
) -> None:
    total = teams[0].steps or 0
    if all(checkpoint and checkpoint["metrics"]["steps"] >= total for checkpoint in checkpoints):
        return
    with _naming_what_is_kept(run), ExitStack() as recording:
        trainees = _trainees(run, teams, models, attendant, hooks)
        for trainee, checkpoint in zip(trainees, checkpoints, strict=True):
            if checkpoint:
                trainee.restore(checkpoint)
                checkpoint.clear()  # It maps its file, whose room on the disk is otherwise never given back.
        recording.enter_context(attendant.attending(trainees[0].recorder.steps, total))
        for trainee in trainees:
            recording.enter_context(trainee.recorder.recording())
        Turns(trainees, attendant).take_all()
        if (steps := min(trainee.recorder.steps for trainee in trainees)) < total:
            for folder in (run, *run.teams().values()):
                folder.reopen(steps)
        recording.close()
        if steps < total:
            _log.info(f"A callback ended the run after {steps:,} of {total:,} steps.")
        if attendant.signal_number:
            raise Stopped(attendant.signal_number, "Stopped after training, before scoring.")


def _trainees(
    run: RunFolder, teams: list[TrainConfig], models: list[Any], attendant: Attendant, hooks: list[list[BaseCallback]]
) -> list[Trainee]:
    folders, names = _folders_in(run), teams[0].teams
    specs = [folder.spec() for folder in folders]

    def as_it_is(index: int) -> Trained:
        return Trained(teams[index], weights_of(models[index], recorders[index].steps), specs[index])

    def rival(team: str) -> Trained | None:
        return as_it_is(names.index(team)) if team in names else None

    opponent_of = rival if len(teams) > 1 else opponents_of(teams[0], code_in(teams), run)
    attendants = [attendant, *(Attendant() for _ in teams[1:])]
    recorders = [Recorder(*each, opponent_of) for each in zip(folders, teams, models, attendants, strict=True)]
    batches = [entity_vec_env(model.get_env()) for model in models]
    if teams[0].self_play:
        sparrings: list[Sparring] = [SelfPlay(batches[0], lambda team: as_it_is(0) if team in names else None)]
    else:
        sparrings = [Sparring(batch, opponent_of) for batch in batches]
    return list(map(Trainee, folders, teams, recorders, sparrings, hooks))


@contextmanager
def _naming_what_is_kept(run: RunFolder) -> Iterator[None]:
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if kept := Checkpoints(_folders_in(run)[-1].checkpoint_folder).paths():
            command = f"entity-marl resume {shlex.quote(str(run.path))}"
            error.add_note(f"The checkpoint at {int(kept[-1].stem):,} steps is kept. To go on from it: {command}")
        raise


def _finish(run: RunFolder, teams: list[TrainConfig]) -> None:
    folders = _folders_in(run)

    def trained_in(folder: RunFolder, config: TrainConfig) -> Trained:
        opponent_of = opponents_of(config, code_in(teams), folder)
        return replace(Trained.read(folder, config), finished=True, opponent_of=opponent_of)

    if teams[0].eval_episodes and not teams[0].eval_every:
        # All teams are tested before any way is recorded, so that each meets its rivals as it did in training.
        tested = [each.with_play_chosen(teams[0].eval_episodes) for each in map(trained_in, folders, teams)]
        for folder, each in zip(folders, tested, strict=True):
            Checkpoints(folder.checkpoint_folder).save(each.checkpoint["metrics"]["steps"], each.checkpoint)
    for folder, config in zip(folders, teams, strict=True):
        _score_and_draw(folder, trained_in(folder, config))
    for folder in (*run.teams().values(), run):
        folder.mark_finished()
    for folder in folders:
        Checkpoints(folder.checkpoint_folder).keep_latest(1)


def _score_and_draw(run: RunFolder, trained: Trained) -> None:
    config = trained.config
    draw_curve(read_metrics(run.metrics_file), _title([config]), run.curve_file)
    if config.eval_episodes:
        score = trained.score(config.eval_episodes)
        write_whole(run.evaluation_file, score.to_json(indent=2).encode())
        _log.info(score)
    _log.info(f"Learning curve: {run.curve_file}")
    if config.gif:
        try:
            trained.record(run.gif_file)
            _log.info(f"GIF of the team: {run.gif_file}")
        except NoPictures as reason:
            _log.info(f"No GIF: {reason}")

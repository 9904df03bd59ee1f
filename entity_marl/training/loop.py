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

from entity_envs import EntityError, EntitySpec, check, spec_of
from entity_envs.files import write_whole
from entity_envs.registry import is_factory_id, make_game
from entity_envs.vector.opponents import RANDOM
from entity_envs.vector.vec_env import entity_vec_env
from entity_marl.curve import draw_curve
from entity_marl.isolation import using_threads
from entity_marl.models import make_envs_of_teams, make_model
from entity_marl.opponents import is_left_out, keep_copies, opponents_of
from entity_marl.restoring import resolve_teams, start_from
from entity_marl.settings.code import Given
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.gate import names_in, unnamed_code
from entity_marl.settings.resolving import fitted_to
from entity_marl.settings.teams import RIVALS, joined
from entity_marl.settings.toml import to_toml
from entity_marl.settings.values import Steps, validated
from entity_marl.store import extension
from entity_marl.store.checkpoints import Checkpoint, Checkpoints, latest_checkpoints, weights_of
from entity_marl.store.folder import RunFolder, versions_of
from entity_marl.store.metrics import read_metrics
from entity_marl.store.migrations import has_old_adapters_options
from entity_marl.trained import Trained, seat_opponents
from entity_marl.training.attendant import Attendant, Stopped
from entity_marl.training.callbacks import make_callback
from entity_marl.training.driver import Driver
from entity_marl.training.recorder import Recorder
from entity_marl.training.self_play import OpponentPool
from entity_marl.training.team import TeamRun
from entity_marl.verdict import verdict
from policies import TeamAlgorithm
from policies.networks.auto import networks_for
from policies.networks.registry import AUTO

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
    hooks, frozen = _hooks_for(teams, [*config.callback, *callbacks]), opponents_of(config, names_in(teams))
    with using_threads(config.threads), ExitStack() as training:
        envs = [training.enter_context(closing(each)) for each in make_envs_of_teams(teams)]
        specs = [spec_of(each.unwrapped) for each in envs]  # In the game's own units.
        teams = list(map(_with_its_network, teams, specs))
        config = joined(teams)
        models = list(map(_new_model, teams, envs))
        with RunFolder.create(out, config, specs[0], list(zip(teams, specs, strict=True)) * (len(teams) > 1)) as run:
            others = entity_vec_env(envs[0]).parts[0].info.others
            left_out = [team for team in others if is_left_out(config, team)]
            if left_out and (config.self_play or config.opponent != RANDOM):
                agents = [agent for team in left_out for agent in others[team].agents]
                raise EntityError(f"No team has the agents {agents}, so nobody would play them. Add theirs to --teams.")
            keep_copies(run, frozen, others)
            _log.info(f"Training {_title(teams)} ({models[0].device}) in {run.path}")
            _learn(run, teams, models, [None] * len(teams), attendant, hooks)
            training.close()  # Scoring makes worlds of its own.
            _finish(run, teams)
    return run


def resume(
    run: RunFolder, teams: list[TrainConfig], attendant: Attendant, callbacks: Sequence[Any] | None, steps: Any = None
) -> None:
    """Go on from the last whole checkpoint, or from the start if there is none. A refusal changes no file.

    :param teams: the run's own settings for each, resolved once the caller has agreed to any code that they name
    :param callbacks: in place of the run's, which are never imported from its folder
    :param steps: the run's new length
    """
    with run.writing(), using_threads(teams[0].threads), ExitStack() as training:
        stored = run.config()
        planned = stored.steps or 0
        total = planned if steps is None else validated("steps", steps, Steps)
        if total < planned:
            _shorten(run, total, planned)
            return
        if run.finished and total == planned:
            _log.info(f"{run.path} has already finished. To extend it, give --steps above {planned:,}.")
            return
        if callbacks is None and stored.callback:
            error = unnamed_code("callback", "callback", *stored.callback)
            error.add_note("To go on without it: --callback none")
            raise error
        teams = [replace(team, steps=total, worlds=teams[0].worlds) for team in teams]
        _compare_versions(run, teams[0])
        hooks = _hooks_for(teams, callbacks or ())
        checkpoints = _checkpoints_to_resume(run)
        models = []
        all_envs = [training.enter_context(closing(each)) for each in make_envs_of_teams(teams)]
        for folder, team, envs, checkpoint in zip(_folders_in(run), teams, all_envs, checkpoints, strict=True):
            models.append(make_model(team, envs) if checkpoint else _new_model(team, envs))
            if checkpoint:
                Trained(team, checkpoint, folder.spec()).put_into(models[-1]).require_whole_actor()
        if teams[0].opponent != RIVALS:
            opponent_of = opponents_of(teams[0], names_in(teams), run)
            for name in entity_vec_env(envs).parts[0].info.others:
                opponent_of(name)  # The run's copy of it may be missing, or name code.
        _reopen(run, total, checkpoints)
        _log.info(f"{'Resuming' if checkpoint else 'Training'} {_title(teams)} ({models[0].device}) in {run.path}")
        if teams[0].anneal and total > planned:
            _log.info(f"The learning rate goes on as in a run of {total:,} steps, so it rises at first.")
        _learn(run, teams, models, checkpoints, attendant, hooks)
        training.close()
        _finish(run, teams)


def _shorten(run: RunFolder, steps: int, planned: int) -> None:
    if steps != extension.finished_steps(run):
        error = EntityError(f"--steps counts all of a run's steps, and this one is already set to {planned:,}.")
        _offer_taking_back(run, error)
        raise error
    extension.take_back(run)
    _log.info(f"The extension is taken back: {run.path} is as it finished, at {steps:,} steps.")


def _offer_taking_back(run: RunFolder, error: BaseException) -> None:
    if steps := extension.finished_steps(run):
        error.add_note(f"To take the extension back: {_resume_command(run)} --steps {steps}")


def _resume_command(run: RunFolder) -> str:
    return f"entity-marl resume {shlex.quote(str(run.path))}"


def _compare_versions(run: RunFolder, config: TrainConfig) -> None:
    recorded = run.record()["versions"]
    changed = [name for name, version in versions_of(config).items() if recorded.get(name, version) != version]
    if "adapter" in changed and not has_old_adapters_options(run.record()):
        raise EntityError(
            f"The observations, actions or rewards of {config.env} have changed since this run began, with version "
            f"{recorded['adapter']} of its adapter. Start a new run from its weights: "
            f"--init-from {shlex.quote(str(run.path))}"
        )
    if changed:
        _log.info(f"This run began with other versions of: {', '.join(changed)}.")


def _checkpoints_to_resume(run: RunFolder) -> list[Checkpoint | None]:
    """Only a run that never finished may start again from nothing."""
    stores = [Checkpoints(folder.checkpoint_folder) for folder in _folders_in(run)]
    try:
        checkpoints = latest_checkpoints(stores)
        if not all(checkpoints) and (run.finished or extension.finished_steps(run)):
            raise EntityError(f"{stores[-1].folder} has lost its checkpoint, so the run can't be extended.")
    except EntityError as error:
        _offer_taking_back(run, error)
        raise
    return checkpoints


def _reopen(run: RunFolder, steps: int, checkpoints: Sequence[Checkpoint | None]) -> None:
    """Make room for going on from these checkpoints. No weights are deleted for it."""
    if run.finished:
        extension.keep_finished(run)
    for folder in (run, *run.teams().values()):
        folder.reopen(steps)
    for folder, checkpoint in zip(_folders_in(run), checkpoints, strict=True):
        Checkpoints(folder.checkpoint_folder).set_aside_after(checkpoint["metrics"]["steps"] if checkpoint else -1)
        if not checkpoint and folder.best_file.exists():
            folder.best_file.replace(folder.best_file.with_stem("best-before-restart"))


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


def _with_its_network(config: TrainConfig, spec: EntitySpec) -> TrainConfig:
    fitted = fitted_to(config, spec)
    if config.net == AUTO:
        whose = f" of {config.teams[0]}" if config.teams else ""
        reason = networks_for(spec)[fitted.net]
        if fitted.net != next(iter(networks_for(spec))):
            reason = "it has the options that were given"
        _log.info(f"The network{whose} is {fitted.net}, because {reason}.")
    return fitted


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
        team_runs = _team_runs(run, teams, models, attendant, hooks)
        for team, checkpoint in zip(team_runs, checkpoints, strict=True):
            if checkpoint:
                team.restore(checkpoint)
                checkpoint.clear()  # It maps its file, whose room on the disk is otherwise never given back.
        recording.enter_context(attendant.attending(team_runs[0].recorder.steps, total))
        for team in team_runs:
            recording.enter_context(team.recorder.recording())
        Driver(team_runs, attendant).train()
        if (steps := min(team.recorder.steps for team in team_runs)) < total:
            for folder in (run, *run.teams().values()):
                folder.reopen(steps)
        recording.close()
        if steps < total:
            _log.info(f"A callback ended the run after {steps:,} of {total:,} steps.")
        if attendant.signal_number:
            raise Stopped(attendant.signal_number, "Stopped after training, before scoring.")


def _team_runs(
    run: RunFolder, teams: list[TrainConfig], models: list[Any], attendant: Attendant, hooks: list[list[BaseCallback]]
) -> list[TeamRun]:
    folders, names = _folders_in(run), teams[0].teams
    specs = [folder.spec() for folder in folders]

    def as_it_is(index: int) -> Trained:
        return Trained(teams[index], weights_of(models[index], recorders[index].steps), specs[index])

    def rival(team: str) -> Trained | None:
        return as_it_is(names.index(team)) if team in names else None

    opponent_of = rival if len(teams) > 1 else opponents_of(teams[0], names_in(teams), run)
    attendants = [attendant, *(Attendant() for _ in teams[1:])]
    recorders = [Recorder(*each, opponent_of) for each in zip(folders, teams, models, attendants, strict=True)]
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
        if kept := Checkpoints(_folders_in(run)[-1].checkpoint_folder).paths():
            command = _resume_command(run)
            error.add_note(f"The checkpoint at {int(kept[-1].stem):,} steps is kept. To go on from it: {command}")
        _offer_taking_back(run, error)
        raise


def _finish(run: RunFolder, teams: list[TrainConfig]) -> None:
    folders, episodes = _folders_in(run), teams[0].eval_episodes

    def trained_in(folder: RunFolder, config: TrainConfig) -> Trained:
        opponent_of = opponents_of(config, names_in(teams), folder)
        return replace(Trained.read(folder, config), finished=True, opponent_of=opponent_of)

    for folder, config in zip(folders, teams, strict=True):
        with _drawing("learning curve", folder.curve_file):
            draw_curve(read_metrics(folder.metrics_file), _title([config]), folder.curve_file)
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

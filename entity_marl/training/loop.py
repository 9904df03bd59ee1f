"""Training a run from its start, or from its last checkpoint, to its finish."""

import logging
import shlex
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from entity_envs import EntityError, EntitySpec, check, spec_of
from entity_envs.registry import is_factory_id, make_game
from entity_envs.vector.opponents import RANDOM
from entity_envs.vector.vec_env import entity_vec_env
from entity_marl.isolation import using_threads
from entity_marl.models import make_model
from entity_marl.opponents import is_left_out, keep_copies, opponents_of
from entity_marl.restoring import resolve_teams, start_from
from entity_marl.settings.algorithms import find_algorithm
from entity_marl.settings.code import Given
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.gate import names_in, unnamed_code
from entity_marl.settings.resolving import fitted_to
from entity_marl.settings.teams import RIVALS, joined
from entity_marl.settings.toml import to_toml
from entity_marl.settings.values import Steps, validated
from entity_marl.store import extension
from entity_marl.store.checkpoints import Checkpoint, Checkpoints, latest_checkpoints
from entity_marl.store.folder import RunFolder, versions_of
from entity_marl.store.migrations import has_old_adapters_options
from entity_marl.trained import Trained
from entity_marl.training.attendant import Attendant, launched_as
from entity_marl.training.callbacks import make_callback
from entity_marl.training.finishing import finish
from entity_marl.training.launch import among_ranks
from entity_marl.training.learning import call_followers, envs_of_rank, follow, learn, still_imitates
from entity_marl.training.words import offer_taking_back, title_of
from policies import TeamAlgorithm
from policies.forms import refuse_processes
from policies.networks.auto import networks_for
from policies.networks.registry import AUTO
from policies.ranks import Ranks

_STEPS_CHECKED = 50

_log = logging.getLogger(__name__)


def train(config: TrainConfig, out: Path | None, attendant: Attendant, callbacks: Sequence[Any] = ()) -> RunFolder:
    """Train, score and draw. The folder is made only once the environment and the model are.

    :param callbacks: besides those that the config names
    """
    if run := _as_a_follower(attendant):
        return run
    teams = resolve_teams(config)
    config = joined(teams)
    to_toml(config.to_dict())  # Refuses what can't be recorded.
    if out:
        RunFolder(out).refuse_if_used()
    if config.check and is_factory_id(config.env):
        _check_game(config)
    hooks, frozen = _hooks_for(teams, [*config.callback, *callbacks]), opponents_of(config, names_in(teams))
    with using_threads(config.threads), ExitStack() as training:
        ranks = _join_ranks(teams, hooks, training)
        envs = envs_of_rank(teams, ranks, training)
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
            _log.info(f"Training {title_of(teams)} ({models[0].device}) in {run.path}")
            call_followers(ranks, run, teams)
            learn(run, teams, models, [None] * len(teams), attendant, hooks, ranks)
            training.close()  # Scoring makes worlds of its own.
            finish(run, teams)
    return run


def resume(
    run: RunFolder, teams: list[TrainConfig], attendant: Attendant, callbacks: Sequence[Any] | None, steps: Any = None
) -> None:
    """Go on from the last whole checkpoint, or from the start if there is none. A refusal changes no file.

    :param teams: the run's own settings for each, resolved once the caller has agreed to any code that they name
    :param callbacks: in place of the run's, which are never imported from its folder
    :param steps: the run's new length
    """
    if _as_a_follower(attendant):
        return
    with run.writing(), using_threads(teams[0].threads), ExitStack() as training:
        stored = run.config()
        planned = stored.steps or 0
        total = planned if steps is None else validated("steps", steps, Steps)
        if total < planned or (run.finished and total == planned):
            with among_ranks(1, follow) as ranks:  # Those that torchrun has started are waiting.
                call_followers(ranks, run, [])
            if total < planned:
                _shorten(run, total, planned)
            else:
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
        for folder, team, checkpoint in zip(run.learning_folders(), teams, checkpoints, strict=True):
            if (teacher := folder.config().imitate) and not team.imitate and still_imitates(checkpoint):
                raise unnamed_code("teacher", "imitate", teacher)
        models = []
        ranks = _join_ranks(teams, hooks, training)
        all_envs = envs_of_rank(teams, ranks, training)
        for folder, team, envs, checkpoint in zip(run.learning_folders(), teams, all_envs, checkpoints, strict=True):
            models.append(make_model(team, envs) if checkpoint else _new_model(team, envs))
            if checkpoint:
                Trained(team, checkpoint, folder.spec()).put_into(models[-1]).require_whole_actor()
        if teams[0].opponent != RIVALS:
            opponent_of = opponents_of(teams[0], names_in(teams), run)
            for name in entity_vec_env(envs).parts[0].info.others:
                opponent_of(name)  # The run's copy of it may be missing, or name code.
        _reopen(run, total, checkpoints)
        _log.info(f"{'Resuming' if checkpoint else 'Training'} {title_of(teams)} ({models[0].device}) in {run.path}")
        if teams[0].anneal and total > planned:
            _log.info(f"The learning rate goes on as in a run of {total:,} steps, so it rises at first.")
        call_followers(ranks, run, teams)
        learn(run, teams, models, checkpoints, attendant, hooks, ranks)
        training.close()
        finish(run, teams)


def _as_a_follower(attendant: Attendant) -> RunFolder | None:
    """Under torchrun or Slurm, every process runs the same command. All but the first take their orders from it."""
    rank, *_ = launched_as() or [0]
    if rank == 0:
        return None
    with among_ranks(1, follow) as ranks:
        return follow(ranks, attendant)


def _join_ranks(teams: Sequence[TrainConfig], hooks: list[list[BaseCallback]], until: ExitStack) -> Ranks:
    def refuse_what_needs_one() -> None:
        for team in teams:
            refuse_processes(find_algorithm(team.algo).learner)
        if any(hooks):
            raise EntityError("A callback could stop or change one process alone, so a run of several takes none.")

    if not launched_as() and teams[0].processes > 1:
        refuse_what_needs_one()  # Before any is started.
    ranks = until.enter_context(among_ranks(teams[0].processes, follow))
    if ranks.size > 1:
        refuse_what_needs_one()
    return ranks


def _shorten(run: RunFolder, steps: int, planned: int) -> None:
    if steps != extension.finished_steps(run):
        error = EntityError(f"--steps counts all of a run's steps, and this one is already set to {planned:,}.")
        offer_taking_back(run, error)
        raise error
    extension.take_back(run)
    _log.info(f"The extension is taken back: {run.path} is as it finished, at {steps:,} steps.")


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
    stores = [Checkpoints(folder.checkpoint_folder) for folder in run.learning_folders()]
    try:
        checkpoints = latest_checkpoints(stores)
        if not all(checkpoints) and (run.finished or extension.finished_steps(run)):
            raise EntityError(f"{stores[-1].folder} has lost its checkpoint, so the run can't be extended.")
    except EntityError as error:
        offer_taking_back(run, error)
        raise
    return checkpoints


def _reopen(run: RunFolder, steps: int, checkpoints: Sequence[Checkpoint | None]) -> None:
    """Make room for going on from these checkpoints. No weights are deleted for it."""
    if run.finished:
        extension.keep_finished(run)
    for folder in (run, *run.teams().values()):
        folder.reopen(steps)
    for folder, checkpoint in zip(run.learning_folders(), checkpoints, strict=True):
        Checkpoints(folder.checkpoint_folder).set_aside_after(checkpoint["metrics"]["steps"] if checkpoint else -1)
        if not checkpoint and folder.best_file.exists():
            folder.best_file.replace(folder.best_file.with_stem("best-before-restart"))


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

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

from entity_envs import EntityError, check, make, spec_of
from entity_envs.registry import is_factory_id
from entity_envs.vector.vec_env import entity_vec_env
from entity_marl.curve import draw_curve
from entity_marl.isolation import using_threads
from entity_marl.models import make_envs, make_model
from entity_marl.restoring import inherit, start_from, unnamed_code
from entity_marl.settings.code import Given
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.resolving import resolve
from entity_marl.settings.values import Count, to_toml, validated
from entity_marl.store.checkpoints import Checkpoint, Checkpoints
from entity_marl.store.files import write_whole
from entity_marl.store.folder import RunFolder, versions_of
from entity_marl.store.metrics import read_metrics
from entity_marl.trained import Trained
from entity_marl.training.attendant import Attendant, Stopped
from entity_marl.training.callbacks import make_callback
from entity_marl.training.checkpointer import Checkpointer
from entity_marl.training.recorder import Recorder
from entity_marl.video import NoPictures
from policies import TeamAlgorithm

_STEPS_CHECKED = 50

_log = logging.getLogger(__name__)


def train(config: TrainConfig, out: Path | None, attendant: Attendant, callbacks: Sequence[Any] = ()) -> RunFolder:
    """Train, score and draw. The folder is made only once the environment and the model are.

    :param callbacks: besides those that the config names
    """
    config = resolve(inherit(config))
    to_toml(config.to_dict())  # Refuses what can't be recorded.
    if out:
        RunFolder(out).refuse_if_used()
    if config.check and is_factory_id(config.env):
        _check_game(config)
    hooks = list(map(make_callback, [*config.callback, *callbacks]))
    with using_threads(config.threads), ExitStack() as training:
        envs = training.enter_context(closing(make_envs(config)))
        model = _new_model(config, envs)
        with RunFolder.create(out, config, spec_of(envs)) as run:
            _log.info(f"Training {_title(config)} ({model.device}) in {run.path}")
            _learn(run, config, model, None, attendant, hooks)
            training.close()  # Scoring makes worlds of its own.
            _finish(run, config)
    return run


def resume(
    run: RunFolder, config: TrainConfig, attendant: Attendant, callbacks: Sequence[Any] | None, steps: Any = None
) -> None:
    """Go on from the last whole checkpoint, or from the start if there is none.

    :param config: the run's own, resolved once the caller has agreed to any code that it names
    :param callbacks: in place of the run's, which are never imported from its folder
    :param steps: the run's new length
    """
    with run.writing(), using_threads(config.threads):
        planned = run.config().steps or 0
        config = replace(config, steps=planned if steps is None else validated("steps", steps, Count))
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
        hooks = list(map(make_callback, callbacks or ()))
        checkpoint = Checkpoints(run.checkpoint_folder).latest(set_aside_damaged=True)
        recorded = run.record()["versions"]
        if changed := [name for name, version in versions_of(config).items() if recorded.get(name, version) != version]:
            _log.warning(f"this run began with other versions of: {', '.join(changed)}.")
        with closing(make_envs(config)) as envs:
            spec = run.spec()
            model = make_model(config, envs) if checkpoint else _new_model(config, envs)
            if checkpoint:
                Trained(config, checkpoint, spec).put_into(model).require_whole_actor()
            run.reopen(config.steps)
            _log.info(f"{'Resuming' if checkpoint else 'Training'} {_title(config)} ({model.device}) in {run.path}")
            if config.anneal and config.steps > planned:
                _log.info(f"The learning rate goes on as in a run of {config.steps:,} steps, so it rises at first.")
            _learn(run, config, model, checkpoint, attendant, hooks)
        _finish(run, config)


def _title(config: TrainConfig) -> str:
    return f"{config.net} with {config.algo} on {config.env}"


def _check_game(config: TrainConfig) -> None:
    """Scoring and episodic replay need episodes that end."""
    episodic = bool(config.eval_episodes or config.eval_every or "steps_per_episode" in config.algo_arg)
    env, options = config.env, config.env_arg
    try:
        with closing(env.target(**options) if isinstance(env, Given) else make(env, **options)) as game:
            check(game, _STEPS_CHECKED, seeded=False, episodic=episodic, strict=False)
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
    config: TrainConfig,
    model: Any,
    checkpoint: Checkpoint | None,
    attendant: Attendant,
    hooks: list[BaseCallback],
) -> None:
    recorder = Recorder(run, config, model, attendant)
    checkpointer = Checkpointer(Checkpoints(run.checkpoint_folder), config, recorder, attendant)
    if checkpoint and checkpoint["metrics"]["steps"] >= recorder.total_steps:
        return
    with _naming_what_is_kept(run):
        if checkpoint:
            checkpointer.restore(checkpoint)
            checkpoint.clear()  # It maps its file, whose room on the disk is otherwise never given back.
        with attendant.attending(recorder.steps, recorder.total_steps), recorder.recording():
            remaining = (recorder.total_steps - recorder.steps) * entity_vec_env(model.get_env()).n_agents
            model.learn(remaining, [recorder, checkpointer, *hooks], log_interval=None, reset_num_timesteps=False)
            checkpointer.save_final()
            if recorder.steps < recorder.total_steps:
                run.reopen(recorder.steps)
        if recorder.steps < recorder.total_steps:
            _log.info(f"A callback ended the run after {recorder.steps:,} of {recorder.total_steps:,} steps.")
        if attendant.signal_number:
            raise Stopped(attendant.signal_number, "Stopped after training, before scoring.")


@contextmanager
def _naming_what_is_kept(run: RunFolder) -> Iterator[None]:
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if kept := Checkpoints(run.checkpoint_folder).paths():
            command = f"entity-marl resume {shlex.quote(str(run.path))}"
            error.add_note(f"The checkpoint at {int(kept[-1].stem):,} steps is kept. To go on from it: {command}")
        raise


def _finish(run: RunFolder, config: TrainConfig) -> None:
    draw_curve(read_metrics(run.metrics_file), _title(config), run.curve_file)
    trained = replace(Trained.read(run, config), finished=True)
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
    run.mark_finished()
    Checkpoints(run.checkpoint_folder).keep_latest(1)

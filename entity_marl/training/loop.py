"""Training a run from its start, or from its last checkpoint, to its finish."""

import shlex
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from entity_envs import EntityError, EntityNormalize, check, make, spec_of
from entity_envs.registry import is_factory_id
from entity_marl.curve import draw_curve
from entity_marl.models import make_envs, make_model, resolve
from entity_marl.restoring import inherit, on_raw, start_from
from entity_marl.score import Score
from entity_marl.settings.config import TrainConfig
from entity_marl.store.checkpoints import Checkpoint, Checkpoints
from entity_marl.store.files import write_whole
from entity_marl.store.folder import RunFolder, versions_of
from entity_marl.store.metrics import read_metrics
from entity_marl.training.checkpointer import Checkpointer
from entity_marl.training.recorder import Recorder
from entity_marl.training.stopping import STOP_SIGNALS, Stopped, stop_requests
from entity_marl.video import NoPictures, record_team
from policies import evaluate
from policies.team.common.algorithm import TeamAlgorithm
from policies.transfer import check_same_features

_STEPS_CHECKED = 50

EVALUATION_SEED = 2**32
"""Added to a seed, it gives worlds that no run trains on."""


def train(config: TrainConfig, out: Path | None, stop_on: Sequence[int] = STOP_SIGNALS) -> RunFolder:
    """Train, score and draw. The folder is made only once the environment and the model are.

    :param stop_on: the signals on which the run writes a checkpoint and raises `Stopped`
    """
    config = resolve(inherit(config) if config.init_from else config)
    if out:
        RunFolder(out).refuse_if_used()
    if config.check and is_factory_id(config.env):
        _check_game(config)
    with closing(make_envs(config)) as envs:
        model = _new_model(config, envs)
        with RunFolder.create(out, config, spec_of(envs)) as run:
            _carry_out(run, config, model, envs, None, stop_on)
    return run


def resume(run: RunFolder, config: TrainConfig, stop_on: Sequence[int] = STOP_SIGNALS) -> None:
    """Go on from the last whole checkpoint, or from the start if there is none.

    :param config: the run's own, once the caller has agreed to any code that it names
    """
    with run.writing():
        if run.finished:
            print(f"{run.path} has already finished.")
            return
        checkpoint = Checkpoints(run.checkpoint_folder).latest(set_aside_damaged=True)
        config = resolve(config, recorded=True)
        recorded = run.record()["versions"]
        if changed := [name for name, version in versions_of(config).items() if recorded.get(name, version) != version]:
            print(f"entity-marl: this run began with other versions of: {', '.join(changed)}.", file=sys.stderr)
        with closing(make_envs(config)) as envs:
            check_same_features(run.spec(), spec_of(envs))
            model = make_model(config, envs) if checkpoint else _new_model(config, envs)
            _carry_out(run, config, model, envs, checkpoint, stop_on)


def _check_game(config: TrainConfig) -> None:
    """Scoring and episodic replay need episodes that end."""
    episodic = config.eval_episodes > 0 or "steps_per_episode" in config.algo_arg
    try:
        with closing(make(config.env, **config.env_arg)) as game:
            check(game, _STEPS_CHECKED, seeded=False, episodic=episodic, strict=False)
    except EntityError as error:
        error.add_note("(Found by a short check before training, which --no-check skips.)")
        raise


def _new_model(config: TrainConfig, envs: EntityNormalize) -> Any:
    model = make_model(config, envs)
    if config.init_from:
        _start_from(RunFolder.open(Path(config.init_from)), model, envs)
    if isinstance(model, TeamAlgorithm):
        model.reserve_memory()
    return model


def _carry_out(
    run: RunFolder,
    config: TrainConfig,
    model: Any,
    envs: EntityNormalize,
    checkpoint: Checkpoint | None,
    stop_on: Sequence[int],
) -> None:
    title = f"{config.net} with {config.algo} on {config.env}"
    print(f"{'Resuming' if checkpoint else 'Training'} {title} ({model.device}) in {run.path}", flush=True)
    try:
        steps = _learn(run, config, model, envs, checkpoint, stop_on)
    except (Exception, KeyboardInterrupt) as error:
        if kept := Checkpoints(run.checkpoint_folder).paths():
            command = f"entity-marl resume {shlex.quote(str(run.path))}"
            error.add_note(f"The checkpoint at {int(kept[-1].stem):,} steps is kept. To go on from it: {command}")
        raise
    draw_curve(read_metrics(run.metrics_file), title, run.curve_file)
    if config.eval_episodes:
        envs.seed(EVALUATION_SEED + config.seed)
        figures = asdict(evaluate(model, envs, config.eval_episodes))
        score = Score(**figures, env=config.env, env_arg=config.env_arg, checkpoint_steps=steps, finished=True)
        write_whole(run.evaluation_file, score.to_json(indent=2).encode())
        print(score)
    print(f"Learning curve: {run.curve_file}")
    if config.gif:
        try:
            record_team(on_raw(model, envs), config, EVALUATION_SEED + config.seed, run.gif_file)
            print(f"GIF of the team: {run.gif_file}")
        except NoPictures as reason:
            print(f"No GIF: {reason}")
    run.mark_finished()
    Checkpoints(run.checkpoint_folder).keep_latest(1)


def _start_from(earlier: RunFolder, model: Any, envs: EntityNormalize) -> None:
    carried = start_from(earlier, model, envs)
    left = [f"{layer} (starts afresh)" for layer in carried.fresh] + [
        f"{layer} (has no place)" for layer in carried.unused
    ]
    print(f"Starting from {earlier.path}. Not carried over: {', '.join(left) or 'nothing'}.")


def _learn(
    run: RunFolder,
    config: TrainConfig,
    model: Any,
    envs: EntityNormalize,
    checkpoint: Checkpoint | None,
    stop_on: Sequence[int],
) -> int:
    assert config.steps is not None
    with stop_requests(stop_on) as stop:
        recorder = Recorder(run, model, envs, config.steps)
        checkpointer = Checkpointer(Checkpoints(run.checkpoint_folder), model, envs, recorder, config, stop)
        if checkpoint:
            checkpointer.restore(checkpoint)
            checkpoint.clear()  # It maps its file, whose room on the disk is otherwise never given back.
        with recorder:
            if recorder.steps < config.steps:
                remaining = (config.steps - recorder.steps) * envs.n_agents
                model.learn(remaining, [recorder, checkpointer], log_interval=None, reset_num_timesteps=False)
                checkpointer.save_final()
    if stop.signal_number:
        raise Stopped(stop.signal_number, "Stopped after training, before scoring.")
    return recorder.steps

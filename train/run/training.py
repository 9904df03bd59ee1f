"""Training a run from start to finish."""

import json
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from entity_envs import EntityNormalize, spec_of
from entity_envs.registry import takes_option
from policies import evaluate
from policies.team.base import TeamAlgorithm
from train.config import TrainConfig
from train.run.folder import RunFolder, refuse_if_used, write_whole
from train.run.learner import make_envs, make_model, resolve
from train.run.metrics import Recorder, read_metrics
from train.run.pictures import draw_curve, record_gif
from train.run.restoring import inherit, restore

EVALUATION_SEED = 2**32
"""Added to a seed, it gives worlds that no run trains on."""


def train(config: TrainConfig, out: Path | None) -> RunFolder:
    """Train, score and draw. The folder is made only once the environment and the model are."""
    config = resolve(inherit(config) if config.init_from else config)
    if out:
        refuse_if_used(out)
    with closing(make_envs(config)) as envs:
        model = make_model(config, envs)
        if config.init_from:
            _start_from(RunFolder.open(Path(config.init_from)), model, envs)
        if isinstance(model, TeamAlgorithm):
            model.reserve_memory()
        run = RunFolder.create(out, config, spec_of(envs))
        title = f"{config.net} with {config.algo} on {config.env}"
        print(f"Training {title} ({model.device}) in {run.path}", flush=True)
        _learn(model, envs, run, config)
        draw_curve(read_metrics(run.metrics_file), title, run.curve_file)
        if config.eval_episodes:
            envs.seed(EVALUATION_SEED + config.seed)
            score = evaluate(model, envs, config.eval_episodes)
            write_whole(run.evaluation_file, json.dumps(asdict(score), indent=2).encode())
            print(score)
    print(f"Learning curve: {run.curve_file}")
    if config.gif:
        print(f"GIF of the team: {_record_team(model, envs, run, config)}")
    return run


def _start_from(earlier: RunFolder, model: Any, envs: EntityNormalize) -> None:
    left = [part for part in restore(earlier, model, envs) if "_target." not in part]
    print(f"Starting from {earlier.path}. Not carried over: {', '.join(left) or 'nothing'}.")


def _learn(model: Any, envs: EntityNormalize, run: RunFolder, config: TrainConfig) -> None:
    assert config.steps is not None
    with closing(Recorder(run, envs, config.steps)) as recorder:
        try:
            model.learn(config.steps * envs.n_agents, recorder, log_interval=None)
        except KeyboardInterrupt:
            if recorder.steps:
                recorder.finish()
            raise
        recorder.finish()


def _record_team(model: Any, trained_on: EntityNormalize, run: RunFolder, config: TrainConfig) -> str:
    """Where the GIF is, or why there is none."""
    if not takes_option(config.env, "render_mode"):
        return f"none, because {config.env} takes no render_mode"
    rendering = replace(config, worlds=1, workers=0, env_arg=config.env_arg | {"render_mode": "rgb_array"})
    with closing(make_envs(rendering, training=False)) as env:
        if env.render_mode != "rgb_array":
            return f"none, because {config.env} doesn't render to arrays"
        env.set_statistics(trained_on.statistics())
        env.seed(EVALUATION_SEED + config.seed)
        record_gif(model, env, run.gif_file)
    return str(run.gif_file)

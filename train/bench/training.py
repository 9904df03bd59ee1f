"""Whole training runs on simple_spread with 6 agents: ours, and the usual route through SuperSuit."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import supersuit
import torch as th
from mpe2 import simple_spread_v4
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

from train.bench.measure import Row, clock
from train.config import TrainConfig
from train.run.learner import make_envs, make_model, resolve

N_AGENTS = 6


class Stopwatch(BaseCallback):
    """Splits the time of `learn` into the environment's, acting (the rest of a rollout) and learning."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.seconds: Counter[str] = Counter()
        self._device, self._phase, self._since = model.device, "", 0.0
        step = model.env.step

        def timed_step(actions: Any) -> Any:
            self._enter("environment")
            result = step(actions)
            self._enter("acting")
            return result

        model.env.step = timed_step

    def _enter(self, phase: str) -> None:
        now = clock(self._device)
        if self._phase:
            self.seconds[self._phase] += now - self._since  # type: ignore[assignment]
        self._phase, self._since = phase, now

    def _on_rollout_start(self) -> None:
        self._enter("acting")

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        self._enter("learning")

    def _on_training_end(self) -> None:
        self._enter("")


def compare_training(device: th.device, repeats: int) -> Iterator[Row]:
    """Both have the worlds, rollout length, minibatches and epochs of `train --algo mappo`, and take turns."""
    config = TrainConfig("particles/simple_spread", "mappo", env_arg={"N": N_AGENTS}, device=str(device))
    config = resolve(TrainConfig.from_dict(config.to_dict() | {"threads": th.get_num_threads()}))
    with closing(make_envs(config)) as envs, closing(_supersuit_envs(envs.num_envs // N_AGENTS)) as usual_envs:
        ours = make_model(config, envs)
        rollout = ours.n_steps * envs.num_envs
        settings = {"n_steps": ours.n_steps, "batch_size": rollout // ours.n_minibatches, "n_epochs": ours.n_epochs}
        usual = PPO("MlpPolicy", usual_envs, device=device, **settings)
        ours.learn(rollout)  # Compiles.
        models = {"SuperSuit, mpe2, SB3's PPO, MLP": usual, "particles, MAPPO, HPN": ours}
        watches = {name: Stopwatch(model) for name, model in models.items()}
        for _ in range(repeats):
            for name, model in models.items():
                model.learn(rollout, watches[name], log_interval=None)
    totals = {name: watch.seconds.total() for name, watch in watches.items()}
    for name, watch in watches.items():
        yield {
            "route": name,
            "world steps a second": repeats * rollout / N_AGENTS / totals[name],
            "times the usual": next(iter(totals.values())) / totals[name],
            **{f"{part} %": 100 * watch.seconds[part] / totals[name] for part in ("environment", "acting", "learning")},
        }


def _supersuit_envs(n_worlds: int) -> Any:
    team = supersuit.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env(N=N_AGENTS))
    return supersuit.concat_vec_envs_v1(team, n_worlds, base_class="stable_baselines3")

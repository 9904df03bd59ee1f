"""Whole training runs: their speed, how they grow, and ours beside the usual route through SuperSuit."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import torch as th
from mpe2 import simple_spread_v4
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

from entity_envs.errors import require
from entity_marl.models import make_envs, make_model
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.resolving import resolve
from policies.networks.catalogue import PAPERS_FORM
from train.bench.measure import MEGABYTE, Row, clock, median_seconds, peak_bytes
from train.bench.runs import SETUPS

N_AGENTS = 6
_HPN_FORMS = {"HPN as in the paper": PAPERS_FORM, "HPN with its defaults": {}}


class Stopwatch(BaseCallback):
    """Splits the time of `learn` into the environment's, acting (the rest of a rollout) and learning."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.seconds: Counter[str] = Counter()
        self._device, self._phase, self._since = model.device, "", 0.0
        stepped = getattr(model.env.unwrapped, "worlds", model.env)
        step = stepped.step

        def timed_step(*arguments: Any) -> Any:
            self._enter("environment")
            result = step(*arguments)
            self._enter("acting")
            return result

        stepped.step = timed_step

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
    """All have the worlds, rollout length, minibatches and epochs of a run with no flags, and take turns."""
    with ExitStack() as open_envs:
        models: dict[str, Any] = {}
        for name, net_arg in _HPN_FORMS.items():
            config = TrainConfig("particles/simple_spread", net="hpn", env_arg={"N": N_AGENTS}, net_arg=net_arg)
            config = resolve(replace(config, device=str(device), threads=th.get_num_threads()))
            envs = open_envs.enter_context(closing(make_envs(config)))
            ours = models[f"particles, MAPPO, {name}"] = make_model(config, envs)
            rollout = ours.n_steps * envs.num_envs
            ours.learn(rollout)  # Compiles.
        usual_envs = open_envs.enter_context(closing(_supersuit_envs(envs.num_envs // N_AGENTS)))
        settings = {"n_steps": ours.n_steps, "batch_size": rollout // ours.n_minibatches, "n_epochs": ours.n_epochs}
        models = {"SuperSuit, mpe2, SB3's PPO, MLP": PPO("MlpPolicy", usual_envs, device=device, **settings)} | models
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


def time_runs(device: th.device, repeats: int) -> Iterator[Row]:
    setups = {name: each for name, each in SETUPS.items() if find_spec("jaxmarl") or "smax" not in each.env}
    seconds = median_seconds({name: setup.round(device) for name, setup in setups.items()}, device, repeats)
    for name, setup in setups.items():
        yield {"run": name, "world steps a second": setup.steps_in_a_round / seconds[name]}


def measure_scaling(device: th.device, repeats: int) -> Iterator[Row]:
    """The work is the rows that all agents see. With ten times the agents, each also sees ten times as many."""
    usual = SETUPS["MAPPO, hpn"]
    sizes = [(usual.n_worlds, 3), (10 * usual.n_worlds, 3), (usual.n_worlds, 30)]
    rounds = {(w, n): replace(usual, n_worlds=w, env_kwargs={"N": n}).round(device) for w, n in sizes}
    seconds = median_seconds({str(size): run for size, run in rounds.items()}, device, min(repeats, 2))
    rows = [
        {"worlds": w, "agents": n, "rows": w * n * (2 * n - 1), "ms": 1e3 * seconds[str((w, n))]}
        | {"MB at the peak": peak_bytes(run, device) / MEGABYTE}
        for (w, n), run in rounds.items()
    ]
    for row in rows:
        growth = {"work": "rows", "time": "ms", "memory": "MB at the peak"}
        yield row | {f"times the {name}": row[key] / rows[0][key] for name, key in growth.items()}


def _supersuit_envs(n_worlds: int) -> Any:
    supersuit = require("supersuit", "pip install supersuit (on this system it needs a C compiler)")
    team = supersuit.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env(N=N_AGENTS))
    return supersuit.concat_vec_envs_v1(team, n_worlds, base_class="stable_baselines3")

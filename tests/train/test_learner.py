"""From a config to a model: its learning rate, its arguments and its memory."""

from contextlib import closing

import pytest
import torch as th

from entity_envs import EntityError
from entity_marl.allocation import explaining_allocators
from entity_marl.models import make_envs, make_model, make_player, make_worlds
from entity_marl.settings.algorithms import ALGORITHMS
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.resolving import resolve
from train.cli import main

SPREAD = "particles/simple_spread"
BRIEF = {"batch_size": 2, "learning_starts": 1, "n_epochs": 1, "buffer_size": 50, "train_freq": 2}


@pytest.mark.parametrize("warmup", [0, 1])
@pytest.mark.parametrize("steps", [10, 25])
@pytest.mark.parametrize("algo", ["ppo", "maskable-ppo", "a2c", "dqn", "mappo", "qmix", "maddpg"])
def test_every_update_learns(algo, steps, warmup):
    brief = {name: value for name, value in BRIEF.items() if name in ALGORITHMS[algo].settings()}
    brief |= {} if "train_freq" in brief else {"n_steps": 10}
    brief["learning_rate"] = full = 0.001
    options = {"steps": steps, "worlds": 2, "anneal": True, "warmup": warmup, "env_arg": {"max_cycles": 5}}
    config = resolve(TrainConfig(SPREAD, algo, "mlp", algo_arg=brief, **options))
    rates = []
    with closing(make_envs(config)) as envs:
        model = make_model(config, envs)
        model.policy.optimizer.register_step_pre_hook(
            lambda optimizer, *_: rates.append(optimizer.param_groups[0]["lr"])
        )
        model.learn(steps * envs.n_agents)
    assert rates and all(full / 100 < rate <= full for rate in rates)


@pytest.mark.parametrize(
    ("algo", "argument"),
    [
        ("dqn", "train_freq=(1,'episode')"),
        ("dqn", "train_freq=(0,'step')"),
        ("dqn", "train_freq=(2,'steps')"),
        ("ppo", "clip_range=1e300"),
    ],
)
def test_an_argument_that_sb3_would_stumble_on_is_named(algo, argument, tmp_path, capsys):
    assert main(["train", SPREAD, "--algo", algo, "--algo-arg", argument, "--out", str(tmp_path / "run")]) == 1
    assert argument.partition("=")[0] in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_dqn_counts_the_episodes_of_one_agent_and_its_run_opens(tmp_path):
    flags = ["--algo", "dqn", "--worlds", "1", "--steps", "30", "--eval-episodes", "0", "--no-gif"]
    assert main(["train", "mpe/simple", *flags, "--algo-arg", "train_freq=(1,'episode')", "--out", str(tmp_path)]) == 0
    assert main(["eval", str(tmp_path), "--episodes", "2"]) == 0


@pytest.mark.parametrize(
    ("flags", "setting"),
    [
        ("--algo mappo --algo-arg n_steps=1e9", "n_steps"),
        ("--algo-arg n_steps=1e9", "n_steps"),
        ("--algo-arg n_epochs=1e9", "n_epochs"),
        ("--algo maddpg --env-arg continuous_actions=true --algo-arg batch_size=1e12", "batch_size"),
        ("--algo qmix --algo-arg buffer_size=1e12", "buffer_size"),
        ("--algo dqn --steps 1e11 --algo-arg buffer_size=1e12", "buffer_size"),
        ("--algo a2c --net mlp --net-arg hidden_size=1e6", "hidden_size"),
        ("--algo a2c --net mlp --net-arg hidden_size=10001 n_layers=2", "hidden_size"),
        ("--net-arg n_layers=1e9", "n_layers"),
        ("--algo mappo --policy-arg critic_kwargs={'n_layers':10001}", "n_layers"),
    ],
)
def test_an_absurd_size_is_refused_by_name_before_the_run_has_a_folder(flags, setting, tmp_path, capsys):
    command = ["train", SPREAD, "--worlds", "2", *flags.split(), "--device", "cpu", "--out", str(tmp_path / "run")]
    assert main(command) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert setting in line and ("memory" in line or "the limit is" in line)
    assert not (tmp_path / "run").exists()


def test_a_rollout_may_take_all_the_free_memory_and_playing_needs_none(monkeypatch):
    config = resolve(TrainConfig(SPREAD, "mappo", "mlp", worlds=2, algo_arg={"n_steps": 10}))
    with closing(make_worlds(config)) as envs:
        rollout = 10 * sum(array.nbytes for array in envs.reset().values())
        monkeypatch.setattr("policies.memory.available_memory", lambda: rollout)
        make_model(config, envs)
        monkeypatch.setattr("policies.memory.available_memory", lambda: rollout - 1)
        make_player(config, envs)
        with pytest.raises(EntityError, match="A rollout needs"):
            make_model(config, envs)


def test_only_an_allocators_failure_is_reworded():
    with pytest.raises(EntityError, match="not enough memory"), explaining_allocators():
        th.empty(2**60, dtype=th.uint8)
    with pytest.raises(RuntimeError, match="negative"), explaining_allocators():
        th.empty(-1)

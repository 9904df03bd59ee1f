"""From a config to a model: its learning rate, its arguments and its memory."""

from contextlib import closing, contextmanager

import psutil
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
    options = {"steps": steps, "worlds": 2, "anneal": True, "warmup": warmup, "env_arg": {"max_cycles": 5}}
    config = resolve(TrainConfig(SPREAD, algo, "mlp", algo_arg=brief, **options))
    rates = []
    with closing(make_envs(config)) as envs:
        model = make_model(config, envs)
        model.policy.optimizer.register_step_pre_hook(
            lambda optimizer, *_: rates.append(optimizer.param_groups[0]["lr"])
        )
        model.learn(steps * envs.n_agents)
    full = config.algo_arg["learning_rate"]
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


@contextmanager
def room_for(n_bytes):
    if not psutil.LINUX:
        pytest.skip("only Linux enforces the limit")
    process = psutil.Process()
    earlier = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + n_bytes, earlier[1]))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_AS, earlier)


@pytest.mark.parametrize(
    ("flags", "setting"),
    [
        ("--algo mappo --env-arg N=100", "--worlds"),
        ("--algo mappo --net self-attention --env-arg N=20 --algo-arg n_minibatches=1", "n_minibatches"),
        ("--env-arg N=1000", "--worlds"),
        ("--net-arg hidden_size=100000", "hidden_size"),
        ("--algo qmix --net-arg hidden_size=100000", "hidden_size"),
        ("--algo dqn --env-arg N=300", "buffer_size"),
    ],
)
def test_a_run_that_cannot_fit_is_refused_before_it_has_a_folder(flags, setting, tmp_path, capsys):
    with room_for(2 * 10**9):
        assert main(["train", SPREAD, *flags.split(), "--device", "cpu", "--out", str(tmp_path / "run")]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "memory" in line and setting in line
    assert not (tmp_path / "run").exists()


def test_a_layer_is_refused_where_the_allocator_would_grant_it_and_playing_needs_no_rollout(monkeypatch):
    monkeypatch.setattr("policies.memory.available_memory", lambda: 50_000_000)
    config = resolve(TrainConfig(SPREAD, "mappo", env_arg={"N": 30}))
    with closing(make_worlds(config)) as envs:
        make_player(config, envs)
        with pytest.raises(EntityError, match=r"A layer .* needs 64 MB.* hidden_size"):
            make_player(resolve(TrainConfig(SPREAD, net="mlp", net_arg={"hidden_size": 4000})), envs)


def test_only_an_allocators_failure_is_reworded():
    with pytest.raises(EntityError, match="not enough memory"), explaining_allocators():
        th.empty(2**60, dtype=th.uint8)
    with pytest.raises(RuntimeError, match="negative"), explaining_allocators():
        th.empty(-1)

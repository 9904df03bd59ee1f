"""One run in several processes, which meet on this machine's loopback interface."""

import multiprocessing
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import psutil
import pytest
import torch as th
from torch.utils._pytree import tree_map_only

import entity_marl
from entity_envs import EntityError, make_vec
from entity_marl.training.launch import among_ranks
from policies import MAPPO, PQN
from tests.policies.learners import first_rollout, quick_model, spread
from tests.policies.skirmish import Skirmish
from tests.train.runs import assert_same_weights
from train.cli import main

pytestmark = pytest.mark.slow

BRIEF = {"worlds": 4, "algo_arg": {"n_steps": 10}, "eval_episodes": 4, "eval_every": 0, "gif": False, "check": False}
COMMAND = "-m train train particles/simple_spread --worlds 4 --eval-episodes 4 --eval-every 0 --no-gif --no-check"


def gradient_of(ranks, worlds):
    """Of PPO's loss on these worlds' part of one rollout, which is the same in every process. Agents die in it."""
    model = quick_model(MAPPO, make_vec(Skirmish, 4, seed=0), n_minibatches=1, n_steps=12)
    learner, parts = model.learner, []
    rollout = first_rollout(model)
    learner.rollout = [take_worlds(step, worlds) for step in rollout]
    learner._following = take_worlds(learner._following, worlds)
    learner.ranks = ranks
    model.policy.optimizer.step = lambda: parts.extend(each.grad for each in model.policy.parameters())
    list(learner.update())
    return th.cat([part.flatten() for part in parts if part is not None])


def take_worlds(tensors, worlds):
    return tree_map_only(th.Tensor, lambda tensor: tensor[worlds], tensors)


def test_the_ranks_gradient_is_that_of_one_process_on_the_same_data():
    with among_ranks(1, None) as alone:
        expected = gradient_of(alone, slice(4))
    with among_ranks(2, lambda ranks: gradient_of(ranks, slice(2, 4))) as ranks:
        gradient = gradient_of(ranks, slice(2))
    assert expected.norm() > 0.1
    th.testing.assert_close(gradient, expected, atol=1e-5, rtol=1e-3)


def weights_and_worlds(ranks, learner):
    model = quick_model(learner, spread(seed=ranks.rank), seed=ranks.rank, policy_kwargs={"normalize_obs": True})
    model.train_among(ranks)
    model.learn(3 * 10 * 12)
    return ranks.gathered((model.policy.state_dict(), model._last_obs["own"]))


@pytest.mark.parametrize("learner", [MAPPO, PQN])
def test_ranks_play_worlds_of_their_own_and_keep_equal_weights(learner):
    with among_ranks(2, lambda ranks: weights_and_worlds(ranks, learner)) as ranks:
        (first, its_worlds), (second, other_worlds) = weights_and_worlds(ranks, learner)
    th.testing.assert_close(first, second, atol=0, rtol=0)
    assert (its_worlds != other_worlds).any()


def test_a_run_counts_all_ranks_steps_and_resumes_with_any_number_of_them(tmp_path):
    run = entity_marl.train("particles/simple_spread", steps=400, processes=2, out=tmp_path / "run", **BRIEF)
    assert run.finished and run.metrics[-1]["steps"] == 400
    for steps, processes in ((800, 1), (1200, 2)):
        assert run.resume(steps=steps, processes=processes).metrics[-1]["steps"] == steps
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert not multiprocessing.active_children()


def test_another_learner_refuses_them_before_a_run_is_made(tmp_path):
    with pytest.raises(EntityError, match="QMIX"):
        entity_marl.train("particles/simple_spread", algo="qmix", processes=2, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def started(command, ending):
    process = subprocess.Popen([sys.executable, *command.split()], stderr=subprocess.PIPE, text=True)
    ending.callback(process.communicate)
    ending.callback(process.kill)
    return process


def test_when_a_rank_dies_the_other_stops_and_the_run_resumes(tmp_path):
    with ExitStack() as ending:
        leader = started(f"{COMMAND} --steps 5120 --processes 2 --out {tmp_path}/run", ending)
        while not list(tmp_path.glob("run/checkpoints/*.pt")):
            assert leader.poll() is None, leader.stderr.read()
            time.sleep(0.1)
        children = psutil.Process(leader.pid).children()
        [follower] = [child for child in children if "spawn_main" in " ".join(child.cmdline())]
        follower.kill()
        assert leader.wait(60) == 1
        assert "Another process of this run has stopped" in leader.stderr.read()
    assert not entity_marl.Run(tmp_path / "run").finished
    assert main(["resume", str(tmp_path / "run"), "--processes", "1"]) == 0
    assert entity_marl.Run(tmp_path / "run").metrics[-1]["steps"] == 5120


def test_two_nodes_of_torchrun_train_what_two_processes_do(tmp_path):
    """torchrun listens on every interface, so the nodes get a network of their own that has only loopback."""
    apart = ["unshare", "--map-root-user", "--net", "sh", "-ec"]
    if not shutil.which("unshare") or subprocess.run([*apart, "ip link set lo up"], check=False).returncode:
        pytest.skip("needs unshare and ip")
    torchrun = f"{sys.executable} -m torch.distributed.run --nnodes 2 --master-addr 127.0.0.1 --node-rank"
    first, second = (f"{torchrun} {node} {COMMAND} --steps 512 --out {tmp_path}/nodes" for node in range(2))
    both = f"ip link set lo up; export GLOO_SOCKET_IFNAME=lo; {first} & {second}; wait $!"
    subprocess.run([*apart, both], check=True, timeout=300)
    assert main([*COMMAND.split()[2:], "--steps", "512", "--processes", "2", "--out", str(tmp_path / "here")]) == 0
    assert_same_weights(tmp_path / "nodes", tmp_path / "here")

"""Updates on other devices. Torch's meta device holds no data, so it refuses a CPU tensor and any wait for a value."""

from copy import deepcopy

import numpy as np
import pytest
import torch as th
from torch.utils._pytree import tree_map_only

from entity_envs import EntityError, make_vec
from policies import MADDPG, QMIX, kernels, make_network, memory
from policies.devices import RUNS_PER_GPU, available_gpu_memory
from policies.layers import transformer
from policies.networks.registry import NETWORKS
from policies.team.common.experience import Step, View, as_tensor
from policies.team.common.replay import EpisodeReplay
from tests.policies.back_ends import without_tf32
from tests.policies.learners import OFF_POLICY, ON_POLICY, TEAM_LEARNERS, every_learner, first_rollout, quick_model
from tests.policies.samples import battle_spec, fit_for, random_obs
from tests.policies.skirmish import Skirmish


@pytest.fixture(autouse=True)
def full_precision():
    with without_tf32():
        yield


def briefly_trained(learner, device="cpu"):
    env, changes = make_vec(Skirmish, 2, seed=0), {"permuted_copies": 1} if learner in OFF_POLICY else {}
    return quick_model(learner, env, device=device, policy_kwargs={"normalize_obs": True}, **changes).learn(
        24 * env.n_agents
    )


def figures_of_an_update(model, device):
    """Moves the model and its data there. Only logging, which comes after an update, may wait for the device."""
    learner = model.learner
    if not isinstance(model, tuple(OFF_POLICY)):
        first_rollout(model)
        moved = tree_map_only(th.Tensor, lambda tensor: tensor.to(device), learner.rollout)
        learner.rollout = [new._replace(in_play=old.in_play) for new, old in zip(moved, learner.rollout, strict=True)]
    model.policy.to(device)
    model.policy.optimizer = th.optim.SGD(model.policy.parameters(), 1e-3, foreach=False)
    learner.read.device = th.device(device)
    if isinstance(model, tuple(OFF_POLICY)):
        learner.replay.device = th.device(device)
        return {name: value for name, value in learner.learn_from(learner.replay).items() if "/" not in name}
    return {name: value for name, value in list(learner.update())[1].items() if "/" not in name}


@every_learner
@pytest.mark.sampled(3)
def test_an_update_stays_on_its_device_and_never_waits_for_it(learner):
    model = briefly_trained(learner)
    figures = figures_of_an_update(model, "meta")
    assert figures and all(figure.is_meta for figure in figures.values())


def test_a_simulators_tensor_is_taken_on_whichever_device_it_is():
    elsewhere = th.empty(3, device="meta")  # DLPack refuses this device, as it does a GPU that isn't the current one.
    assert as_tensor(elsewhere) is elsewhere


def test_the_gpus_gru_never_waits_to_learn_where_episodes_start():
    with th.device("meta"):
        cell, x, starts = th.nn.GRUCell(4, 4), th.empty(5, 4), th.empty(5, dtype=th.bool)
    kernels.cuda.gru_sequence(x, cell, [2, 2, 1], None, starts).sum().backward()
    assert cell.bias_ih.grad.is_meta


def test_attention_takes_a_batch_in_parts_that_fit_cudas_grid(monkeypatch):
    block, x, mask = transformer.Block(2, 1), th.randn(65_540, 2, 2), th.rand(65_540, 2) < 0.7
    attend, batches = th.nn.functional.scaled_dot_product_attention, []

    def noting(queries, *others):
        batches.append(len(queries))
        return attend(queries, *others)

    monkeypatch.setattr(th.nn.functional, "scaled_dot_product_attention", noting)
    th.testing.assert_close(block(x, mask)[-10:], block(x[-10:], mask[-10:]))
    assert batches == [65_535, 5, 10]


def test_replay_that_fits_the_gpu_is_refused_if_its_checkpoint_would_not_fit_the_host(monkeypatch):
    monkeypatch.setattr(th.cuda, "mem_get_info", lambda device: (10**11, 10**11))
    monkeypatch.setattr(memory, "available_memory", lambda: 10**6)
    with pytest.raises(EntityError, match="The replay buffer needs 4 MB"):
        EpisodeReplay({"reward": np.zeros((), np.float32)}, 10, 10**6, False, th.device("cuda"))


def test_replay_leaves_room_for_the_runs_that_share_its_gpu(monkeypatch):
    monkeypatch.setattr(th.cuda, "mem_get_info", lambda device: (900, 1000))
    assert available_gpu_memory(th.device("cuda")) == 900
    monkeypatch.setenv(RUNS_PER_GPU, "4")
    replay = EpisodeReplay({"reward": np.zeros((), np.float32)}, 10, 32, False, th.device("cuda"))
    assert replay.n_bytes == 128 and replay.ring["reward"].is_cpu


@pytest.mark.cuda
def test_attention_takes_a_huge_batch_on_the_gpu():
    block, x, mask = transformer.Block(64, 3).cuda(), th.randn(70_000, 4, 64).cuda(), th.ones(70_000, 4).bool().cuda()
    whole = block(x, mask)
    whole.square().mean().backward()
    th.testing.assert_close(whole[-10:], block(x[-10:], mask[-10:]), atol=1e-4, rtol=1e-4)


@pytest.mark.cuda
@every_learner
def test_it_trains_on_the_gpu(learner):
    model = briefly_trained(learner, "auto")
    assert model.policy.device.type == "cuda" and model._n_updates > 0


@pytest.mark.cuda
@pytest.mark.parametrize("learner", [each for each in TEAM_LEARNERS if each is not MADDPG])  # Its noise differs.
def test_an_update_on_the_gpu_has_the_losses_of_one_on_the_cpu(learner):
    on_cpu, on_gpu = (figures_of_an_update(briefly_trained(learner), device) for device in ("cpu", "cuda"))
    th.testing.assert_close(on_gpu, on_cpu, check_device=False, atol=1e-3, rtol=1e-3)


@pytest.mark.cuda
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_on_the_gpu_has_the_scores_and_gradients_of_the_cpu(name):
    net, obs = (
        make_network(name, fit_for(name, battle_spec()), recurrent=True),
        random_obs(battle_spec(), 4, 8, dtype=th.float32),
    )

    def results(device):
        moved = deepcopy(net).to(device)
        scores, _ = moved({key: value.to(device) for key, value in obs.items()})
        return scores, th.autograd.grad(scores.square().mean(), list(moved.parameters()))

    th.testing.assert_close(results("cuda"), results("cpu"), check_device=False, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("learner", [*ON_POLICY, QMIX])
def test_choosing_actions_never_waits_for_the_device(learner):
    model = briefly_trained(learner)
    learner, view = model.learner, View(*map(dict, model.collector.view))
    model.policy.to("meta")
    learner.read.device, learner.memory, starts = th.device("meta"), None, th.zeros(2, dtype=th.bool)
    with th.no_grad():
        actions = learner.act(view, starts)
        learner.read.count(view)
        if isinstance(model, tuple(ON_POLICY)):
            rewards, cut_off = th.zeros(actions.shape), np.array([True, False])
            learner.observe(Step(view, actions, rewards, view, view, np.zeros(2, bool), cut_off, rewards))
    assert actions.is_meta

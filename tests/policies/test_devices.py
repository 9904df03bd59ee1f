"""Updates on other devices. Torch's meta device holds no data, so it refuses a CPU tensor and any wait for a value."""

from copy import deepcopy

import pytest
import torch as th
from torch.utils._pytree import tree_map_only

from entity_envs import make_vec
from policies import MADDPG, make_network
from policies.networks.registry import NETWORKS
from tests.policies.learners import OFF_POLICY, TEAM_LEARNERS, every_learner, first_rollout, quick_model
from tests.policies.samples import battle_spec, fit_for, random_obs
from tests.policies.skirmish import Skirmish

needs_cuda = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a CUDA GPU")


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
        learner.rollout = tree_map_only(th.Tensor, lambda tensor: tensor.to(device), learner.rollout)
    model.policy.to(device)
    model.policy.optimizer = th.optim.SGD(model.policy.parameters(), 1e-3, foreach=False)
    learner.read.device = th.device(device)
    if isinstance(model, tuple(OFF_POLICY)):
        learner.replay.device = th.device(device)
        return {name: value for name, value in learner.learn_from(learner.replay).items() if "/" not in name}
    return list(learner.update())[1]


@every_learner
def test_an_update_stays_on_its_device_and_never_waits_for_it(learner, monkeypatch):
    model = briefly_trained(learner)
    clip = th.nn.utils.clip_grad_norm_
    monkeypatch.setattr(th.nn.utils, "clip_grad_norm_", lambda weights, norm, foreach: clip(weights, norm))
    figures = figures_of_an_update(model, "meta")
    assert figures and all(figure.is_meta for figure in figures.values())


@needs_cuda
@every_learner
def test_it_trains_on_the_gpu(learner):
    model = briefly_trained(learner, "auto")
    assert model.policy.device.type == "cuda" and model._n_updates > 0


@needs_cuda
@pytest.mark.parametrize("learner", [each for each in TEAM_LEARNERS if each is not MADDPG])  # Its noise differs.
def test_an_update_on_the_gpu_has_the_losses_of_one_on_the_cpu(learner):
    on_cpu, on_gpu = (figures_of_an_update(briefly_trained(learner), device) for device in ("cpu", "cuda"))
    th.testing.assert_close(on_gpu, on_cpu, check_device=False, atol=1e-3, rtol=1e-3)


@needs_cuda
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

"""DCG, CASEC and CDS behave as the other learners do, and a network's own noise explores only when it should."""

import pytest
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from torch.overrides import TorchFunctionMode

import policies
from entity_envs import EntityError
from policies import MADDPG, QMIX, VDN
from policies.kernels import plain_torch
from policies.layers.base import Noisy
from policies.team.cds import CDS
from policies.team.dcg import DCG
from policies.team.dcg.casec import CASEC
from tests.policies.skirmish import briefly_trained, skirmish

OFTEN = {CDS: {"predictor_interval": 2, "predictor_epochs": 1}}


@pytest.mark.parametrize("learner", [DCG, CASEC, CDS])
def test_it_repeats_with_a_seed_and_acts_the_same_after_loading(learner, tmp_path):
    model, twin = (briefly_trained(learner, permuted_copies=1, **OFTEN.get(learner, {})) for _ in range(2))
    th.testing.assert_close(model.policy.state_dict(), twin.policy.state_dict(), atol=0, rtol=0)
    model.save(tmp_path / "model.zip")
    obs = skirmish().reset()
    for loaded in (policies.load(tmp_path / "model.zip"), learner.load(tmp_path / "model.zip", skirmish())):
        assert type(loaded) is learner
        assert (loaded.predict(obs)[0] == model.predict(obs)[0]).all()
    assert loaded.learn(90, reset_num_timesteps=False)._n_updates > model._n_updates


@pytest.mark.parametrize("learner", [DCG, CASEC])
def test_a_coordination_graph_moves_to_another_size_whole(learner, tmp_path):
    model = briefly_trained(learner)
    model.save(tmp_path / "model.zip")
    larger = policies.load(tmp_path / "model.zip", env=skirmish(n_agents=5, n_enemies=2))
    th.testing.assert_close(larger.policy.state_dict(), model.policy.state_dict())
    assert larger.learn(150)._n_updates > model._n_updates


def test_cds_refuses_to_move_to_another_team_size(tmp_path):
    briefly_trained(CDS).save(tmp_path / "model.zip")
    with pytest.raises(EntityError, match="agent_heads"):
        policies.load(tmp_path / "model.zip", env=skirmish(n_agents=4))


class NoWaiting(TorchFunctionMode):
    """Fails on any call that would wait for a GPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        assert name not in ("item", "tolist", "cpu", "numpy", "nonzero", "__bool__", "__int__", "__float__")
        if name in ("__getitem__", "__setitem__"):
            indices = args[1] if isinstance(args[1], tuple) else [args[1]]
            assert all(getattr(index, "dtype", None) != th.bool for index in indices)
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("learner", [QMIX, MADDPG, DCG, CASEC, CDS])
def test_an_update_never_reads_a_tensor_on_the_host(learner, monkeypatch):
    monkeypatch.setattr("entity_envs.vector.normalizer._as_arrays", lambda entities: None)
    model = briefly_trained(learner, "mlp", permuted_copies=1, **OFTEN.get(learner, {}))
    with plain_torch(), NoWaiting():  # The path that a GPU takes.
        figures = model.learner.learn_from(model.replay_buffer)
    assert all(th.as_tensor(figure).isfinite() for figure in figures.values())


@pytest.mark.parametrize("learner", [VDN, CDS])
def test_a_networks_noise_is_on_only_for_the_online_actor_while_epsilon_falls(learner):
    model, seen = briefly_trained(learner, world_steps=0, exploration_steps=30), set()

    class Predicts(BaseCallback):
        active = False

        def _on_step(self):
            self.active = True
            self.model.predict(self.locals["new_obs"])
            self.active = False
            return True

    def watch(name):
        def record(*_):
            use = "predict" if callback.active else "update" if model.policy.training else "collect"
            seen.add((name, use, model.world_steps < 30, network.noise.exploring))

        network = getattr(model.policy, name)
        network.noise = Noisy()
        getattr(network, "shared", network).input_layer.register_forward_hook(record)

    callback = Predicts()
    watch("actor"), watch("actor_target")
    model.learn(60 * 3, callback)
    assert {tuple(case) for *case, noisy in seen if noisy} == {("actor", "collect", True), ("actor", "update", True)}
    assert {("actor", "predict", True, False), ("actor", "update", False, False)} < seen
    assert ("actor_target", "update", True, False) in seen

"""Exported actors, run by onnxruntime beside the model itself."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch as th
from stable_baselines3 import PPO

import policies
from entity_envs import EntityError, EntityNormalize, make_vec
from policies.networks.registry import NETWORKS
from tests.policies.skirmish import briefly_trained, skirmish


def assert_plays_alike(path, model, env, steps=4):
    """`env` may be normalised; the file gets its raw observations."""
    session = onnxruntime.InferenceSession(path)
    memory = [
        np.zeros((env.num_envs, i.shape[1]), np.float32) for i in session.get_inputs() if i.name == "hidden_state"
    ]
    obs, state, starts = env.reset(), None, np.ones(env.num_envs, bool)
    for _ in range(steps):
        raw = env.get_original_obs() if isinstance(env, EntityNormalize) else obs
        remembered = {"hidden_state": memory[0] * ~starts[:, None]} if memory else {}
        actions, scores, *memory = session.run(None, raw | remembered)
        if state is None and hasattr(model.policy, "actor"):
            seen = model.policy.normalized(model.policy.obs_to_tensor(obs)[0])
            expected_scores, _ = model.policy.actor({key: value[None] for key, value in seen.items()})
            np.testing.assert_allclose(scores, expected_scores[0].detach(), atol=1e-4)
        expected, state = model.predict(obs, state, starts, deterministic=True)
        np.testing.assert_allclose([actions], [expected], atol=1e-5)
        np.testing.assert_allclose(memory, state or [], atol=1e-4)
        obs, _, starts, _ = env.step(actions)


@pytest.mark.parametrize("network", sorted(NETWORKS.keys() - {"big"}))
@pytest.mark.slow
def test_a_recurrent_actor_plays_alike_and_at_another_size_if_it_is_size_free(network, tmp_path):
    model, env = briefly_trained(policies.VDN, network), skirmish()
    policies.export_onnx(model, tmp_path / "actor.onnx")
    if NETWORKS[network].size_free:
        model.save(tmp_path / "model.zip")
        env = skirmish(n_agents=2, n_enemies=9)
        model = policies.load(tmp_path / "model.zip", env=env, device="cpu")
    assert_plays_alike(tmp_path / "actor.onnx", model, env)
    assert __file__.rpartition("/tests/")[0].encode() not in (tmp_path / "actor.onnx").read_bytes()


@pytest.mark.parametrize(
    ("learner", "continuous"),
    [(PPO, True), (policies.MADDPG, True), (policies.MaskedDQN, False), (policies.CDS, False)],
)
@pytest.mark.slow
def test_the_normaliser_and_the_bounds_of_a_box_are_built_in(learner, continuous, tmp_path):
    env = EntityNormalize(make_vec("particles/simple_tag", 2, 0, {"continuous_actions": continuous, "radius": 1.0}))
    model = learner(policies.EntityPolicy, env, device="cpu", seed=0)
    env.reset()
    env.training = False
    with th.no_grad():
        for parameter in model.policy.parameters():
            parameter.normal_(std=0.1)
    policies.export_onnx(model, tmp_path / "actor.onnx")
    assert_plays_alike(tmp_path / "actor.onnx", model, env)


def test_agents_that_choose_together_are_refused(tmp_path):
    with pytest.raises(EntityError, match="choose together"):
        policies.export_onnx(briefly_trained(policies.DCG), tmp_path / "actor.onnx")


@pytest.mark.slow
def test_a_network_that_computes_in_bfloat16_is_exported_in_float32(tmp_path):
    model = briefly_trained(policies.VDN, policy_kwargs={"network_kwargs": {"hidden_size": 16, "bfloat16": True}})
    policies.export_onnx(model, tmp_path / "actor.onnx")
    assert model.policy.actor.in_bfloat16
    model.policy.actor.in_bfloat16 = False
    assert_plays_alike(tmp_path / "actor.onnx", model, skirmish())
    assert [opset.version for opset in onnx.load(tmp_path / "actor.onnx").opset_import] == [18]


@pytest.mark.parametrize(("learner", "continuous"), [(PPO, False), (PPO, True), (policies.IPPO, False)])
@pytest.mark.slow
def test_a_sampled_export_draws_actions_as_often_as_the_model_does(learner, continuous, tmp_path):
    env = make_vec("particles/simple_spread", 1, 0, {"continuous_actions": continuous})
    options = {"network_kwargs": {"recurrent": learner is policies.IPPO}, "log_std_init": -1}
    model = learner(policies.EntityPolicy, env, device="cpu", seed=0, policy_kwargs=options)
    with th.no_grad():
        for parameter in model.policy.acting_network.parameters():
            parameter.add_(th.randn_like(parameter), alpha=0.1)
    model.play = "sampled"
    policies.export_onnx(model, tmp_path / "actor.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "actor.onnx")
    assert (
        session.get_modelmeta().custom_metadata_map.items() >= {"play": "sampled", "action": "sampled_action"}.items()
    )
    obs = {key: array[:1].repeat(12_000, 0) for key, array in env.reset().items()}
    if not continuous:
        obs["action_mask"][:, 2] = 0
    memory = {i.name: np.zeros((12_000, i.shape[1]), np.float32) for i in session.get_inputs() if i.name not in obs}
    best, sampled = session.run(["best_action", "sampled_action"], obs | memory)
    np.testing.assert_allclose(best, model.predict(obs, deterministic=True)[0], atol=1e-5)
    expected = model.predict(obs, deterministic=False)[0]
    if not continuous:
        assert 2 not in sampled
        sampled, expected = np.eye(5)[sampled], np.eye(5)[expected]
    np.testing.assert_allclose([sampled.mean(0), sampled.std(0)], [expected.mean(0), expected.std(0)], atol=0.035)


@pytest.mark.slow
def test_an_export_that_fails_half_way_leaves_the_earlier_one(tmp_path, monkeypatch):
    def fill_the_disk(program, path):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    (path := tmp_path / "actor.onnx").write_bytes(b"earlier")
    monkeypatch.setattr(th.onnx.ONNXProgram, "save", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        policies.export_onnx(PPO(policies.EntityPolicy, make_vec("particles/simple_spread", 1)), path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]

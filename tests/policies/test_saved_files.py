"""A saved model runs no code, and brings its own settings and statistics."""

import base64
import json
import os
import pickle
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO

import policies
from entity_envs import EntityError, EntityNormalize, make_vec
from entity_envs.spaces import take
from policies import defaults
from policies.networks.registry import NETWORKS
from tests.policies.learners import quick_model, spread
from tests.policies.test_defaults import compare


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def small_ppo(worlds, **arguments):
    return PPO(policies.EntityPolicy, worlds, n_steps=8, batch_size=32, n_epochs=1, seed=0, **arguments)


def rewritten(path, name, entry):
    with zipfile.ZipFile(path) as archive:
        files = {member: archive.read(member) for member in archive.namelist()}
    if isinstance(entry, bytes):
        entry = {":serialized:": base64.b64encode(entry).decode()}
    files["data"] = json.dumps(json.loads(files["data"]) | {name: entry})
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in files.items():
            archive.writestr(member, content)
    return path


@pytest.fixture
def saved(tmp_path):
    quick_model(policies.IPPO, spread()).save(tmp_path / "model.zip")
    return tmp_path / "model.zip"


@pytest.fixture
def module_with_a_trace(tmp_path, monkeypatch):
    (tmp_path / "strangers.py").write_text(f"open({str(tmp_path / 'trace')!r}, 'w').close()\nclass Policy: pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    assert not (tmp_path / "trace").exists()


@pytest.mark.parametrize("load", [policies.load, policies.IPPO.load])
@pytest.mark.parametrize("name", ["observation_space", "policy_kwargs", "anything"])
def test_a_zip_calls_nothing(saved, load, name, tmp_path):
    with pytest.raises(EntityError, match=rf"{name} holds \w+\.mkdir"):
        load(rewritten(saved, name, pickle.dumps(MakesAFolder(tmp_path / "trace"))))
    assert not (tmp_path / "trace").exists()


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        ("policy_class", b"cstrangers\nPolicy\n."),
        ("policy_kwargs", {"network": "strangers:Policy"}),
        ("policy_kwargs", {"critic_network": "hpn+strangers:Policy"}),
        ("policy_kwargs", b"cpolicies.sb3.extractor\nEntityExtractor\n(NVstrangers:Policy\ntR."),
    ],
)
def test_a_zip_imports_nothing(saved, name, entry, module_with_a_trace):
    with pytest.raises(EntityError, match="never run from a file"):
        policies.load(rewritten(saved, name, entry))


def test_an_environment_that_a_zip_names_is_not_made(saved, module_with_a_trace):
    assert policies.load(rewritten(saved, "env", "strangers:Game-v0")).env is None


def test_a_normalizer_a_replay_and_a_lone_policy_call_nothing(tmp_path):
    trap = MakesAFolder(tmp_path / "trace")
    (tmp_path / "trap.pkl").write_bytes(pickle.dumps(trap))
    th.save({"data": trap}, tmp_path / "trap.pth")
    for read in (
        lambda: EntityNormalize.load(tmp_path / "trap.pkl", spread()),
        lambda: quick_model(policies.VDN, spread()).load_replay_buffer(tmp_path / "trap.pkl"),
        lambda: policies.EntityPolicy.load(tmp_path / "trap.pth"),
    ):
        with pytest.raises(EntityError, match="mkdir"):
            read()
    assert not (tmp_path / "trace").exists()


def test_a_model_whose_schedule_is_code_plays_and_trains_only_if_trusted(tmp_path):
    model = quick_model(policies.IPPO, spread(), learning_rate=lambda remaining: 0.25)
    model.save(tmp_path / "model.zip")
    obs = spread(seed=0).reset()
    loaded = policies.load(tmp_path / "model.zip", env=spread())
    assert np.array_equal(loaded.predict(obs, deterministic=True)[0], model.predict(obs, deterministic=True)[0])
    with pytest.raises(EntityError, match=r"learning_rate was saved as code.*trust=True"):
        loaded.learn(1)
    for arguments, rate in (({"trust": True}, 0.25), ({"learning_rate": 0.5, "anneal": False}, 0.5)):
        trained = policies.load(tmp_path / "model.zip", env=spread(), **arguments).learn(1)
        assert trained.policy.optimizer.param_groups[0]["lr"] == rate


def test_a_failed_save_leaves_the_earlier_file(saved):
    before, model = saved.read_bytes(), quick_model(policies.IPPO, spread())
    model.unsavable = (each for each in ())
    with pytest.raises(TypeError):
        model.save(saved)
    assert saved.read_bytes() == before


@pytest.mark.parametrize("learner", [PPO, policies.MAPPO])
def test_a_model_keeps_its_settings_when_the_defaults_change(learner, tmp_path, monkeypatch):
    def worlds(n_agents=3):
        return spread(n_agents, seed=0, continuous_actions=True)

    model = learner(policies.EntityPolicy, worlds(), n_steps=16, seed=0).learn(1)
    model.save(tmp_path / "model.zip")
    monkeypatch.setitem(NETWORKS, "hpn", replace(NETWORKS["hpn"], defaults={"hidden_size": 7, "squash_rows": True}))
    for name in defaults.POLICY_DEFAULTS:
        monkeypatch.setitem(defaults.POLICY_DEFAULTS, name, False)
    policies.load(tmp_path / "model.zip", env=worlds(4)).save(tmp_path / "larger.zip")
    obs = worlds().reset()
    for loaded in (learner.load(tmp_path / "model.zip"), policies.load(tmp_path / "larger.zip", env=worlds())):
        np.testing.assert_allclose(
            loaded.predict(obs, deterministic=True)[0], model.predict(obs, deterministic=True)[0]
        )


def test_a_newer_format_is_refused_by_name(tmp_path):
    model = small_ppo(spread())
    model.observation_space.defaults["format"] += 1
    model.save(tmp_path / "model.zip")
    with pytest.raises(EntityError, match="Upgrade entity-marl"):
        policies.load(tmp_path / "model.zip")


def far_from_zero(seed=0):
    return make_vec(compare, 8, seed=seed, env_kwargs={"unit": 100})


@pytest.mark.parametrize("learner", [PPO, policies.IPPO])
def test_a_model_from_under_a_normalizer_scores_the_same_on_every_path(learner, tmp_path):
    worlds = EntityNormalize(far_from_zero())
    model = learner(policies.EntityPolicy, worlds, n_steps=16, seed=0).learn(1200)
    model.save(tmp_path / "model.zip")
    raw = far_from_zero(1).reset()
    expected = model.predict(worlds.normalize_obs(raw), deterministic=True)[0].tolist()
    assert set(expected) == {0, 1}
    score = policies.evaluate(model, far_from_zero(1), 200).mean_return
    assert score > 0.85
    for env in (None, far_from_zero(), EntityNormalize(far_from_zero())):
        loaded = policies.load(tmp_path / "model.zip", env=env)
        for obs in (raw, worlds.normalize_obs(raw)):
            assert [loaded.predict(take(obs, seat), deterministic=True)[0] for seat in range(8)] == expected
        assert policies.evaluate(loaded, EntityNormalize(far_from_zero(1)), 200).mean_return == score


def test_statistics_that_moved_after_sb3s_own_load_are_the_ones_saved(tmp_path):
    small_ppo(EntityNormalize(make_vec(compare, 8, seed=0))).learn(1).save(tmp_path / "first.zip")
    worlds = EntityNormalize(far_from_zero())
    PPO.load(tmp_path / "first.zip", env=worlds).learn(1).save(tmp_path / "second.zip")
    mean = policies.load(tmp_path / "second.zip").policy.normalizer.statistics()["own.mean"]
    assert mean == pytest.approx([500, 500], abs=30)


def test_a_team_learner_that_is_given_bare_worlds_goes_on_under_its_normalizer():
    model = quick_model(policies.IPPO, EntityNormalize(far_from_zero())).learn(80)
    model.set_env(far_from_zero(1))
    model.learn(80)
    assert model.get_env().statistics()["own.count"] == model.policy.normalizer.statistics()["own.count"] == 176

"""A user's network, as its tutorial shows it."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch as th

from entity_envs import EntityError, make_vec
from policies import CDS, MAPPO, export_onnx, make_network
from policies.layers.flat import FlatInput
from policies.networks.registry import NETWORKS, is_network_code, network_name, network_type, register_network
from tests.policies.samples import battle_spec, random_obs, shuffled
from tests.policies.skirmish import Skirmish
from tests.policies.test_export import assert_plays_alike

ROW_NET = "my_row_nets:row_net"


@pytest.fixture
def my_nets(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "tutorials" / "own-network.md").read_text()
    for module in ("my_nets", "my_row_nets"):
        (tmp_path / f"{module}.py").write_text(re.search(rf"# {module}.py\n(.*?)```", manual, re.DOTALL)[1])
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for module, name in (("my_nets", "max"), ("my_row_nets", "rows")):
        sys.modules.pop(module, None)
        NETWORKS.pop(name, None)


@pytest.mark.usefixtures("my_nets")
def test_the_manuals_network_works_by_import_path_by_name_and_with_another_head():
    assert is_network_code("my_nets:max_net") and not is_network_code("attention+hpn")
    assert network_name("my_nets:max_net + DPN") == "my_nets:max_net+dpn"
    assert "my_nets" not in sys.modules
    spec = battle_spec()
    obs = random_obs(spec, 4)
    reordered, actions = shuffled(spec, obs)
    for name in ["my_nets:max_net", "MAX", "max+dpn"]:
        net = make_network(name, spec, scale=2.0).double()
        assert network_type(name).equivariant and network_type(name).size_free
        th.testing.assert_close(net(reordered)[0], net(obs)[0][..., actions])


@pytest.mark.usefixtures("my_nets")
@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("dtype", [th.float32, th.float64], ids=["fused", "plain"])
def test_encoded_rows_pass_by_the_backbone_to_the_head(recurrent, dtype):
    spec = battle_spec()
    net, obs = make_network(ROW_NET, spec, recurrent, agent_id=True).to(dtype), random_obs(spec, 4, 3, dtype=dtype)
    scores, (agent, rows) = net(obs)[0], net.encode(obs)[0]
    expected = net.input_layer.embed["enemies"](obs["enemies"] * obs["enemies_mask"].unsqueeze(-1))
    th.testing.assert_close(rows["enemies"].x, expected)
    th.testing.assert_close(scores[..., 6:], (expected * net.heads["attack"].query(agent).unsqueeze(-2)).sum(-1))
    th.testing.assert_close(net.scores(net.features(obs)[0], obs), scores)
    kept = th.arange(4).unsqueeze(1) < th.tensor([4, 2, 1])
    packed = {key: value[kept] for key, value in obs.items()}
    th.testing.assert_close(net.scores(net.encode_packed(packed, [3, 2, 1, 1]), packed), scores[kept])


@pytest.mark.usefixtures("my_nets")
@pytest.mark.parametrize("learner", [MAPPO, CDS])
@pytest.mark.slow
def test_a_network_with_encoded_rows_trains_in_bfloat16_and_exports(learner, tmp_path):
    options = {"agent_id": True, "recurrent": True, "bfloat16": True}
    settings = {"n_steps": 10} if learner is MAPPO else {"batch_size": 2, "buffer_size": 8, "predictor_epochs": 1}
    worlds = make_vec(Skirmish, 2, seed=0)
    model = learner("EntityPolicy", worlds, policy_kwargs={"network": ROW_NET, "network_kwargs": options}, **settings)
    actor = getattr(model.policy.actor, "shared", model.policy.actor)
    before = actor.input_layer.embed["enemies"][0].weight.clone()
    model.learn(600)
    assert not th.equal(before, actor.input_layer.embed["enemies"][0].weight)
    actor.in_bfloat16 = False
    export_onnx(model, tmp_path / "model.onnx")
    assert_plays_alike(tmp_path / "model.onnx", model, worlds)


@pytest.mark.parametrize(
    ("name", "layer", "message"),
    [("HPN", FlatInput, "no built-in name"), ("a+b", FlatInput, "letters"), ("mine", th.nn.Linear, "InputLayer")],
)
def test_a_wrong_registration_is_refused(name, layer, message):
    before = dict(NETWORKS)
    with pytest.raises(EntityError, match=message):
        register_network(name, layer)
    assert before == NETWORKS


def test_a_backbone_that_a_network_lacks_is_refused(monkeypatch):
    monkeypatch.setitem(NETWORKS, "mine", replace(NETWORKS["mlp"], recurrent=None))
    assert network_type("mine").supports(recurrent=False) and not network_type("mine").supports(recurrent=True)
    with pytest.raises(EntityError, match="no backbone for recurrent=True"):
        make_network("mine", battle_spec(), recurrent=True)

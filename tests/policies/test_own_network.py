"""A user's network, as its tutorial shows it."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch as th

from entity_envs import EntityError
from policies import make_network
from policies.layers.flat import FlatInput
from policies.networks.registry import NETWORKS, is_network_code, network_name, network_type, register_network
from tests.policies.samples import battle_spec, random_obs, shuffled


@pytest.fixture
def my_nets(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "tutorials" / "own-network.md").read_text()
    (tmp_path / "my_nets.py").write_text(re.search(r"# my_nets.py\n(.*?)```", manual, re.DOTALL)[1])
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("my_nets", None)
    NETWORKS.pop("max", None)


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

"""The network that "auto" chooses, the steered rate, and the critic of a game without a state."""

from dataclasses import replace

import pytest
import torch as th
from stable_baselines3 import PPO

import policies
from entity_envs import EntityError, EntitySpec, Geometry, Group, Invariant, make_vec
from policies.networks.auto import first_with_options, networks_for
from policies.team.ppo.critic import PooledViews
from policies.team.ppo.steering import steered
from tests.policies.tasks import pick_weakest, sacrifice
from tests.policies.test_defaults import NEARBY, compare


@pytest.mark.parametrize(
    ("spec", "options", "network"),
    [
        (NEARBY, {}, "geo"),
        (NEARBY, {"recurrent": True}, "geo"),
        (NEARBY, {"hyper_size": 8}, "hpn"),
        (replace(NEARBY, geometry=None), {}, "hpn"),
        (replace(NEARBY, groups={"coins": Group(5000, ["dx", "dy"])}), {}, "hpn"),
        (EntitySpec(["x"], actions=[Invariant("push", 2)]), {}, "mlp"),
        (EntitySpec(["x", "y"], actions=[Invariant("push", 2)], geometry=Geometry(position=("x", "y"))), {}, "geo"),
    ],
)
def test_auto_follows_from_the_spec_and_the_options(spec, options, network):
    assert first_with_options(networks_for(spec), options) == network


def test_auto_names_an_option_that_none_of_its_networks_has():
    with pytest.raises(EntityError, match="hyper_size"):
        first_with_options(networks_for(NEARBY), {"hyper_sise": 8})


@pytest.mark.parametrize("learner", [policies.MAPPO, PPO])
def test_with_no_settings_a_model_learns_and_plays_at_another_size(learner, tmp_path):
    settings = {"n_steps": 32} if learner is PPO else {}
    model = learner(policies.EntityPolicy, make_vec(pick_weakest, 8, seed=0), seed=0, **settings).learn(2000)
    model.save(tmp_path / "model.zip")
    larger = make_vec(pick_weakest, 8, seed=1, env_kwargs={"targets": 12})
    assert policies.evaluate(policies.load(tmp_path / "model.zip", env=larger), larger, 100).mean_return > 0.95


@pytest.mark.parametrize("network", ["mlp", "hpn"])
@pytest.mark.parametrize(("options", "learns"), [({}, True), ({"residual": False}, False)])
def test_a_team_whose_hidden_layer_has_died_goes_on_learning(network, options, learns):
    worlds = make_vec(compare, 8, seed=0)
    policy_kwargs = {"network": network, "network_kwargs": options}
    model = policies.MAPPO("EntityPolicy", worlds, policy_kwargs=policy_kwargs, seed=0)
    th.nn.init.constant_(model.policy.actor.backbone.layers[0].bias, -1000)
    model.learn(2000)
    assert (policies.evaluate(model, worlds, 200).mean_return > 0.8) == learns


@pytest.mark.parametrize("stiffness", [0.005, 0.025, 0.4])
def test_steering_finds_the_rate_that_moves_a_policy_as_far_as_wanted(stiffness):
    """For small steps, the divergence grows as the square of the rate."""
    factor = th.tensor(1.0)
    for _ in range(40):
        factor = steered(factor, stiffness * factor**2, target=0.025)
    assert (stiffness * factor**2).item() == pytest.approx(0.025, rel=1e-3)


def test_a_policy_that_does_not_move_gets_a_bounded_rate():
    factor = 1.0
    for _ in range(200):
        factor = steered(factor, th.tensor(0.0), target=0.025)
    assert factor == 4


@pytest.mark.parametrize(("steered_kl", "rises"), [(10.0, True), (1e-9, False)])
def test_only_the_actors_rate_is_steered(steered_kl, rises):
    worlds = make_vec(compare, 4, seed=0)
    model = policies.MAPPO("EntityPolicy", worlds, steered_kl=steered_kl, anneal=False, seed=0).learn(4 * 32 * 3)
    actor, critic = (group["lr"] for group in model.policy.optimizer.param_groups)
    assert critic == pytest.approx(0.003)
    assert actor > 0.004 if rises else actor < 0.002


def test_a_rate_that_is_given_is_not_steered():
    model = policies.MAPPO("EntityPolicy", make_vec(compare, 4, seed=0), learning_rate=0.01, anneal=False).learn(384)
    assert [group["lr"] for group in model.policy.optimizer.param_groups] == [0.01, 0.01]


def test_pooled_views_are_of_the_living_teammates_in_any_order():
    pool, views = PooledViews(8), th.randn(1, 6, 8)
    alive = th.tensor([1, 1, 0, 1, 1, 1]).view(1, 6, 1)
    world_of_seat = th.tensor([0, 0, 0, 1, 1, 1])
    pooled = pool(views, alive, world_of_seat)

    order = th.tensor([5, 1, 3, 2, 0, 4])
    th.testing.assert_close(pool(views[:, order], alive[:, order], world_of_seat[order]), pooled[:, order])
    th.testing.assert_close(pool(views[:, :2], alive[:, :2], world_of_seat[:2]), pooled[:, :2])
    views[0, 1] += 1
    changed = (pool(views, alive, world_of_seat) != pooled).any(-1)
    assert changed.tolist() == [[True, True, True, False, False, False]]


@pytest.mark.filterwarnings("error")
def test_mappo_needs_no_state():
    model = policies.MAPPO("EntityPolicy", make_vec(sacrifice, 8, seed=0), seed=0).learn(4000)
    assert model.policy.critic.team_views is not None
    assert policies.evaluate(model, make_vec(sacrifice, 8, seed=1), 8).mean_return == 1

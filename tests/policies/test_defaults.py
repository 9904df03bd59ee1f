"""With its defaults, a learner can learn any ordinary game, whatever its units."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO

import entity_marl
import policies
from entity_envs import EntityError, EntitySpec, Geometry, Group, Invariant, make_vec, wrap
from policies.actions import actions_of
from policies.networks.registry import NETWORKS
from tests.policies.tasks import dial, scripted
from tests.released import duel

NEARBY = EntitySpec(
    ["fuel"], {"coins": Group(2, ["dx", "dy"])}, [Invariant("take", 2)], geometry=Geometry(("dx", "dy"))
)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_tells_an_entity_at_its_own_place_from_none(name):
    obs = {"own": th.ones(2, 1), "coins": th.zeros(2, 2, 2), "coins_mask": th.tensor([[1, 0], [0, 0]])}
    with_coin, without = policies.make_network(name, NEARBY)(obs)[0]
    assert (with_coin - without).abs().max() > 1e-3


def turn_scores(geometry, own, row, **options):
    names = ["x", "y", "z"][: len(row)]
    own_names = [name for vector in geometry.vectors for name in vector]
    spec = EntitySpec(
        own_names, {"goals": Group(1, names)}, [Invariant("turn", 2), Invariant("walk", 2)], geometry=geometry
    )
    th.manual_seed(0)
    obs = {"own": th.tensor([own]), "goals": th.tensor([[row]]), "goals_mask": th.ones(1, 1)}
    return policies.make_network("geo", spec, **options)(obs)[0][0, :2]


PLANE = Geometry(("x", "y"), [("hx", "hy")], {"walk": [(1, 0), (0, 1)]})
SPACE = Geometry(("x", "y", "z"), [("hx", "hy", "hz"), ("ux", "uy", "uz")], {"walk": [(1, 0, 0), (0, 1, 0)]})


@pytest.mark.parametrize(
    ("geometry", "own", "left", "right", "own_turned", "left_turned"),
    [
        (PLANE, [1.0, 0], [0.0, 1], [0.0, -1], [0.0, 1], [-1.0, 0]),
        (SPACE, [1.0, 0, 0, 0, 0, 1], [0.0, 1, 0], [0.0, -1, 0], [0.0, 1, 0, 0, 0, 1], [-1.0, 0, 0]),
    ],
)
def test_geo_tells_left_from_right_unless_a_mirror_is_declared(geometry, own, left, right, own_turned, left_turned):
    assert (turn_scores(geometry, own, left) - turn_scores(geometry, own, right)).abs().max() > 1e-3
    th.testing.assert_close(turn_scores(geometry, own, left), turn_scores(geometry, own_turned, left_turned))
    mirrored = replace(geometry, mirror=True)
    th.testing.assert_close(turn_scores(mirrored, own, left), turn_scores(mirrored, own, right))


def test_geo_tells_north_from_east_where_no_action_has_a_direction():
    geometry = replace(PLANE, directions={})
    east, north = turn_scores(geometry, [1.0, 0], [2.0, 0]), turn_scores(geometry, [0.0, 1], [0.0, 2])
    assert (east - north).abs().max() > 1e-3


@pytest.mark.parametrize(
    ("low", "high", "middle", "deviation"),
    [
        (18, 28, 23, 5),
        (-1, 1, 0, 1),
        (0, 0.002, 0.001, 0.001),
        (18, np.inf, 19, 1),
        (-np.inf, np.inf, 0, 1),
        (3, 3, 3, 1),
    ],
)
def test_exploration_starts_amid_a_box_and_spans_it(low, high, middle, deviation):
    actions = actions_of(gym.spaces.Box(low, high, (1,)), EntitySpec(actions=[Invariant("set")]))
    gaussian = actions.distribution(th.zeros(1, 1), {}, th.zeros(1)).distribution
    assert (gaussian.mean.item(), gaussian.stddev.item()) == pytest.approx((middle, deviation))


@pytest.mark.parametrize("learner", [PPO, policies.IPPO])
def test_a_box_far_from_zero_is_learned(learner):
    worlds = make_vec(lambda: dial(gym.spaces.Box(1000, 1100, (1,)), goal=1075), 8, seed=0)
    model = learner(policies.EntityPolicy, worlds, n_steps=16, learning_rate=5e-3, seed=0).learn(1500)
    assert policies.evaluate(model, worlds, 8).mean_return == 1


class Compare(gym.Env):
    """Say whether the second number is the larger. Guessing is right half of the time."""

    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, unit, pay):
        self.unit, self.pay = unit, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.numbers = self.unit * self.np_random.uniform(4, 6, 2).astype(np.float32)
        return self.numbers, {}

    def step(self, action):
        return self.numbers, self.pay * float(action == self.numbers.argmax()), True, False, {}


def compare(unit=1.0, pay=1.0):
    return wrap(Compare(unit, pay), EntitySpec(["first", "second"]), lambda raw: {"own": raw})


_REPLAY = {"steps_per_episode": 1, "exploration_steps": 1000}
QUICK = {
    policies.IPPO: {"n_steps": 16},
    policies.PQN: {"n_steps": 16},
    policies.VDN: _REPLAY,
    policies.QMIX: _REPLAY,
    policies.MADDPG: {"batch_size": 64, "train_freq": 8, "gradient_steps": 1},
    policies.MaskedDQN: {"learning_rate": 1e-3, "train_freq": 1, "buffer_size": 2000},
}


@pytest.mark.parametrize(("unit", "pay"), [(100, 1e-4), (0.01, 1e4)])
@pytest.mark.parametrize("learner", QUICK)
@pytest.mark.slow
def test_no_learner_depends_on_the_units_of_features_or_rewards(learner, unit, pay):
    worlds = make_vec(compare, 8, seed=0, env_kwargs={"unit": unit, "pay": pay})
    model = learner("EntityPolicy", worlds, seed=0, **QUICK[learner]).learn(1600)
    assert policies.evaluate(model, worlds, 200).mean_return / pay > 0.85


def test_stock_ppo_does_not_depend_on_the_units_of_features():
    worlds = make_vec(compare, 8, seed=0, env_kwargs={"unit": 100})
    model = PPO(policies.EntityPolicy, worlds, n_steps=16, seed=0).learn(1600)
    assert policies.evaluate(model, worlds, 200).mean_return > 0.85


@pytest.mark.parametrize(("algo", "learner"), [("mappo", policies.MAPPO), ("pqn", policies.PQN), ("vdn", policies.VDN)])
def test_a_class_learns_the_very_weights_that_a_run_does(algo, learner, tmp_path):
    run = entity_marl.train(compare, algo=algo, steps=600, worlds=4, eval_episodes=0, gif=False, out=tmp_path)
    model = learner("EntityPolicy", make_vec(compare, 4, seed=0), seed=0).learn(600)
    assert model._n_updates > 0
    th.testing.assert_close(model.policy.actor.state_dict(), run.model().policy.actor.state_dict())


def test_each_call_of_learn_lowers_the_rate_from_its_full_value():
    model = policies.IPPO("EntityPolicy", make_vec(compare, 2, seed=0), n_steps=5, learning_rate=0.008)
    rates = []
    model.policy.optimizer.register_step_pre_hook(lambda adam, *_: rates.append(adam.param_groups[0]["lr"]))
    model.learn(40).learn(40, reset_num_timesteps=False)
    assert rates[:: model.n_epochs * model.n_minibatches] == pytest.approx([0.006, 0.004, 0.002, 0.001] * 2)


def test_rewards_that_cancel_are_refused_unless_each_agent_learns_from_its_own():
    worlds = make_vec(duel.make, 4, seed=0)
    with pytest.raises(EntityError, match="rewards cancel"):
        policies.IPPO("EntityPolicy", worlds, n_steps=10).learn(10**6)
    assert policies.IPPO("EntityPolicy", worlds, n_steps=10, own_rewards=True).learn(80)._n_updates


def test_teammates_may_pass_rewards_around_before_the_team_earns_one():
    rewards = [(1, -1)] * 30 + [(1, 1)]
    assert policies.IPPO("EntityPolicy", make_vec(lambda: scripted(rewards), 2), n_steps=31).learn(124)._n_updates


def test_declared_rivals_never_share_a_reward():
    def rivals():
        teams = {"red": ["red_0"], "blue": ["blue_0"]}
        return wrap(duel.Duel(5), EntitySpec(["number"]), lambda raw: {"own": raw}, teams=teams)

    with pytest.raises(EntityError, match="teams red, blue would learn from one mean reward"):
        policies.VDN("EntityPolicy", make_vec(rivals, 2)).learn(1)


@pytest.mark.parametrize("name", ["geo", "self-attention", "updet", "sorted"])
def test_a_network_that_compares_all_pairs_refuses_a_crowd(name):
    with pytest.raises(EntityError, match=r"at most 4,096\. This spec has 5,000"):
        policies.make_network(name, replace(NEARBY, groups={"coins": Group(5000, ["dx", "dy"])}))

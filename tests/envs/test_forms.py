"""Declaring and wrapping categories, links, hybrid actions and turns."""

import json
import warnings
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from pettingzoo.classic.connect_four import connect_four
from pettingzoo.test import parallel_api_test

from entity_envs import (
    BatchedGame,
    Block,
    Category,
    EntityError,
    EntitySpec,
    Geometry,
    Group,
    Invariant,
    Layout,
    Link,
    Paired,
    Targeted,
    check,
    make_vec,
    spec_of,
    wrap,
)
from entity_envs.random_play import random_actions
from entity_envs.vector.normalizer import Normalizer
from tests.train import bazaar
from train.bench.arena import forms

SHOP = EntitySpec(
    groups={"jobs": Group(3, []), "machines": Group(2, ["load"])},
    links={"fit": Link("jobs", "machines", ["time"])},
    actions=[Invariant("wait"), Paired("assign", "fit")],
)
ROWS = {"jobs": np.zeros((3, 0)), "machines": np.zeros((2, 1))}


class Echo(gym.Env):
    """It shows one observation, and keeps the action that it was sent."""

    observation_space = spaces.Dict()

    def __init__(self, actions, shown=None, info=None):
        self.action_space, self._shown, self._info = actions, shown or {}, info or {}

    def reset(self, seed=None, options=None):
        return self._shown, self._info

    def step(self, action):
        self.sent = action
        return self._shown, 0.0, True, False, self._info


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Group(2, {"x": 1, "kind": 12}), r'Category\("kind", 12\)'),
        (lambda: EntitySpec({"x", "y"}), "must be a list"),
        (lambda: EntitySpec([Category("kind", 3)], {"a": Group(1, [Category("kind", 4)])}), "both 3 and 4 kinds"),
        (lambda: Category("kind", 10**6), "at most 10,000"),
        (lambda: replace(SHOP, links={"fit": Link("jobs", "machine")}), "machines"),
        (lambda: replace(SHOP, links={"jobs": Link("jobs", "jobs")}), "clashes"),
        (lambda: replace(SHOP, actions=[Paired("assign", "jobs")]), "link"),
        (lambda: replace(SHOP, groups={"jobs": Group(300, []), "machines": Group(300, [])}), "at most 65,536"),
        (lambda: Geometry(("x", "y", "z"), angles=["yaw"]), "in a plane"),
        (lambda: EntitySpec([Category("x", 3), "y"], geometry=Geometry(position=("x", "y"))), "is a Category"),
    ],
)
def test_a_wrong_declaration_is_refused_with_its_cause(make, message):
    with pytest.raises(EntityError, match=message):
        make()


def test_a_spec_with_every_form_survives_json():
    spec = spec_of(bazaar.make())
    again = EntitySpec.from_dict(json.loads(json.dumps(spec.to_dict())))
    assert (again, again.geometry, again.continuous) == (spec, spec.geometry, ("push",))
    assert spec.differences(spec_of(bazaar.make(categories=False))) == ["categories are {}, not {'kind': 5}"]


@pytest.mark.parametrize("kind", [12, -1, 2.5])
def test_a_visible_category_must_hold_one_of_its_kinds(kind):
    spec = EntitySpec(groups={"items": Group(2, [Category("kind", 12)])})
    shown = {"items": [[3], [kind]]}
    wrap(Echo(spaces.Discrete(2), shown | {"items_mask": [1, 0]}), spec, dict).reset()
    with pytest.raises(EntityError, match=r"'kind' of 'items' row 1 .* from 0 to 11"):
        wrap(Echo(spaces.Discrete(2), shown), spec, dict).reset()


def test_a_normaliser_leaves_categories_and_angles_and_centres_no_odd_feature():
    obs = {key: th.as_tensor(array) for key, array in make_vec(bazaar.make, 8, 0).reset().items()}
    obs["own"] = obs["own"] * 5 + obs["alive"] * 3
    normalizer = Normalizer(spec_of(bazaar.make()))
    normalizer.update(obs)
    heading, spin, kind = normalizer(obs)["own"].T
    assert th.equal(heading, obs["own"][:, 0]) and th.equal(kind, obs["own"][:, 2])
    assert th.equal(spin.sign(), obs["own"][:, 1].sign()) and spin.abs().max() < obs["own"][:, 1].abs().max()


@pytest.mark.parametrize(("name", "is_noticed"), [("kind", True), ("f3", True), ("declared", False)])
def test_check_notices_an_undeclared_category(name, is_noticed):
    feature = Category(name, 12) if name == "declared" else name
    spec = EntitySpec([feature, "rounds left"], {"items": Group(8, ["x", feature])})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check(wrap(forms.orders().unwrapped, spec, dict))
    assert [f"Category({name!r}, 12)" in str(each.message) for each in caught] == [True] * is_noticed


@pytest.mark.parametrize("given_mask", [{}, {"action_mask": np.ones(7)}])
def test_a_pair_is_legal_only_if_it_and_both_its_rows_are_visible(given_mask):
    shown = ROWS | {"jobs_mask": [1, 0, 1], "fit": np.ones((3, 2, 1)), "fit_mask": [[0, 1], [1, 1], [1, 1]]}
    obs, _ = wrap(Echo(spaces.Discrete(7), shown | given_mask), SHOP, dict).reset()
    legal = [name for name, flag in zip(SHOP.action_names(), obs["action_mask"], strict=True) if flag]
    assert legal == ["wait", "assign fit[0, 1]", "assign fit[2, 0]", "assign fit[2, 1]"]


def test_a_link_may_have_fewer_rows_or_lie_in_a_flat_vector():
    fewer = ROWS | {"jobs": np.zeros((2, 0)), "fit": np.arange(4).reshape(2, 2, 1)}
    obs, _ = wrap(Echo(spaces.Discrete(7), fewer), SHOP, dict).reset()
    assert (obs["fit"].ravel().tolist(), obs["fit_mask"].ravel().tolist()) == ([0, 1, 2, 3, 0, 0], [1, 1, 1, 1, 0, 0])
    entities = Layout([Block("machines"), Block("fit")]).reader(SHOP)(np.arange(8))
    assert entities["fit"][..., 0].tolist() == [[2, 3], [4, 5], [6, 7]]


def test_a_gymnasium_graph_keeps_its_edges():
    spec = EntitySpec(groups={"towns": Group(4, ["size"])}, links={"roads": Link("towns", "towns", ["length"])})

    def observe(ends):
        graph = spaces.GraphInstance(np.ones((3, 1)), np.array([[5.0], [7.0]]), np.array(ends))
        return wrap(Echo(spaces.Discrete(2), {"towns": graph.nodes, "roads": graph}), spec, dict).reset()[0]

    obs = observe([[0, 1], [2, 0]])
    assert np.argwhere(obs["roads_mask"]).tolist() == [[0, 1], [2, 0]]
    assert obs["roads"][obs["roads_mask"] != 0].tolist() == [[5], [7]]
    with pytest.raises(EntityError, match="two edges"):
        observe([[0, 1], [0, 1]])
    with pytest.raises(EntityError, match="outside"):
        observe([[0, 1], [0, 4]])


def test_a_hybrid_action_has_the_specs_order_and_reaches_the_game_in_its_own_form():
    game = spaces.Dict(z=spaces.Discrete(3, start=1), speed=spaces.Box(0, 9, (1, 2)), a=spaces.Discrete(2))
    parts = {"z": [Targeted("go", "rows")], "speed": [Invariant("speed", 2)], "a": [Invariant("a", 2)]}
    spec = EntitySpec(groups={"rows": Group(3, [])}, actions=parts)
    shown = {"rows": np.zeros((3, 0))}
    for mask in ({"z": [1, 0, 1], "a": [0, 1], "speed": None}, {"z": [1, 0, 1], "a": [0, 1]}):
        env = wrap(Echo(game, shown, {"action_mask": mask}), spec, dict)
        assert env.reset()[0]["action_mask"].tolist() == [1, 0, 1, 1, 1, 0, 1]
    env.step(np.array([2, 0.5, 7, 1], np.float32))
    sent = env.unwrapped.sent
    assert sent in game and (sent["z"], sent["speed"].tolist(), sent["a"]) == (3, [[0.5, 7]], 1)
    assert env.action_space.sample() in env.action_space
    with pytest.raises(EntityError, match="outside"):
        env.step(np.array([1.5, 0, 0, 0]))
    own_mask = wrap(Echo(game, shown | {"action_mask": [0, 1, 1, 1, 0]}), spec, dict).reset()[0]["action_mask"]
    assert own_mask.tolist() == [0, 1, 1, 1, 1, 1, 0]


def test_a_nested_tuple_needs_no_declared_actions():
    game = spaces.Tuple([spaces.Discrete(3), spaces.Tuple([spaces.Box(0, 30), spaces.Box(0, 700)])])
    env = wrap(Echo(game), EntitySpec(), dict)
    env.reset()
    env.step(np.array([2, 15, 400], np.float32))
    assert env.unwrapped.sent == (2, (15, 400))


def test_a_batched_game_gets_a_hybrid_action_by_part():
    class Batch(BatchedGame):
        n_worlds, agents = 2, ("one",)

        def action_space(self, agent):
            return spaces.Dict(pick=spaces.Discrete(3), speed=spaces.Box(0, 1))

        def reset(self, seed):
            return [np.zeros((2, 1))]

        restart = reset

        def step(self, actions):
            [self.sent] = actions
            return self.reset(None), np.zeros((2, 1)), np.zeros(2, bool), np.zeros(2, bool)

    game = Batch()
    worlds = make_vec(lambda n_worlds: wrap(game, EntitySpec(["x"]), lambda raw: {"own": raw}), 2)
    worlds.reset()
    worlds.step(np.array([[2, 0.25], [0, 0.5]], np.float32))
    assert (game.sent["pick"].tolist(), game.sent["speed"].tolist()) == ([2, 0], [[0.25], [0.5]])
    assert game.sent["pick"].dtype == np.int64


def test_a_game_with_every_form_passes_the_checks():
    with warnings.catch_warnings(action="error"):
        check(bazaar.make())
        check(forms.couriers())


def test_a_waiting_agent_is_paid_only_what_the_game_pays_it_and_its_history_stands_still():
    worlds = make_vec(forms.couriers, 1, 0, frames=2)
    obs, rng = worlds.reset(), np.random.default_rng(0)
    last_seen, compared = {}, 0
    for _ in range(39):
        for seat in np.flatnonzero(obs["alive"]):
            if seat in last_seen:
                np.testing.assert_array_equal(obs["parcels"][seat, :, 2:4], last_seen[seat])
                compared += 1
            last_seen[seat] = obs["parcels"][seat, :, :2]
        obs, rewards, _, _ = worlds.step(random_actions(obs, spec_of(worlds), worlds.action_space, rng))
        np.testing.assert_array_equal(rewards == 0, worlds.last_step.waiting[0])
    assert compared > 10


def connect(**options):
    spec = EntitySpec([f"cell {index}" for index in range(84)], {}, [Invariant("drop", 7)])
    return wrap(connect_four.env(), spec, lambda raw: {"own": raw["observation"].ravel()}, **options)


def test_a_turn_based_game_plays_as_pettingzoos_own_loop_does():
    rng, bare, env = np.random.default_rng(0), connect_four.env(), connect()
    for seed in range(5):
        bare.reset(seed)
        obs, _ = env.reset(seed)
        returns, expected = dict.fromkeys(env.agents, 0), dict.fromkeys(env.agents, 0)
        for agent in bare.agent_iter():
            seen, reward, ended, _, _ = bare.last()
            expected[agent] += reward
            action = None if ended else rng.choice(np.flatnonzero(seen["action_mask"]))
            bare.step(action)
            if not ended:
                assert [name for name in obs if obs[name]["alive"]] == [agent]
                np.testing.assert_array_equal(obs[agent]["own"], seen["observation"].ravel())
                np.testing.assert_array_equal(obs[agent]["action_mask"], seen["action_mask"])
                obs, rewards, _, _, infos = env.step({agent: action})
                returns = {name: returns[name] + rewards[name] for name in returns}
        assert not env.agents and returns == expected
        assert {name: info["won"] for name, info in infos.items()} == {name: r > 0 for name, r in expected.items()}


def test_one_side_of_a_turn_based_game_is_a_parallel_game():
    with warnings.catch_warnings(action="error"):
        check(connect(team="player_1", others="random"))
        check(connect(), teams=["player_0", "player_1"])
    parallel_api_test(connect(team="player_1", others="random"), 50)

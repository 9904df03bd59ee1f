"""Turning the world turns geo's moves and changes nothing else, also through a normaliser and in any unit."""

import itertools
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import PPO

import policies
from entity_envs import (
    EntityError,
    EntityNormalize,
    EntitySpec,
    Geometry,
    Group,
    Invariant,
    Pooled,
    Targeted,
    make_vec,
    wrap,
)
from entity_envs.vector.normalizer import Normalizer
from policies import MADDPG, MAPPO, VDN, make_network
from policies.kernels import nearest_members, plain_torch
from policies.layers.vectors import Vectors
from policies.networks.registry import NETWORKS, make_critic
from policies.team.common.experience import as_tensors
from policies.team.maddpg.policy import LocalCritic
from tests.policies.learners import quick_model, spread
from tests.policies.samples import quick, random_obs, shuffled
from tests.policies.skirmish import briefly_trained, skirmish
from tests.policies.test_export import assert_plays_alike

COMPASS = [(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)]


def axes(name, dimensions):
    return [name + axis for axis in "xyz"[:dimensions]]


@st.composite
def geometric_specs(draw):
    """In 2 or 3 dimensions. Any group may lack a position, and features come in any order."""
    n = draw(st.sampled_from([2, 3]))
    offset, velocity, position = (axes(name, n) for name in ("d", "v", "p"))

    def features():
        parts = draw(st.lists(st.sampled_from([offset, velocity, ["health"], ["a", "b"]]), unique_by=tuple))
        return draw(st.permutations([name for part in parts for name in part]))

    groups = {
        name: Group(draw(st.integers(0, 4)), features()) for name in draw(st.sets(st.sampled_from(["a.b", "items"])))
    }
    groups["foes"] = Group(draw(st.integers(0, 4)), [*offset, *velocity, "health"])
    moves = draw(
        st.sampled_from([np.eye(n), np.r_[np.eye(n), -np.eye(n), np.zeros((1, n))], np.tile(np.eye(n), (2, 1))])
    )
    actions = [Invariant("move", len(moves)), Invariant("wait", 2), Targeted("hit", "foes", 2), Pooled("pass", "foes")]
    geometry = Geometry(offset, [velocity], {"move": moves}, position, fixed=[np.arange(n)] * draw(st.integers(0, 1)))
    return EntitySpec([*features(), *position], groups, actions, n_agents=3, geometry=geometry)


def turned(spec, obs, matrix):
    """The observation with each vector multiplied by `matrix`, and positions turned about the centre."""
    obs, geometry = dict(obs), spec.geometry
    for key, names in spec.features.items():
        obs[key] = obs[key].clone()
        for vector in geometry.among(names):
            columns, centre = [names.index(name) for name in vector], 0
            if vector == geometry.position:
                centre = th.tensor(geometry.centre).to(obs[key])
            obs[key][..., columns] = (obs[key][..., columns] - centre) @ th.as_tensor(matrix).to(obs[key]).T + centre
    return obs


def with_turned_constants(spec, matrix):
    geometry = spec.geometry
    directions = {name: np.array(each) @ matrix.T for name, each in geometry.directions.items()}
    return replace(
        spec, geometry=replace(geometry, directions=directions, fixed=[matrix @ each for each in geometry.fixed])
    )


def built(spec, name="geo", **options):
    th.manual_seed(0)
    return make_network(name, spec, hidden_size=12, **options).double()


@quick
@given(spec=geometric_specs(), recurrent=st.booleans(), mirrored=st.booleans(), crowded=st.booleans())
def test_any_turn_or_mirror_and_any_order_leave_the_scores_alone(spec, recurrent, mirrored, crowded):
    matrix = np.linalg.qr(th.randn(*[spec.geometry.dimensions] * 2).double().numpy())[0]
    matrix[0] *= np.sign(np.linalg.det(matrix)) * (-1 if mirrored else 1)
    spec = replace(spec, geometry=replace(spec.geometry, mirror=mirrored))
    obs = random_obs(spec, 3, 4)
    if crowded:  # Rows on top of each other, and on top of the agent.
        obs["foes"][..., 1:, :], obs["foes"][0] = obs["foes"][..., :1, :].clone(), 0
    net = built(spec, recurrent=recurrent)
    scores, _ = net(obs)
    other, actions = shuffled(spec, turned(spec, obs, matrix))
    turned_scores, _ = built(with_turned_constants(spec, matrix), recurrent=recurrent)(other)
    th.testing.assert_close(turned_scores, scores[..., actions], atol=1e-5, rtol=1e-5)
    scores.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in net.parameters() if weight.grad is not None)


def room(**geometry):
    own = ["vx", "vy", "x", "y"]
    geometry = Geometry(("dx", "dy"), [("vx", "vy")], {"move": COMPASS}, ("x", "y"), **geometry)
    return EntitySpec(own, {"foes": Group(3, ["dx", "dy"])}, [Invariant("move", 5)], geometry=geometry)


QUARTER, FLIP_X, FLIP_Y = np.array([[0, -1], [1, 0]]), np.diag([-1, 1]), np.diag([1, -1])


@pytest.mark.parametrize(
    ("geometry", "options", "kept"),
    [
        ({}, {}, [True, False, False]),
        ({"mirror": True}, {}, [True, True, True]),
        ({"mirror": True, "walls": [(2, 6), (-1, 3)]}, {}, [True, True, True]),
        ({"mirror": True, "walls": [(2, 6), (0, 1)]}, {}, [False, True, True]),
        ({"mirror": True, "fixed": [(3, 0)]}, {}, [False, False, True]),
        ({"mirror": True}, {"rotation": False}, [False, False, False]),
    ],
)
def test_exactly_the_symmetries_of_the_walls_and_fixed_directions_remain(geometry, options, kept):
    spec = room(**geometry)
    net, obs = built(spec, **options), random_obs(spec, 20)
    obs["own"][:, 2:] = obs["own"][:, 2:] / 3 + th.tensor(spec.geometry.centre)
    critic, found = make_critic("geo", spec, **options).double(), []
    for matrix in (QUARTER, FLIP_X, FLIP_Y):
        goes_to = [COMPASS.index(tuple(matrix @ move)) for move in COMPASS]
        found.append(th.allclose(net(turned(spec, obs, matrix))[0][:, goes_to], net(obs)[0], atol=1e-6))
        assert th.allclose(critic(turned(spec, obs, matrix))[0], critic(obs)[0], atol=1e-6) == found[-1]
    assert found == kept


def test_an_agent_that_sees_nothing_still_prefers_some_direction():
    spec = room(walls=[(0, 1), (0, 1)])
    obs = random_obs(spec, 1, visible=0) | {"own": th.tensor([[0, 0, 0.1, 0.7]]).double()}
    assert len(set(built(spec)(obs)[0][0, 1:].tolist())) == 4


def test_features_that_each_measure_a_direction_add_up_to_a_vector():
    flags = dict(zip(["west", "east", "south", "north"], COMPASS[1:], strict=True))
    read = Vectors(Geometry(("dx", "dy"), [flags]), ["health", *flags])
    own = th.tensor([[7.0, 1, 0, 1, 1], [8, 1, 1, 1, 1], [9, 0, 0, 0, 0]])
    assert read(own.T).movedim(-1, 0).tolist() == [[[-1, 0]], [[0, 0]], [[0, 0]]]
    assert read.scalars(own.T).T.tolist() == [[7, 3], [8, 4], [9, 0]]


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("sizes", [[1], [0, 3], [70, 0, 2, 1]])
def test_the_nearest_member_is_that_of_a_search_by_hand(dimensions, sizes):
    points, visible = th.randn(2, 3, sum(sizes), dimensions).round(decimals=1), th.rand(2, 3, sum(sizes)) < 0.7
    group_of, expected = np.repeat(range(len(sizes)), sizes), th.full((*visible.shape, len(sizes)), 1e9)
    for *sample, row in np.ndindex(visible.shape):
        distances = np.linalg.norm(points[*sample] - points[*sample, row], axis=1)
        for member in np.flatnonzero(visible[*sample]):
            if member != row:
                place = *sample, row, group_of[member]
                expected[place] = min(expected[place].item(), distances[member].item())
    th.testing.assert_close(nearest_members(points, visible, sizes), expected)
    with plain_torch():
        th.testing.assert_close(nearest_members(points, visible, sizes), expected)


def test_a_row_learns_whether_an_ally_is_nearer_to_it():
    groups = {"allies": Group(2, ["dx", "dy"]), "goals": Group(1, ["dx", "dy"])}
    layer = make_network("hpn", EntitySpec([], groups, geometry=Geometry(("dx", "dy"))), relations=True).input_layer
    rows = {
        "allies": (th.tensor([[3.0, 1], [3, 4]]), th.tensor([True, False])),
        "goals": (th.tensor([[3.0, 4]]), th.tensor([True])),
    }
    related = layer.related({name: policies.layers.base.Rows(*part) for name, part in rows.items()})
    seen = dict(zip(layer.spec.groups["goals"].features, related["goals"].x[0].tolist(), strict=True))
    assert seen["distance to allies"] == pytest.approx(3)
    assert seen["my lead over allies"] == pytest.approx(np.tanh(4 * (3 - 5)))
    assert (seen["distance to goals"], seen["my lead over goals"]) == (3, 1)


@pytest.mark.parametrize("name", [*NETWORKS, "updet+hpn", "attention+dpn"])
def test_relations_go_with_any_input_layer_and_keep_its_symmetry(name):
    spec = skirmish().observation_space.spec
    net, obs = built(spec, name, relations=True), random_obs(spec, 2, 5)
    reordered, actions = shuffled(spec, obs)
    scores, _ = net(obs)
    if policies.networks.registry.network_type(name).equivariant:
        th.testing.assert_close(net(reordered)[0], scores[..., actions])
    th.testing.assert_close(net.scores(net.features(obs)[0], obs), scores)
    assert sum(map(th.numel, net.parameters())) > sum(map(th.numel, built(spec, name, relations=False).parameters()))


@pytest.mark.parametrize(
    ("name", "options"), [("geo", {}), ("geo", {"relations": False}), ("hpn", {"relations": True})]
)
def test_without_a_geometry_it_is_refused_with_advice(name, options):
    with pytest.raises(EntityError, match=r"no geometry.*geometry=Geometry\(offset="):
        make_network(name, replace(room(), geometry=None), **options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"offset": "dx"}, "2 or 3 features"),
        ({"offset": ("dx", "dz")}, "Unknown feature in the geometry: 'dz'"),
        ({"vectors": ("vx", "vy")}, "each of the vectors must be 2"),
        ({"vectors": [("vx", "dy")]}, "twice"),
        ({"offset": ("dx", "vx"), "vectors": []}, "lacks"),
        ({"directions": {"mvoe": COMPASS}}, "Did you mean 'move'"),
        ({"directions": {"move": COMPASS[1:]}}, "size 5 but 4 directions"),
        ({"directions": {"move": [(0, 0, 1)] * 5}}, "2 finite numbers"),
        ({"walls": [(1, 0), (0, 1)]}, "least, greatest"),
        ({"position": (), "centre": (), "walls": [(0, 1), (0, 1)]}, "position must be named"),
    ],
)
def test_a_wrong_geometry_is_named(changes, message):
    with pytest.raises(EntityError, match=message):
        replace(room(), geometry=replace(room().geometry, **changes))


def test_geometry_is_saved_with_a_spec_but_is_no_part_of_its_identity():
    spec = room(walls=[(0, 4), (0, 2)], fixed=[(1, 0)])
    assert EntitySpec.from_dict(spec.to_dict()).geometry == spec.geometry
    assert spec == replace(spec, geometry=None)
    assert hash(spec) == hash(replace(spec, geometry=None))


class Fetch(gym.Env):
    """Walk to the goal in a room of `unit` by `unit`, whose corner is at (unit, unit)."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (6,))

    def __init__(self, unit, box):
        self.unit, self.action_space = unit, gym.spaces.Box(-1, 1, (2,)) if box else gym.spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.place, self.goal), self.move, self.time = self.np_random.random((2, 2)), np.zeros(2), 0
        return self.observe(), {}

    def step(self, action):
        before, self.move = (
            np.linalg.norm(self.goal - self.place),
            np.array(action if np.ndim(action) else COMPASS[action]) / 10,
        )
        self.place, self.time = (self.place + self.move).clip(0, 1), self.time + 1
        return self.observe(), 10 * (before - np.linalg.norm(self.goal - self.place)), False, self.time == 4, {}

    def observe(self):
        return np.r_[self.move, self.place + 1, self.goal - self.place] * self.unit


def fetch(unit=1, box=False, seed=0):
    directions = np.eye(2) if box else COMPASS
    geometry = replace(room(walls=[(unit, 2 * unit)] * 2).geometry, directions={"move": directions})
    spec = replace(room(), actions=[Invariant("move", len(directions))], geometry=geometry)
    return make_vec(lambda: wrap(Fetch(unit, box), spec, lambda raw: {"own": raw[:4], "foes": [raw[4:]]}), 8, seed)


@pytest.mark.parametrize("plain", [False, True])
def test_normalising_commutes_with_turning_and_keeps_the_ratios_of_lengths(plain):
    spec = replace(
        room(centre=(5, 7)),
        groups={"foes": Group(3, ["dx", "dy", "vx", "vy", "health"]), "far": Group(2, ["dx", "dy"])},
    )
    normalizer, obs = Normalizer(spec), random_obs(spec, 50, dtype=th.float32)
    obs |= {"foes": obs["foes"] * th.tensor([1, 9, 2, 1, 3]) + 4, "far": obs["far"] * 1000}
    matrix = np.array([[0.6, -0.8], [0.8, 0.6]])
    with plain_torch() if plain else th.no_grad():
        normalizer.update(obs)
        seen = normalizer(obs)
        th.testing.assert_close(
            normalizer(turned(spec, obs, matrix)), turned(spec.normalized(), seen, matrix), atol=1e-4, rtol=1e-4
        )
    shown = {key: obs[f"{key}_mask"] != 0 for key in spec.groups}
    offsets, raw = (th.cat([each[key][shown[key]][:, :2] for key in shown]) for each in (seen, obs))
    th.testing.assert_close(offsets, raw / raw.square().mean().sqrt())
    assert seen["foes"][shown["foes"]][:, 4].mean().item() == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("network", ["geo", "hpn"])
@pytest.mark.parametrize("learner", [PPO, MAPPO])
def test_a_game_in_pixels_trains_as_the_same_game_in_metres(learner, network):
    def behaviour(unit):
        arguments = {"network": network, "network_kwargs": {"relations": True}} | (
            {"normalize_obs": True} if learner is MAPPO else {}
        )
        worlds = fetch(unit) if learner is MAPPO else EntityNormalize(fetch(unit))
        model = quick_model(learner, worlds, batch_size=40, policy_kwargs=arguments).learn(160)
        return model.policy.actor(model.policy.normalized(as_tensors(worlds.reset())))[0]

    th.testing.assert_close(behaviour(512), behaviour(1), atol=1e-4, rtol=0)


def test_statistics_made_without_a_geometry_keep_their_meaning():
    worlds = EntityNormalize(fetch())
    raw = worlds.unnormalize_obs(worlds.reset())
    np.testing.assert_allclose(raw["own"], worlds.get_original_obs()["own"], atol=1e-6)
    worlds.set_statistics({name: array for name, array in worlds.statistics().items() if "." in name})
    module = Normalizer(fetch().observation_space.spec)
    module.set_statistics(worlds.statistics())
    for seen in (worlds.normalize_obs(raw), module(as_tensors(raw))):
        assert np.asarray(seen["foes"])[:, 0].mean(0).tolist() == pytest.approx([0, 0], abs=1e-5)


@pytest.mark.parametrize(("learner", "box"), [(PPO, False), (PPO, True), (MAPPO, False), (VDN, False), (MADDPG, True)])
@pytest.mark.slow
def test_it_learns_to_walk_straight_to_the_goal(learner, box):
    """A walk along the axes can earn about 3.1, and a free one about 3.7."""
    settings = {PPO: {"n_epochs": 4}, MAPPO: {"n_epochs": 4}, VDN: {"gradient_steps": 2}, MADDPG: {}}[learner]
    model = quick_model(
        learner,
        fetch(box=box),
        learning_rate=5e-3,
        batch_size=40,
        gamma=0.3,
        policy_kwargs={"network": "geo"},
        **settings,
    )
    assert policies.evaluate(model.learn(800), fetch(box=box, seed=1), 64).mean_return > (3.2 if box else 2.7)


def test_maddpgs_critic_turns_with_the_world_and_reads_the_actions():
    spec = replace(room(), actions=[Invariant("move", 5), Targeted("hit", "foes")], n_agents=2)
    critic, obs = LocalCritic("geo", spec, {}).double(), random_obs(spec, 6, 2) | {"alive": th.ones(6, 2, 1)}
    actions = th.rand(6, 2, 8).double()
    came_from = [COMPASS.index(tuple(QUARTER.T @ move)) for move in COMPASS]
    th.testing.assert_close(
        critic(turned(spec, obs, QUARTER), actions[..., [*came_from, 5, 6, 7]]), critic(obs, actions)
    )
    for one, other in itertools.combinations([0, 1, 2, 5], 2):
        assert not th.allclose(
            *(critic(obs, th.eye(8).double()[[action] * 2].expand(6, 2, 8)) for action in (one, other))
        )


@pytest.mark.slow
def test_an_exported_geo_plays_alike_at_another_size_with_its_normaliser(tmp_path):
    model = briefly_trained(VDN, "geo", spread(), {"normalize_obs": True})
    policies.export_onnx(model, tmp_path / "actor.onnx")
    model.save(tmp_path / "model")
    assert_plays_alike(tmp_path / "actor.onnx", policies.load(tmp_path / "model", env=spread(5)), spread(5))


@pytest.mark.parametrize(("network", "options"), [("geo", {}), ("attention", {}), ("attention", {"relations": True})])
def test_attention_follows_the_rows_and_adds_up_to_1(network, options):
    model = briefly_trained(VDN, network, policy_kwargs={"network_kwargs": options, "normalize_obs": True})
    obs = skirmish().reset()
    weights = policies.attention(model, obs)
    assert weights["enemies"].sum(1) == pytest.approx(obs["enemies_mask"].max(1), abs=1e-6)
    assert not (weights["enemies"] * (1 - obs["enemies_mask"])).any()
    flipped = {key: array[0, ::-1] if key.startswith("enemies") else array[0] for key, array in obs.items()}
    assert policies.attention(model, flipped)["enemies"] == pytest.approx(weights["enemies"][0, ::-1], abs=1e-6)
    with pytest.raises(EntityError, match="no attention weights"):
        policies.attention(briefly_trained(VDN), obs)

"""Each adapter's geometry is true: a turned world looks, acts and pays as the declaration says."""

import importlib.util
from copy import deepcopy
from dataclasses import replace
from itertools import product

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import entity_envs
from entity_envs import EntitySpec, Geometry, Group, Invariant, check, exchangeable, mpe, particles, smax, spec_of, wrap
from entity_envs.exchangeable.plane import to_points
from entity_envs.layers import layer_with
from entity_envs.mpe.scenarios import SCENARIOS
from entity_envs.random_play import random_legal_actions
from entity_envs.smac import from_smac
from entity_envs.vector.world import World
from entity_envs.vector.wrapped import WrappedWorlds
from tests.envs.smac.stand_in import V1, Wrapper
from tests.envs.smac.test_recordings import load, our_action, replayed
from tests.envs.test_grf import engine  # noqa: F401
from train.cli import main

MIRROR_Y, MIRROR_X, QUARTER_TURN = np.diag([1, -1]), np.diag([-1, 1]), np.array([[0, -1], [1, 0]])
TURNS = (MIRROR_Y, MIRROR_X, QUARTER_TURN)


def symmetries(geometry):
    return [turn for turn in TURNS if all(np.array_equal(turn @ each, each) for each in geometry.fixed)]


def turned_values(values, directions, turn):
    """values [..., directions]: each goes to its turned direction or, if there is none, negated to the opposite."""
    directions, result, free = np.array(directions), np.zeros_like(values), list(range(len(directions)))
    for source, image in enumerate(directions @ turn.T):
        sign, target = next((s, t) for s in (1, -1) for t in free if np.allclose(s * directions[t], image, atol=1e-6))
        result[..., target] = sign * values[..., source]
        free.remove(target)
    return result


def turned_actions(spec, amounts, turn):
    """amounts [..., actions]: a mask, a one-hot choice or a Box action."""
    amounts = amounts.copy()
    for name, directions in spec.geometry.directions.items():
        span = spec.action_slices[name]
        amounts[..., span] = turned_values(amounts[..., span], directions, turn)
    return amounts


def turned(spec, arrays, turn):
    """An observation or a state, as the declaration says that it is in the turned world."""
    arrays, geometry = deepcopy(arrays), spec.geometry
    for key, features in spec.features.items():
        for vector in geometry.among(features):
            columns = [features.index(name) for name in vector]
            centre = geometry.centre if vector == geometry.position else 0
            directions = list(geometry.components(vector).values())
            arrays[key][..., columns] = turned_values(arrays[key][..., columns] - centre, directions, turn) + centre
    if "action_mask" in arrays:
        arrays["action_mask"] = turned_actions(spec, arrays["action_mask"], turn)
    return arrays


def assert_turned(spec, arrays, in_turned_world, turn):
    for key, expected in turned(spec, arrays, turn).items():
        shown = arrays[f"{key}_mask"] != 0 if key in spec.groups else ...
        if key == "own" and "alive" in arrays:
            shown = arrays["alive"][..., 0] != 0
        np.testing.assert_allclose(in_turned_world[key][shown], expected[shown], atol=1e-4, err_msg=key)


def assert_symmetric(worlds, turn_world, turns=None, spec=None, steps=6):
    """Play an episode, then again from the turned start with turned actions. `turn_world` also gets the identity."""
    spec, state_spec = spec or worlds.info.observation_space.spec, worlds.info.state_space.spec
    box, rng, history = isinstance(worlds.info.action_space, spaces.Box), np.random.default_rng(0), []
    assert spec.geometry.fixed == state_spec.geometry.fixed
    obs = worlds.reset([0], [None])
    turn_world(np.eye(2))
    for _ in range(steps):
        if box:
            amounts = rng.random((1, len(worlds.info.agents), spec.n_actions), np.float32)
        else:
            amounts = np.eye(spec.n_actions)[random_legal_actions(obs["action_mask"], rng)]
        step = worlds.step(amounts if box else amounts.argmax(-1), with_state=True)
        history.append((amounts, step))
        obs = step.obs
    for turn in turns or symmetries(spec.geometry):
        worlds.reset([0], [None])
        turn_world(turn)
        for amounts, step in history:
            actions = turned_actions(spec, amounts, turn)
            now = worlds.step(actions if box else actions.argmax(-1), with_state=True)
            assert_turned(spec, step.obs, now.obs, turn)
            assert_turned(state_spec, step.state, now.state, turn)
            np.testing.assert_allclose(now.rewards, step.rewards, atol=1e-4, err_msg="rewards")


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-4)


def assert_moves_as_declared(worlds, idle=0, steps=2, spec=None):
    """Compared with idling, each action carries the agents who can take it along its direction."""
    spec, state_spec = spec or worlds.info.observation_space.spec, worlds.info.state_space.spec
    box, n_agents = isinstance(worlds.info.action_space, spaces.Box), len(worlds.info.agents)

    def places_after(action):
        obs = worlds.reset([0], [None])
        if box:
            actions = np.tile(np.arange(spec.n_actions) == action, (1, n_agents, 1)).astype(np.float32)
        else:
            actions = np.where(obs["action_mask"][..., action], action, idle)
        for _ in range(steps):
            worlds.step(actions)
        key = state_spec.team or "own"
        columns = [state_spec.features[key].index(name) for name in state_spec.geometry.position]
        return worlds.state()[key][..., columns].reshape(n_agents, 2)

    start, declared = places_after(None if box else idle), np.zeros((spec.n_actions, 2))
    for name, directions in spec.geometry.directions.items():
        declared[spec.action_slices[name]] = directions
    for action in range(sum(group.size for group in spec.actions if isinstance(group, Invariant))):
        headings = unit(places_after(action) - start)
        moved = headings[np.abs(headings).max(1) > 0.1]
        assert bool(len(moved)) == declared[action].any(), spec.action_names()[action]
        assert np.allclose(moved, unit(declared[action]), atol=0.02), spec.action_names()[action]


def mpe_worlds(name, **options):
    def stand_still(agent, _):
        space = game.action_space(agent)
        return np.zeros(space.shape, space.dtype)[()]

    def turn_world(turn):
        for body in game.world.entities:
            body.state.p_pos, body.state.p_vel = turn @ body.state.p_pos, turn @ body.state.p_vel
        if name == "simple_line":
            game.scenario._expected_positions = [turn @ spot for spot in game.scenario._expected_positions]

    env = mpe.make(name, **options, **({"others": stand_still} if len(SCENARIOS[name].teams) > 1 else {}))
    game = layer_with(env, "world")
    return WrappedWorlds([env]), turn_world


MPE_TEAMS = [
    (name, {"team": team} if len(scenario.teams) > 1 else {})
    for name, scenario in SCENARIOS.items()
    for team in scenario.teams
    if name != "simple_crypto"
]


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(("name", "options"), [*MPE_TEAMS, ("simple_spread", {"N": 5, "radius": 1.0})])
def test_mpe(name, options, continuous):
    worlds, turn_world = mpe_worlds(name, continuous_actions=continuous, **options)
    assert_symmetric(worlds, turn_world, steps=3)
    assert_moves_as_declared(worlds)


def test_the_formation_needs_its_fixed_axes():
    worlds, turn_world = mpe_worlds("simple_formation")
    for turn in TURNS:
        with pytest.raises(AssertionError, match="rewards"):
            assert_symmetric(worlds, turn_world, [turn])


def test_nothing_that_crypto_observes_has_a_place():
    assert spec_of(mpe.make("simple_crypto")).geometry is None


@pytest.mark.parametrize(
    "fault",
    [
        {"vectors": []},
        {"centre": (0.5, 0)},
        {"directions": {"move": [(0, 0), (-1, 0), (1, 0), (0, 1), (0, -1)]}},
    ],
)
def test_a_false_declaration_is_noticed(fault):
    worlds, turn_world = mpe_worlds("simple_spread")
    spec = worlds.info.observation_space.spec
    with pytest.raises(AssertionError):
        assert_symmetric(worlds, turn_world, spec=replace(spec, geometry=replace(spec.geometry, **fault)))


def test_reversed_moves_are_noticed():
    worlds, _ = mpe_worlds("simple_spread")
    spec = worlds.info.observation_space.spec
    backward = replace(spec.geometry, directions={"move": -np.array(spec.geometry.directions["move"])})
    with pytest.raises(AssertionError, match="left"):
        assert_moves_as_declared(worlds, spec=replace(spec, geometry=backward))


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("name", particles.names())
def test_particles(name, continuous):
    worlds = particles.make_worlds(name, 1, continuous_actions=continuous)

    def turn_world(turn):
        snapshot = worlds.snapshot()
        worlds.restore(snapshot | {"motion": snapshot["motion"] @ np.kron(np.eye(2), turn).T})

    assert_symmetric(worlds, turn_world)
    assert_moves_as_declared(worlds)


def test_the_walls_of_predator_prey_grow_with_its_arena():
    info = particles.make_worlds("predator_prey", 1, N=6).info
    assert info.observation_space.spec.geometry.walls == info.state_space.spec.geometry.walls == ((-1.5, 1.5),) * 2


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(("name", "options"), [("scavenger", {"poison": True}), ("convoy", {"spawn_rate": 1})])
def test_scavenger_and_convoy(name, options, continuous):
    worlds = exchangeable.make_worlds(name, 1, continuous_actions=continuous, **options)

    def turn_world(turn):
        snapshot = worlds.snapshot()
        for key, points in snapshot["scene"].items():
            if points.dtype == complex:
                snapshot["scene"][key] = to_points(np.stack([points.real, points.imag], -1) @ turn.T)
        worlds.restore(snapshot)

    assert_symmetric(worlds, turn_world, steps=4)
    assert_moves_as_declared(worlds)
    if name == "convoy":
        with pytest.raises(AssertionError, match="members"):
            assert_symmetric(worlds, turn_world, [MIRROR_X])


@pytest.mark.skipif(not importlib.util.find_spec("jaxmarl"), reason="SMAX needs jaxmarl: pip install '.[smax]'")
@pytest.mark.slow
def test_smax():
    worlds = smax.make_worlds("3s_vs_5z", 1)
    from_centre = np.random.default_rng(0).uniform(-6, 6, (1, 8, 2)) + np.array([2, 1])

    def turn_world(turn):
        episode = worlds.batch.current
        units = episode.game_state.state.replace(unit_positions=np.float32(16 + from_centre @ turn.T))
        episode = episode._replace(game_state=episode.game_state.replace(state=units))
        worlds._batch = worlds.batch._replace(current=episode)
        worlds.restore(worlds.snapshot())

    assert_symmetric(worlds, turn_world, steps=3)
    spec = worlds.info.observation_space.spec
    with pytest.raises(AssertionError, match="allies"):
        assert_symmetric(worlds, turn_world, spec=replace(spec, geometry=replace(spec.geometry, vectors=[])), steps=3)
    assert_moves_as_declared(worlds, idle=4, steps=1)
    oblong = smax.make_worlds("3s_vs_5z", 1, map_width=40).info
    assert not symmetries(oblong.observation_space.spec.geometry) + symmetries(oblong.state_space.spec.geometry)


def smacv2_stand_in():
    config = {"n_units": 4, "n_enemies": 4, "team_gen": {"unit_types": ["marine", "marauder"]}}
    return Wrapper(map_name="10gen_terran", capability_config=config, obs_own_pos=True, obs_last_action=True)


@pytest.mark.parametrize(
    ("build", "n_symmetries"), [(lambda: V1("MMM", obs_last_action=True), 0), (smacv2_stand_in, 3)]
)
def test_smac_on_the_stand_in(build, n_symmetries):
    env = from_smac(build())
    worlds = WrappedWorlds([env])

    def turn_world(turn):
        worlds.step(np.ones((1, env.game.n_agents), int))  # Or the next reset would keep this episode.
        for each in env.game.allies + env.game.foes:
            each["x"], each["y"] = 16 + turn @ (each["x"] - 16, each["y"] - 16)

    assert len(symmetries(spec_of(env).geometry)) == n_symmetries
    assert_symmetric(worlds, turn_world, TURNS, steps=3)
    assert_moves_as_declared(worlds, idle=1, steps=1)


def test_smacs_terrain_and_looks_on_the_recording():
    recording = load("v2_protoss_5_vs_5_all_flags")
    env = replayed(recording)
    spec, (obs, _) = spec_of(env), env.reset()
    for each in (spec, env.state_space.spec):
        compass = ("north", "south", "east", "west", "look", "facing")
        turning = {name for names in each.features.values() for name in names if any(word in name for word in compass)}
        assert turning <= set(each.geometry.features)
    measures = {name: d for vector in spec.geometry.vectors for name, d in spec.geometry.components(vector).items()}
    own = dict(zip(spec.own, obs["ally_0"]["own"], strict=True))
    for point in (name.removeprefix("walkable_") for name in spec.own if name.startswith("walkable_")):
        # The recorded height is (3x + 5y) / 255, sampled up to 4 away.
        rise = 255 * (own[f"height_{point}"] - own["height_here"])
        assert rise == pytest.approx(4 * np.dot((3, 5), measures[f"height_{point}"]), abs=1e-3)
        assert measures[f"walkable_{point}"] == measures[f"height_{point}"]

    looks, taken = spec.action_slices["look"], set()
    for situation in recording["situations"][1:]:
        actions = {a: our_action(env, a, obs[a], number) for a, number in zip(obs, situation["actions"], strict=True)}
        obs = env.step(actions)[0]
        for row, action in zip(env.state()["allies"], actions.values(), strict=True):
            ally = dict(zip(env.state_space.spec.features["allies"], row, strict=True))
            if looks.start <= action < looks.stop and ally["health"]:
                taken.add(direction := spec.geometry.directions["look"][action - looks.start])
                assert (ally["facing_x"], ally["facing_y"]) == pytest.approx(direction, abs=1e-6)
                assert [measures[n] for n in ally if n.startswith("last_") and ally[n]] == [direction]
    assert len(taken) > 1


@pytest.fixture
def football(engine):  # noqa: F811
    envs = []
    yield lambda name, **options: envs.append(entity_envs.make(f"grf/{name}", **options)) or envs[-1]
    for env in envs:
        env.close()


def mirrored_match(raw):
    raw = deepcopy(raw)
    for key in ("ball", "left_team", "right_team"):
        raw[key][..., 1] *= -1
        raw[f"{key}_direction"][..., 1] *= -1
    raw["ball_rotation"] *= (-1, 1, -1)
    for team in ("left_team", "right_team"):
        raw[f"{team}_roles"] = np.array([0, 1, 3, 2, 4, 5, 7, 6, 8, 9])[raw[f"{team}_roles"]]
    raw["left_agent_sticky_actions"] = np.array(raw["left_agent_sticky_actions"])[:, [0, 7, 6, 5, 4, 3, 2, 1, 8, 9]]
    return raw


def test_football_mirrored(football):
    env, rng = football("11_vs_11_stochastic", n_agents=4), np.random.default_rng(0)
    spec, state_spec, observer = spec_of(env), env.state_space.spec, env._observer
    env.reset(seed=0)
    assert [turn.tolist() for turn in symmetries(spec.geometry)] == [MIRROR_Y.tolist()]
    for _ in range(20):
        env.step({agent: int(rng.integers(19)) for agent in env.agents})
        raw, mirrored = env._raw, mirrored_match(env._raw)
        assert_turned(spec, observer.observations(raw, 1), observer.observations(mirrored, 1), MIRROR_Y)
        assert_turned(state_spec, observer.state(raw, 1), observer.state(mirrored, 1), MIRROR_Y)


def test_football_runs_as_declared_and_its_ball_spins_as_it_rolls(football):
    env = football("academy_empty_goal")
    spec, world, spins = spec_of(env), World(env), []
    [sticky] = [vector for vector in spec.geometry.vectors if "sticky_left" in vector]
    for action, direction in enumerate(spec.geometry.directions["move"], spec.action_slices["move"].start):
        world.reset(0)
        for _ in range(25):
            own = dict(zip(spec.own, world.step(np.array([action])).obs["own"][0], strict=True))
        assert unit(np.array([own["vx"], own["vy"]])) == pytest.approx(direction, abs=0.01)
        assert [sticky[name] for name in sticky if own[name]] == [direction]
        ball = dict(zip(env.state_space.spec.own, env.state()["own"], strict=True))
        spins.append([ball[f"ball_{name}"] for name in ("vx", "spin_y", "vy", "spin_x")])
    correlations = np.abs(np.corrcoef(np.transpose(spins)))
    assert min(correlations[0, 1], correlations[2, 3]) > 0.8


class Screen(gym.Env):
    """In pixels, with y growing downward. Its actions are to stay, left, right, up and down; the edges wrap round."""

    observation_space, action_space = spaces.Box(-640, 640, (4,)), spaces.Discrete(5)
    MOVES = ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1))

    def __init__(self, speed=40, offset_sign=1):
        self.speed, self.offset_sign = speed, offset_sign

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, (self.me, self.coin) = 0, self.np_random.uniform(0, 640, (2, 2))
        return self.step(0)[0], {}

    def step(self, action):
        self.time, self.me = self.time + 1, (self.me + self.speed * np.array(self.MOVES[action])) % 640
        self.coin = self.coin + self.np_random.normal(2, 3, 2)
        return np.float32([*self.me, *self.offset_sign * (self.coin - self.me)]), 0, False, self.time > 30, {}


def screen(moves=Screen.MOVES, position=("x", "y"), **options):
    geometry = Geometry(("dx", "dy"), directions={"move": moves}, position=position)
    spec = EntitySpec(["x", "y"], {"coins": Group(1, ["dx", "dy"])}, [Invariant("move", 5)], geometry=geometry)
    return wrap(Screen(**options), spec, lambda raw: {"own": raw[:2], "coins": [raw[2:]]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"moves": Screen.MOVES @ MIRROR_Y}, "'y' falls"),
        ({"moves": Screen.MOVES @ MIRROR_Y, "position": ()}, "'dy' grows"),
        ({"offset_sign": -1}, "'dx' grows"),
    ],
)
def test_check_warns_of_reversed_directions(options, message):
    with pytest.warns(UserWarning, match=f"'move' seem to be reversed: {message}"):
        check(screen(**options))


@pytest.mark.parametrize("continuous", [False, True])
def test_check_sees_a_reversed_force(monkeypatch, continuous):
    monkeypatch.setattr("entity_envs.mpe.actions.DIRECTIONS", Screen.MOVES @ MIRROR_X)
    with pytest.warns(UserWarning, match="'x' falls"):
        check(mpe.make("simple_spread", continuous_actions=continuous))


@pytest.mark.filterwarnings("error")
def test_check_is_content_with_true_directions_and_with_actions_that_move_nobody():
    for speed, seed in product((40, 0), range(3)):
        check(screen(speed=speed), seed=seed)


def test_inspect_shows_the_geometry_of_observation_and_state(capsys):
    assert main(["inspect", "exchangeable/convoy"]) == 0
    observation, state = capsys.readouterr().out.split("\nState\n")
    assert "offset: dx, dy" in observation and "directions of velocity: (1.0, 0.0), (0.0, 1.0)" in observation
    assert "fixed: (1.0, 0.0)" in state and "offset" not in state

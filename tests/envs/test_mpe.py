import importlib
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test, parallel_seed_test

import entity_envs
from entity_envs import EntityError, mpe, spec_of
from entity_envs.mpe.prey import flee
from entity_envs.mpe.scenarios import SCENARIOS, Sight
from entity_envs.mpe.specs import spread_specs, tag_specs
from entity_envs.vector.wrapped import layers

SIGHTS = [
    {"num_agent_neighbors": 1},
    {"num_landmark_neighbors": 1, "num_agent_neighbors": 20},
    {"radius": 0.9},
    {"radius": 1.1, "num_agent_neighbors": 2, "num_landmark_neighbors": 2},
]
SIGHTS += [{**sight, "knn_mode": "masked"} for sight in [{}, *SIGHTS]]
OTHER_SIZES = {
    "simple_spread": [{"N": 1}, {"N": 5, "local_ratio": 0.2}],
    "simple_formation": [{"N": 1}, {"N": 6}],
    "simple_line": [{"N": 1}, {"N": 6}],
    "simple_adversary": [{"N": 1}, {"N": 4}],
    "simple_tag": [{"num_adversaries": 1, "num_obstacles": 0}, {"num_good": 3, "num_adversaries": 4}],
    "simple_world_comm": [
        {"num_good": 1, "num_obstacles": 0, "num_food": 1, "num_forests": 0},
        {"num_good": 3, "num_adversaries": 3, "num_forests": 4},
    ],
    "collect_treasure": [{"num_collectors": 1, "num_deposits": 1}, {"num_deposits": 6, "num_treasures": 20}],
}
PARTIALLY_OBSERVED = ["spread", "tag", "adversary", "push", "world_comm", "treasure"]
TEAMS = [
    (name, {"team": team} if len(scenario.teams) > 1 else {})
    for name, scenario in SCENARIOS.items()
    for team in scenario.teams
    if name != "simple"
]


def cases():
    for name, team in TEAMS:
        sizes = OTHER_SIZES.get(name, [{}])
        variants = [{}, {"continuous_actions": True}, *filter(None, sizes)]
        if name.endswith(tuple(PARTIALLY_OBSERVED)):
            variants += [{**sizes[-1], **sight} for sight in SIGHTS]
        yield from ((name, {**team, **variant}) for variant in variants)


def make(name, **options):
    return entity_envs.make(f"mpe/{name}", **options)


def make_original(name, **options):
    options.pop("team", None)
    return importlib.import_module(f"mpe2.{name}_v{SCENARIOS[name].version}").parallel_env(**options)


def world_of(env):
    return list(layers(env))[-1].world


def stand_still(agent, observation):
    return 0


def as_vector(name, options, agent, spec, obs, world):
    """Rebuild mpe2's flat observation from the entities."""
    kind = agent.rpartition("_")[0]

    def own(*prefixes):
        return [v for p in prefixes for n, v in zip(spec.own, obs["own"], strict=True) if n.startswith(p)]

    def pool(cap_option, *groups, always_sorted=False):
        """(group, row or None) for each of mpe2's slots, and whether they are packed nearest first."""
        slots = []
        for group in groups:
            rows = [(group, r if m else None) for r, m in zip(obs[group], obs[f"{group}_mask"], strict=True)]
            spare = group == f"{kind}s" and rows[-1][1] is None  # the slot left by the agent itself
            slots += rows[:-1] if spare else rows
        cap = options.get(cap_option)
        if options.get("knn_mode") == "masked" or not (cap or options.get("radius") or always_sorted):
            return slots, False
        seen = sorted((slot for slot in slots if slot[1] is not None), key=lambda s: np.hypot(*s[1][:2]))
        return seen + [(None, None)] * ((cap or len(slots)) - len(seen)), True

    def columns(slots, start, stop):
        return [v for _, row in slots for v in (np.zeros(stop - start) if row is None else row[start:stop])]

    def landmarks(*groups, **kwargs):
        return pool("num_landmark_neighbors", *groups or ["landmarks"], **kwargs)[0]

    def agents(*groups):
        return pool("num_agent_neighbors", *groups)[0]

    def offsets(slots):
        return columns(slots, 0, 2)

    motion = own("vx", "vy", "x", "y")
    match name:
        case "simple_spread":
            allies = agents("allies")
            return motion + offsets(landmarks()) + offsets(allies) + [0, 0] * len(allies)
        case "simple_formation" | "simple_line":
            return motion + offsets(landmarks())
        case "simple_adversary":
            others = agents("opponents", "allies") if kind == "agent" else agents("opponents")
            return own("goal") + offsets(landmarks()) + offsets(others)
        case "simple_push":
            colors = columns(landmarks(), 2, 5) if kind == "agent" else []
            mine = own("v", "goal", "red", "green", "blue")
            return mine + offsets(landmarks()) + colors + offsets(agents("opponents"))
        case "simple_reference":
            return own("v") + offsets(landmarks()) + own("goal", "heard")
        case "simple_speaker_listener":
            return own("goal") if kind == "speaker" else own("v") + offsets(landmarks()) + own("heard")
        case "simple_crypto":
            return own(*{"alice": ["secret", "key"], "bob": ["key", "heard"], "eve": ["heard"]}[kind])
        case "collect_treasure":
            types = options.get("num_deposits", 2)
            vector = own("x", "y", "v") + (own("holds")[:types] if kind == "collector" else [])
            for slot in pool("num_agent_neighbors", "collectors", "deposits", always_sorted=True)[0]:
                code, blank = columns([slot], 4, 4 + types), [0] * types
                vector += columns([slot], 0, 4) + (code + blank if slot[0] == "deposits" else blank + code)
            return vector + columns(landmarks("treasures", always_sorted=True), 0, 2 + types)

    hunters, prey = ("predators", "allies") if kind == "agent" else ("allies", "prey")
    others, packed = pool("num_agent_neighbors", hunters, prey)
    speeds = columns([(g, row if g == prey else None) for g, row in others if packed or g == prey], 2, 4)
    if name == "simple_tag":
        return motion + offsets(landmarks("obstacles")) + offsets(others) + speeds
    terrain, terrain_packed = pool("num_landmark_neighbors", "obstacles", "food", "forests")
    colors = {"obstacles": [0.25] * 3, "food": [0.15, 0.15, 0.65], "forests": [0.6, 0.9, 0.6], None: [0] * 3}
    vector = motion + offsets(terrain) + [v for group, _ in terrain if terrain_packed for v in colors[group]]
    vector += offsets(others)
    for group, row in others if packed else []:
        vector += [0, 1 - row[2], row[2]] if group == hunters else [group == prey, 0, 0]
    body = next(body for body in world.agents if body.name == agent)
    inside = [np.hypot(*(f.state.p_pos - body.state.p_pos)) < f.size + body.size for f in world.forests]
    assert own("in_forest") == [any(inside)]
    flags = [1 if flag else -1 for flag in inside]
    return vector + (flags + speeds if kind == "agent" else speeds + flags + own("heard"))


def team_action(spec, obs, action, continuous):
    """Where an action of mpe2's lies in the team's action space."""
    if not continuous:
        return np.flatnonzero(obs["action_mask"])[action]
    padding = np.full(spec.n_actions - len(action), 0.5, np.float32)
    return np.concatenate([action, padding] if len(action) >= 5 else [padding, action])


@pytest.mark.parametrize(("name", "options"), list(cases()), ids=str)
@pytest.mark.sampled(6)
def test_plays_as_mpe2_does(name, options):
    actions = {}
    others = {"others": lambda agent, observation: actions[agent]} if "team" in options else {}
    env, original = (
        make(name, max_cycles=8, **options, **others),
        make_original(name, max_cycles=8, **options),
    )
    spec, continuous = spec_of(env), options.get("continuous_actions")
    for offset, agent in enumerate(original.possible_agents):
        original.action_space(agent).seed(offset)
    for seed in range(2):
        ours, theirs = env.reset(seed=seed), original.reset(seed=seed)
        while True:
            for agent in env.possible_agents:
                rebuilt = as_vector(name, options, agent, spec, ours[0][agent], original.unwrapped.world)
                np.testing.assert_allclose(rebuilt, theirs[0][agent], atol=1e-6)
                assert [part[agent] for part in ours[1:]] == [part[agent] for part in theirs[1:]]
            if not original.agents:
                break
            actions.update({agent: original.action_space(agent).sample() for agent in original.agents})
            ours = env.step({a: team_action(spec, ours[0][a], actions[a], continuous) for a in env.agents})
            theirs = original.step(actions)
        assert not env.agents


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(("name", "team"), TEAMS, ids=str)
def test_passes_the_conformance_checks(name, team, continuous):
    def factory():
        return make(name, max_cycles=5, continuous_actions=continuous, **team)

    entity_envs.check(factory(), steps=12)
    parallel_api_test(factory(), num_cycles=10)
    parallel_seed_test(factory, num_cycles=10)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("continuous", [False, True])
def test_simple_is_a_gymnasium_env_that_plays_as_mpe2_does(continuous):
    env = make("simple", continuous_actions=continuous)
    check_env(env, skip_render_check=True)
    entity_envs.check(env, steps=30)
    original = make_original("simple", continuous_actions=continuous)
    env.reset(seed=3), original.reset(seed=3), env.action_space.seed(0)
    while original.agents:
        action = env.action_space.sample()
        obs, *ours = env.step(action)
        vector, *theirs = (part["agent_0"] for part in original.step({"agent_0": action}))
        np.testing.assert_array_equal([*obs["own"], *obs["landmarks"][0]], vector)
        assert ours == theirs


def test_a_landmark_at_zero_offset_is_visible():
    env = make("simple_spread", radius=0.01)
    env.reset(seed=0)
    world = world_of(env)
    world.landmarks[2].state.p_pos = world.agents[0].state.p_pos.copy()
    obs = env.step(dict.fromkeys(env.agents, 0))[0]["agent_0"]
    assert obs["landmarks_mask"].tolist() == [1, 0, 0]
    assert not obs["landmarks"].any()


def test_a_collected_treasure_is_hidden_from_observations_state_and_camera():
    env = make("collect_treasure", num_treasures=1, render_mode="rgb_array")
    env.reset(seed=0)
    world = world_of(env)
    world.landmarks[0].state.p_pos = world.agents[0].state.p_pos.copy()
    before = (env.render() < 255).mean()
    obs = env.step(dict.fromkeys(env.agents, 0))[0]["collector_0"]
    assert obs["own"][spec_of(env).own.index(f"holds_{world.landmarks[0].type}")] == 1
    assert not obs["treasures_mask"].any() and not env.state()["treasures_mask"].any()
    assert (env.render() < 255).mean() > before / 2
    assert env.step(dict.fromkeys(env.agents, 0))[0]["collector_0"]["treasures_mask"].all()


def test_the_speakers_goal_is_the_colour_of_one_of_the_listeners_landmarks():
    env = make("simple_speaker_listener")
    for seed in range(5):
        obs, _ = env.reset(seed=seed)
        speaker, listener = obs["speaker_0"], obs["listener_0"]
        matches = (listener["landmarks"][:, 2:] == speaker["own"][:3]).all(1)
        assert matches.tolist() == env.state()["landmarks"][:, -1].tolist()
        assert not speaker["landmarks_mask"].any() and not speaker["own"][3:8].any()


def test_bob_is_not_shown_the_secret():
    env = make("simple_crypto")
    obs, _ = env.reset(seed=0)
    secret = [name.startswith("secret") for name in spec_of(env).own]
    assert obs["alice_0"]["own"][secret].any() and not obs["bob_0"]["own"][secret].any()


def test_action_labels_say_what_happens():
    env = make("simple_world_comm")
    env.reset(seed=0)
    leader = world_of(env).agents[0]
    action = spec_of(env).action_names().index("move_and_say: up, C")
    env.step({**dict.fromkeys(env.agents, 0), leader.name: action})
    assert np.sign(leader.action.u).tolist() == [0, 1] and leader.state.c.tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize(("name", "team"), TEAMS, ids=str)
def test_row_i_of_the_state_is_agent_i(name, team):
    env = make(name, **team)
    env.reset(seed=0)
    env.step(dict.fromkeys(env.agents, 1))
    bodies = {body.name: body.state for body in world_of(env).agents}
    expected = [[*bodies[agent].p_pos, *bodies[agent].p_vel] for agent in env.agents]
    np.testing.assert_allclose(env.state()[env.state_space.spec.team][:, :4], expected, atol=1e-6)


def test_the_state_is_linear_in_the_number_of_bodies():
    env = make("simple_spread", N=100)
    env.reset(seed=0)
    assert sum(array.size for array in env.state().values() if array.dtype == np.float32) == 600


@pytest.mark.parametrize(("name", "team"), [case for case in TEAMS if case[0] in OTHER_SIZES], ids=str)
def test_one_network_fits_every_size(name, team):
    small, large = (make(name, **team, **sizes) for sizes in OTHER_SIZES[name])
    assert not spec_of(small).differences(spec_of(large))
    assert not small.state_space.spec.differences(large.state_space.spec)


def test_specs_can_be_made_from_sizes():
    spread = make("simple_spread", N=5, num_agent_neighbors=2)
    assert spread_specs(5, Sight(num_agent_neighbors=2)) == (spec_of(spread), spread.state_space.spec)
    tag = make("simple_tag", num_adversaries=4, num_good=2, num_obstacles=1)
    assert tag_specs(4, 2, 1) == (spec_of(tag), tag.state_space.spec)


def chase(others, episodes=15):
    """The return of predators that head straight for the prey, and its share of steps outside the arena."""
    env, total, outside = make("simple_tag", others=others, max_cycles=50), 0, []
    for seed in range(episodes):
        obs, _ = env.reset(seed=seed)
        while env.agents:
            aims = {agent: obs[agent]["prey"][0, :2] for agent in env.agents}
            obs, rewards, *_ = env.step({a: 1 + np.argmax([-x, x, -y, y]) for a, (x, y) in aims.items()})
            total += rewards["adversary_0"]
            outside.append(np.abs(env.state()["opponents"][0, :2]).max() > 1)
    return total / episodes, np.mean(outside)


def test_the_default_prey_flees_and_stays_in_the_arena():
    (fleeing, outside), (random, _) = chase(None), chase("random")
    assert fleeing < random / 4
    assert outside < 0.02


def test_flee_takes_any_leading_axes():
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(-1, 1, (4, 3, count, 2)) for count in (2, 2, 5, 5, 1)]
    moves = flee(*arrays)
    for index in np.ndindex(4, 3):
        assert moves[index].tolist() == flee(*(array[index] for array in arrays)).tolist()


def test_others_can_be_imported_by_name():
    env = make("simple_adversary", others=f"{__name__}:stand_still")
    env.reset(seed=0)
    env.step(dict.fromkeys(env.agents, 1))
    assert not env.state()["opponents"][0, 2:].any()


def test_others_observe_mpe2s_vectors():
    seen = {}
    env = make("simple_tag", others=lambda agent, observation: seen.update({agent: observation}) or 0)
    env.reset(seed=0)
    env.step(dict.fromkeys(env.agents, 0))
    np.testing.assert_array_equal(seen["agent_0"], make_original("simple_tag").reset(seed=0)[0]["agent_0"])


@pytest.mark.parametrize("name", [name for name in mpe.names() if name != "simple"])
def test_a_pickled_copy_plays_the_same(name):
    env = make(name)
    copy = cloudpickle.loads(cloudpickle.dumps(env))
    results = []
    for each in (env, copy):
        each.reset(seed=1)
        results.append(([each.step(dict.fromkeys(each.agents, 2)) for _ in range(3)], each.state()))
    np.testing.assert_equal(*results)


def test_supersuit_copies_it_into_separate_worlds():
    supersuit = pytest.importorskip("supersuit")
    venv = supersuit.concat_vec_envs_v1(supersuit.pettingzoo_env_to_vec_env_v1(make("simple_tag")), 2)
    venv.reset(seed=0)
    obs, *_ = venv.step(np.zeros(6, int))
    assert obs["prey"].shape == (6, 1, 4) and (obs["prey"][0] != obs["prey"][3]).any()


@pytest.mark.parametrize("name", mpe.names())
def test_renders_after_another_environment_closes(name):
    env = make(name, render_mode="rgb_array")
    make("simple_spread").close()
    env.reset(seed=0)
    assert env.render().shape == (700, 700, 3)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("simple_spread", {"N": 0}, "N must be a whole number from 1 to 1000, not 0"),
        ("simple_spread", {"N": "x"}, "N must be a whole number"),
        ("simple_spread", {"N": True}, "N must be a whole number"),
        ("simple_spread", {"raduis": 1}, "Did you mean 'radius'"),
        ("simple_spread", {"radius": float("nan")}, "radius must be a finite number"),
        ("simple_spread", {"knn_mode": "packed"}, "'compact' or 'masked'"),
        ("simple_spread", {"curriculum": True}, "never leaves the first stage"),
        ("simple_spread", {"others": "random"}, "Unknown option of mpe/simple_spread 'others'"),
        ("simple_tag", {"team": "predator"}, "Did you mean 'predators'"),
        ("simple_tag", {"team": "prey", "others": "flee"}, "Unknown policy for others 'flee'"),
        ("simple_tag", {"others": 3}, "others must name or be a function"),
        ("simple_tag", {"others": "no_such_module:act"}, "Can't import"),
        ("collect_treasure", {"num_deposits": 7}, "from 1 to 6"),
    ],
)
def test_wrong_options_are_named(name, options, message):
    with pytest.raises(EntityError, match=message):
        make(name, **options)


def test_a_wrong_action_of_the_others_is_named():
    env = make("simple_tag", others=lambda agent, observation: 9)
    env.reset(seed=0)
    with pytest.raises(EntityError, match="The action of agent_0"):
        env.step(dict.fromkeys(env.agents, 0))


def test_listing_the_ids_imports_no_game():
    code = "import sys, entity_envs.mpe as m; m.names(); assert not {'mpe2', 'pygame'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)

"""Football, on the real engine. gfootball's own public environment is the oracle."""

import importlib.util
import os
import pickle
import subprocess
import sys
from contextlib import ExitStack, closing
from copy import deepcopy

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test

import entity_envs
from entity_envs import EntityError, MissingDependencyError, Pooled, grf, spec_of
from entity_envs.grf.baselines import PassAndShoot
from entity_envs.grf.observer import Observer

THREE, COUNTER = "academy_3_vs_1_with_keeper", "academy_counterattack_hard"
ROLES = {0: "keeper", 1: "centre_back", 5: "central_midfield", 9: "centre_forward"}
TRUE_UNITS = np.array([1, 83.6 / 54.4, 1])
"""From X_FIELD_SCALE and Y_FIELD_SCALE in the engine's defines.hpp."""


@pytest.fixture(scope="module")
def engine():
    if importlib.util.find_spec("gfootball") is None:
        stop = pytest.fail if os.environ.get("REQUIRE_FOOTBALL") == "1" else pytest.skip
        stop("Google Research Football isn't installed: run `make football`.")


@pytest.fixture
def make(engine):
    with ExitStack() as stack:
        yield lambda name, **options: stack.enter_context(closing(entity_envs.make(f"grf/{name}", **options)))


def action(env, name):
    return [label.partition(" (")[0] for label in spec_of(env).action_names()].index(name)


def named(names, row):
    return dict(zip(names, row.tolist(), strict=True))


def play(env, policy, seed=0):
    """Play an episode of `policy(own features) -> action name`. Returns the rewards and how it ended."""
    obs, _ = env.reset(seed=seed)
    rewards = []
    while env.agents:
        actions = {agent: action(env, policy(named(spec_of(env).own, obs[agent]["own"]))) for agent in obs}
        obs, reward, terminated, truncated, infos = env.step(actions)
        (shared,) = set(reward.values())
        rewards.append(shared)
        assert all(("won" in info) == (not env.agents) for info in infos.values())
    return rewards, {
        "terminated": terminated["player_0"],
        "truncated": truncated["player_0"],
        **infos["player_0"],
    }


def shorten(monkeypatch, name, steps):
    """Make the engine's own clock run out after `steps` in a stock scenario."""
    scenario = importlib.import_module(f"gfootball.scenarios.{name}")
    build = scenario.build_scenario

    def build_shorter(builder):
        build(builder)
        builder.config().game_duration = steps - 1

    monkeypatch.setattr(scenario, "build_scenario", build_shorter)


def random_actions(env, rng):
    return {agent: int(rng.integers(19)) for agent in env.agents}


def pass_and_shoot(own):
    if not own["has_ball"]:
        return "move: top_right" if own["y"] > -0.1 * TRUE_UNITS[1] else "idle"
    if own["x"] < 0.67:
        return "pass: short" if own["sticky_top_right"] else "move: top_right"
    return "shot"


def assert_has(features, **expected):
    assert {name: features[name] for name in expected} == pytest.approx(expected, abs=1e-5)


def player_in(raw, side, index):
    team = ("left_team", "right_team")[side]
    (x, y), (vx, vy) = np.array([raw[team][index], 100 * raw[f"{team}_direction"][index]]) * TRUE_UNITS[:2]
    has_ball = (raw["ball_owned_team"], raw["ball_owned_player"]) == (side, index)
    return {"x": x, "y": y, "vx": vx, "vy": vy, "has_ball": float(has_ball), "is_keeper": float(index == 0)}


def assert_shows_match(features, raw):
    (x, y, z), (vx, vy, vz) = raw["ball"] * TRUE_UNITS, raw["ball_direction"] * TRUE_UNITS
    assert_has(features, ball_x=x, ball_y=y, ball_z=z, ball_vx=100 * vx, ball_vy=100 * vy, ball_vz=vz)
    assert features[{-1: "ball_free", 0: "ball_ours", 1: "ball_theirs"}[raw["ball_owned_team"]]] == 1
    assert_has(features, mode_normal=float(raw["game_mode"] == 0), time_left=raw["steps_left"] / 401)


def assert_observation_shows(spec, obs, raw):
    me, own = player_in(raw, 0, raw["active"]), named(spec.own, obs["own"])
    dx, dy = (raw["ball"] * TRUE_UNITS)[:2] - (me["x"], me["y"])
    assert_has(own, **me, ball_dx=dx, ball_dy=dy, ball_distance=np.hypot(dx, dy))
    assert_shows_match(own, raw)
    assert [value for name, value in own.items() if name.startswith("sticky_")] == list(raw["sticky_actions"])
    others = {
        "allies": [player_in(raw, 0, i) for i in range(len(raw["left_team"])) if i != raw["active"]],
        "enemies": [player_in(raw, 1, i) for i in range(len(raw["right_team"]))],
    }
    for group, players in others.items():
        assert obs[f"{group}_mask"].all()
        for row, other in zip(obs[group], players, strict=True):
            relative = {f"d{name}": other.pop(name) - me[name] for name in ("x", "y", "vx", "vy")}
            assert_has(named(spec.groups[group].features, row), **relative, **other)


def assert_state_shows(spec, state, raws):
    raw, active = raws[0], [raw["active"] for raw in raws]
    bots = [index for index in range(len(raw["left_team"])) if index not in active]
    own = named(spec.own, state["own"])
    assert_shows_match(own, raw)
    assert_has(own, **named(("ball_spin_x", "ball_spin_y", "ball_spin_z"), raw["ball_rotation"] * TRUE_UNITS))
    for group, side, indices in ("allies", 0, active), ("bots", 0, bots), ("enemies", 1, None):
        team, rows = ("left_team", "right_team")[side], state[group][state[f"{group}_mask"] == 1]
        for row, index in zip(rows, range(len(raw[team])) if indices is None else indices, strict=True):
            features = named(spec.groups[group].features, row)
            assert_has(features, **player_in(raw, side, index), tired=raw[f"{team}_tired_factor"][index])
            if role := ROLES.get(raw[f"{team}_roles"][index]):
                assert features[f"is_{role}"] == 1


@pytest.mark.parametrize(("name", "n_agents"), [(THREE, 3), (COUNTER, 4)])
def test_stock_scenario_agrees_with_gfootball(make, name, n_agents):
    env = make(name, setting="stock", n_agents=n_agents)
    obs, _ = env.reset(seed=1)
    from gfootball.env import create_environment

    seeds = {key: env._engine._config[key] for key in ("game_engine_random_seed", "reverse_team_processing")}
    wrapped = create_environment(
        name, representation="raw", number_of_left_players_agent_controls=n_agents, other_config_options=seeds
    )
    rng, lineups = np.random.default_rng(0), set()
    with closing(wrapped.unwrapped) as oracle:
        raws, done = oracle.reset(), False
        while True:
            for agent, raw in zip(env.possible_agents, raws, strict=True):
                assert_observation_shows(spec_of(env), obs[agent], raw)
            assert_state_shows(env.state_space.spec, env.state(), raws)
            lineups.add(tuple(raw["active"] for raw in raws))
            assert done == (not env.agents)
            if done:
                break
            actions = random_actions(env, rng)
            raws, goals, done, _ = oracle.step([env.game_action(*choice) for choice in actions.items()])
            obs, rewards, *_ = env.step(actions)
            assert list(rewards.values()) == goals.tolist()
    assert len(lineups) > 1, "control never moved, so following it wasn't tested"


def test_a_player_runs_as_fast_and_as_far_in_all_eight_directions(make):
    env = make("academy_empty_goal")
    spec, speeds, spins = spec_of(env), [], {}
    for move, label in enumerate(spec.actions[1].labels):
        env.reset(seed=0)
        steps = [env.step({"player_0": action(env, f"move: {label}")})[0]["player_0"] for _ in range(30)]
        own = [named(spec.own, obs["own"]) for obs in steps[20:]]
        velocity = np.mean([(each["vx"], each["vy"]) for each in own], 0)
        travelled = np.subtract((own[-1]["x"], own[-1]["y"]), (own[0]["x"], own[0]["y"]))
        angle = np.pi + move * np.pi / 4  # Clockwise from left, with y growing downward.
        assert spec.geometry.directions["move"][move] == pytest.approx((np.cos(angle), np.sin(angle)))
        assert velocity / np.hypot(*velocity) == pytest.approx((np.cos(angle), np.sin(angle)), abs=0.03)
        assert 100 * travelled / 9 == pytest.approx(velocity, abs=0.05)
        speeds.append(np.hypot(*velocity))
        ball = named(env.state_space.spec.own, env.state()["own"])
        spins[label] = np.hypot(ball["ball_spin_x"], ball["ball_spin_y"]) / np.hypot(ball["ball_vx"], ball["ball_vy"])
    assert speeds == pytest.approx([speeds[0]] * 8, rel=0.001)
    assert spins["top"] == pytest.approx(spins["left"], rel=0.15)


def test_the_touchline_is_where_the_walls_say(make):
    env = make("academy_empty_goal")
    play(env, lambda own: "move: bottom")
    ball = named(env.state_space.spec.own, env.state()["own"])
    assert ball["mode_throw_in"]
    assert ball["ball_y"] == pytest.approx(spec_of(env).geometry.walls[1][1], abs=0.02)


def test_engine_units_are_the_engines_own_and_fit_no_policy_of_true_units(make):
    true, own = make(THREE), make(THREE, engine_units=True)
    assert "ball_distance" in spec_of(own).differences(spec_of(true))[0]
    assert spec_of(own).geometry.walls[1] == (-0.42, 0.42)
    assert spec_of(own).geometry.directions["move"][3] == (0.838, -0.545)
    true.reset(seed=3)
    own.reset(seed=3)
    actions = dict.fromkeys(own.agents, action(own, "move: top_right"))
    for _ in range(5):
        true.step(actions)
        obs, *_ = own.step(actions)
    (x, y), (vx, vy) = true._raw["left_team"][2], true._raw["left_team_direction"][2]
    assert_has(named(spec_of(own).own, obs["player_1"]["own"]), x=x, y=y, vx=100 * vx, vy=100 * vy)
    assert_has(named(own.state_space.spec.own, own.state()["own"]), ball_y=true._raw["ball"][1])


def test_the_script_plays_the_same_match_in_either_units(make):
    def choices(env):
        obs, chosen = env.reset(seed=1)[0], []
        while env.agents:
            batch = {key: np.stack([each[key] for each in obs.values()]) for key in obs["player_0"]}
            chosen.append(PassAndShoot().predict(batch)[0].tolist())
            obs, *_ = env.step(dict(zip(env.agents, chosen[-1], strict=True)))
        return chosen

    assert choices(make(THREE, frame_skip=3)) == choices(make(THREE, frame_skip=3, engine_units=True))


def test_each_action_is_sent_as_the_engines_action_of_that_name(make):
    env = make(THREE)
    from gfootball.env.football_action_set import action_set_v1

    sent = [str(action_set_v1[env.game_action("player_0", index)]) for index in range(19)]
    for name, theirs in zip(spec_of(env).action_names(), sent, strict=True):
        group, _, label = name.partition(" (")[0].partition(": ")
        spellings = {
            "move": label,
            "release": f"release_{label}",
            "pass": f"{label}_pass",
            "slide": "sliding",
        }
        assert theirs == spellings.get(group, group)
    assert len(set(sent)) == 19
    pooled = [group for group in spec_of(env).actions if isinstance(group, Pooled)]
    assert [(group.name, group.group, group.size) for group in pooled] == [("pass", "allies", 3)]


def test_sticky_features_are_named_after_their_actions(make):
    env = make(THREE)
    env.reset(seed=0)
    names = ["move: bottom_left", "sprint", "dribble"]
    obs, *_ = env.step({agent: action(env, name) for agent, name in zip(env.agents, names, strict=True)})
    for agent, name in zip(env.agents, names, strict=True):
        own = named(spec_of(env).own, obs[agent]["own"])
        held = [feature for feature in own if feature.startswith("sticky_") and own[feature]]
        assert held == [f"sticky_{name.removeprefix('move: ')}"]


@pytest.mark.parametrize(
    ("name", "attackers", "defenders"), [(THREE, [1, 2, 3], [1]), (COUNTER, [7, 8, 9, 10], [2, 3])]
)
def test_paper_setting_ties_agents_to_the_stock_scenarios_attackers(make, name, attackers, defenders):
    stock, env = make(name, setting="stock"), make(name)
    stock.reset(seed=0)
    env.reset(seed=0)
    for team, kept in ("left_team", [0, *attackers]), ("right_team", [0, *defenders]):
        np.testing.assert_allclose(env._raw[team], stock._raw[team][kept], atol=0.01)
        np.testing.assert_array_equal(env._raw[f"{team}_roles"], stock._raw[f"{team}_roles"][kept])
    np.testing.assert_allclose(env._raw["ball"], stock._raw["ball"], atol=0.01)
    rng = np.random.default_rng(0)
    for _ in range(80):
        assert env._raw["left_agent_controlled_player"] == list(range(1, len(attackers) + 1))
        env.step(random_actions(env, rng)) if env.agents else env.reset()


def test_a_goal_pays_100_and_wins(make):
    env = make(THREE)
    for seed in range(18, 60):  # It scores now and then; with seed 18, on x86-64.
        rewards, ending = play(env, pass_and_shoot, seed)
        scored = env._raw["score"] == [1, 0]
        assert rewards == [0] * (len(rewards) - 1) + [100 if scored else -1]
        assert ending == {"terminated": True, "truncated": False, "won": scored}
        if scored:
            return
    pytest.fail("the scripted attack never scored")


def test_a_player_entering_our_half_loses(make):
    env = make(COUNTER)
    rewards, ending = play(env, lambda own: "move: left")
    assert (rewards[-1], ending) == (-1, {"terminated": True, "truncated": False, "won": False})
    assert env._raw["ball"][0] > 0 > env._raw["left_team"][1:, 0].min() > -0.02


def test_the_ball_entering_our_half_loses(make):
    env = make(THREE)
    rewards, ending = play(env, lambda own: "move: left")
    assert (rewards[-1], ending) == (-1, {"terminated": True, "truncated": False, "won": False})
    assert env._raw["left_team"][1:, 0].min() > 0 > env._raw["ball"][0] > -0.02


def test_running_out_of_the_time_that_agents_see_terminates(make, monkeypatch):
    timeout = {"terminated": True, "truncated": False, "won": False}
    assert play(make(THREE, max_steps=3), lambda own: "idle") == ([0, 0, -1], timeout)
    shorten(monkeypatch, "1_vs_1_easy", 10)
    assert play(make("1_vs_1_easy"), lambda own: "idle") == ([0] * 10, timeout)

    env = make(THREE)
    env.reset(seed=0)
    env.step(dict.fromkeys(env.agents, 0))
    assert_has(named(env.state_space.spec.own, env.state()["own"]), time_left=149 / 150)


def test_checkpoints_pay_each_zone_once(make):
    env = make("academy_empty_goal", checkpoint_reward=0.1)
    for _ in range(2):
        rewards, ending = play(env, lambda own: "move: right")
        assert ending["won"]
        assert np.count_nonzero(rewards[:-1]) > 5
        assert sum(rewards) == pytest.approx(1 + 10 * 0.1)


@pytest.mark.parametrize(("name", "max_steps"), [(THREE, None), (THREE, 10), ("academy_empty_goal", None)])
def test_a_skipped_frame_is_a_step_in_which_everyone_idles(make, name, max_steps):
    options = {"checkpoint_reward": 0.5, "max_steps": max_steps}
    plain, skipping = make(name, **options), make(name, frame_skip=3, **options)
    plain.reset(seed=0)
    skipping.reset(seed=0)
    rng, choices = np.random.default_rng(0), [action(plain, name) for name in ("move: right", "sprint", "shot")]
    steps = 0
    while plain.agents:
        chosen, rewards = {agent: int(rng.choice(choices)) for agent in plain.agents}, []
        for actions in chosen, *[dict.fromkeys(chosen, action(plain, "idle"))] * 2:
            if plain.agents:
                obs, reward, *ending = plain.step(actions)
                rewards.append(reward["player_0"])
        np.testing.assert_equal(skipping.step(chosen), (obs, dict.fromkeys(chosen, sum(rewards)), *ending))
        steps += 1
    if max_steps:
        assert steps == skipping.episode_limit == 4


def test_skipping_stops_when_the_episode_does(make):
    assert play(make(THREE, max_steps=3, frame_skip=10**12), lambda own: "idle")[0] == [-1]


def test_sent_off_players_are_hidden(make):
    env = make(THREE)
    env.reset(seed=0)
    # A red card can't be had on demand, so this edits a real observation.
    raw = deepcopy(env._raw)
    raw["left_team_active"][2] = raw["right_team_active"][1] = False
    raw["left_agent_controlled_player"][1] = -1
    observer = Observer(n_agents=3, n_left=4, n_right=2)
    obs, state = observer.observations(raw, 1), observer.state(raw, 1)
    assert obs["alive"][:, 0].tolist() == state["allies_mask"].tolist() == [1, 0, 1]
    assert obs["allies_mask"].tolist() == [[1, 0, 1], [0, 0, 0], [1, 1, 0]]
    assert obs["enemies_mask"].tolist() == [[1, 0], [0, 0], [1, 0]]
    assert obs["action_mask"].sum(1).tolist() == [19, 1, 19]
    assert (state["bots_mask"].tolist(), state["enemies_mask"].tolist()) == ([1, 0, 0, 0], [1, 0])


def test_every_scenario_is_listed_and_fits_one_network(make):
    spec = spec_of(make(THREE))
    from gfootball.env.scenario_builder import all_scenarios

    assert set(grf.names()) == {name for name in all_scenarios() if not name.startswith("test")}
    for name in grf.names():
        with closing(grf.make(name)) as env:
            entity_envs.check(env, steps=2, seeded=False, episodic=False)
            assert spec.differences(spec_of(env)) == []


@pytest.mark.parametrize(("name", "options"), [(THREE, {}), (COUNTER, {}), ("5_vs_5", {"n_agents": 2})])
def test_conformance(make, name, options):
    env = make(name, max_steps=15, **options)
    entity_envs.check(env, steps=35, episodic=False)
    parallel_api_test(env, num_cycles=20)


@pytest.mark.parametrize("name", [THREE, "5_vs_5"])
def test_a_seed_fixes_the_following_episodes(make, name):
    def final_states(env, seed):
        rng, states = np.random.default_rng(0), []
        for episode_seed in seed, None, None:
            env.reset(seed=episode_seed)
            while env.agents:
                env.step(random_actions(env, rng))
            states.append(b"".join(array.tobytes() for array in env.state().values()))
        return states

    env = make(name, max_steps=8)
    first, other = final_states(env, 1), final_states(env, 2)
    assert first != other
    with closing(pickle.loads(pickle.dumps(env))) as copy:
        assert final_states(copy, 2) == other
    assert final_states(env, 1) == first


def test_picture_shows_the_players_where_they_stand(make):
    env = make(THREE, render_mode="rgb_array")
    env.reset(seed=0)
    frame = env.render()
    rows, columns = np.nonzero((frame == (0x2B, 0x6C, 0xB0)).all(-1))
    assert (columns.mean() / frame.shape[1], rows.mean() / frame.shape[0]) == pytest.approx((0.82, 0.5), abs=0.02)


def test_misuse_is_named(make):
    with pytest.raises(EntityError, match="n_agents must be at most 4"):
        make("5_vs_5", n_agents=5)
    env = make(THREE)
    with pytest.raises(EntityError, match="call reset"):
        env.state()
    env.reset(seed=0)
    for wrong in -1, 19, 1.5:
        with pytest.raises(EntityError, match="The action of player_0"):
            env.step(dict.fromkeys(env.agents, wrong))
    env.close()
    with pytest.raises(EntityError, match="closed"):
        env.reset()


def test_engine_loads_late_and_exits_silently_when_left_open(engine):
    script = (
        "import sys, entity_envs; entity_envs.env_ids(); assert 'gfootball' not in sys.modules;"
        f"env = entity_envs.make('grf/{THREE}'); env.reset()"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (THREE, {"n_agent": 2}, "Did you mean 'n_agents'"),
        (THREE, {"n_agents": 2}, "setting='stock'"),
        (THREE, {"setting": "stok"}, "Did you mean 'stock'"),
        (THREE, {"max_steps": 0}, "max_steps must be"),
        (THREE, {"frame_skip": 0}, "frame_skip must be"),
        (THREE, {"engine_units": "no"}, "engine_units must be"),
        (THREE, {"checkpoint_reward": True}, "checkpoint_reward must be"),
        (THREE, {"render_mode": "human"}, "render_mode must be"),
        ("5_vs_5", {"n_agents": 0}, "n_agents must be"),
        ("5_vs_5", {"setting": "paper"}, "exists only for"),
    ],
)
def test_wrong_options_are_refused(name, options, message):
    with pytest.raises(EntityError, match=message):
        entity_envs.make(f"grf/{name}", **options)


GOAL_SIDE = {"x": 0.6, "has_ball": 1, "ball_ours": 1}
BLOCKER = {"enemies": [(0.1, -0.02)], "allies": [(0, -0.2), (0, 0.2)]}


@pytest.mark.parametrize(
    ("own", "others", "expected"),
    [
        (GOAL_SIDE, {"enemies": [(-0.1, 0)], "allies": [(0, 0.2)]}, "move: right"),
        (GOAL_SIDE, {"enemies": [(0.1, 0)]}, "move: right"),
        (GOAL_SIDE, BLOCKER, "move: bottom"),
        (GOAL_SIDE | {"sticky_bottom": 1}, BLOCKER, "pass: high"),
        (GOAL_SIDE | {"x": 0.8}, BLOCKER, "shot"),
        ({"x": 1, "y": 0.46, "ball_dx": -0.3}, {"allies": [(-0.3, 0)]}, "move: top"),
        ({"x": 0.9, "ball_dx": -0.3}, {"allies": [(-0.3, 0)]}, "release: direction"),
        ({"x": 0.8, "ball_dx": -0.3, "ball_theirs": 1}, {}, "move: left"),
    ],
)
def test_the_script_passes_when_blocked_and_shoots_from_near(own, others, expected):
    space = Observer(1, 3, 2).observation_space
    obs = {key: np.zeros((2, *part.shape)) for key, part in space.items()}
    obs["own"][:], obs["alive"][0] = [own.get(name, 0) for name in space.spec.own], 1
    for group, offsets in others.items():
        obs[group][:, : len(offsets), :2], obs[f"{group}_mask"][:, : len(offsets)] = offsets, 1
    actions, _ = PassAndShoot().predict(obs)
    assert [space.spec.action_names()[index].partition(" (")[0] for index in actions] == [expected, "idle"]


def test_the_script_refuses_another_game():
    with pytest.raises(EntityError, match="football's observations"):
        PassAndShoot().predict({"own": np.zeros((2, 4))})


def test_a_missing_engine_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "gfootball.env", None)
    with pytest.raises(MissingDependencyError, match="make football"):
        entity_envs.make(f"grf/{THREE}")

"""Compiling is slow, so these tests share four functions: one world, a batch, both sides, and SMAX's own step."""

import importlib.util
import io
import pickle
import re
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

import entity_envs
from entity_envs import EntityError, MissingDependencyError, smax, spec_of
from entity_envs.random_play import random_legal_actions
from entity_envs.smax.baselines import FocusFire
from entity_envs.smax.specs import observation_spec
from entity_envs.spaces import EntitySpace, take
from entity_envs.vector.vec_env import EntityVecEnv

ONE_WORLD = "3s_vs_5z"
BATCH_OPTIONS = {"max_steps": 20, "map_width": 36, "won_battle_bonus": 3, "unit_type_health": [40, 50] * 3}
N_WORLDS = 6
STOP = 4
RIVAL = {"allies": "enemies", "enemies": "allies"}
UNITS = {"allies": range(3), "enemies": range(3, 8)}


@pytest.fixture(scope="module")
def jax():
    if not importlib.util.find_spec("jaxmarl"):
        pytest.skip("SMAX needs jaxmarl: pip install '.[smax]'")
    smax.make_worlds(ONE_WORLD, 1)
    import jax

    jax.config.update("jax_disable_most_optimizations", True)
    yield jax
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def env(jax):
    return smax.make(ONE_WORLD, render_mode="rgb_array")


@pytest.fixture
def worlds(jax):
    return smax.make_worlds("smacv2_5_units", N_WORLDS, **BATCH_OPTIONS)


@pytest.fixture
def sides(jax):
    return {team: smax.make_side(ONE_WORLD, N_WORLDS, team) for team in RIVAL}


def start(worlds, seeds=None):
    return worlds.reset(list(seeds or range(worlds.n_worlds)), [None] * worlds.n_worlds)


def fight(obs, rng):
    """Random legal actions [..., agents] that mostly attack where they can."""
    mask = obs["action_mask"]
    return (mask * (rng.random(mask.shape) + 0.7 * (np.arange(mask.shape[-1]) > STOP))).argmax(-1)


def world_of(jax, tree, world):
    return jax.tree.map(lambda leaf: np.asarray(leaf)[world], tree)


def assert_same(arrays, expected):
    assert arrays.keys() == expected.keys()
    for key, array in arrays.items():
        np.testing.assert_allclose(array, expected[key], atol=1e-5, err_msg=key)


def expected_view(game, units, members=None):
    """The observations and state of one world, unit by unit from the simulator's arrays."""
    types, alive, position = units.unit_types, units.unit_alive, units.unit_positions
    ours = list(members or range(game.num_allies))
    theirs = [j for j in range(len(alive)) if j not in ours]
    health = units.unit_health / np.asarray(game.unit_type_health)[types]
    cooldown = np.clip(units.unit_weapon_cooldowns / np.asarray(game.unit_type_weapon_cooldowns)[types], 0, 1)
    sight = np.asarray(game.unit_type_sight_ranges)[types]
    reach = np.asarray(game.unit_type_attack_ranges)[types]
    distance = np.linalg.norm(position[:, None] - position, axis=-1)
    kind = np.eye(6)[types]
    rows = np.column_stack([health, position / [game.map_width, game.map_height], cooldown, kind])
    rows *= alive[:, None]

    def seen(i, j):
        offset = (position[j] - position[i]) / sight[i]
        doing = [*units.prev_movement_actions[j], units.prev_attack_actions[j] > STOP]
        return np.array([health[j], *offset, *doing, cooldown[j], *kind[j]]) * visible(i, j)

    def visible(i, j):
        return alive[i] and alive[j] and distance[i, j] < sight[i]

    def observation(i):
        groups = {"allies": [j for j in ours if j != i], "enemies": theirs}
        attacks = [alive[i] and alive[j] and distance[i, j] < reach[i] for j in groups["enemies"]]
        return {
            "own": rows[i],
            **{name: [seen(i, j) for j in members] for name, members in groups.items()},
            **{f"{name}_mask": [visible(i, j) for j in members] for name, members in groups.items()},
            "action_mask": [*[alive[i]] * 4, True, *attacks],
            "alive": [alive[i]],
            "agent_id": [ours.index(i)],
        }

    team = [observation(i) for i in ours]
    state = {"own": [], "allies": rows[ours], "enemies": rows[theirs]}
    state |= {"allies_mask": alive[ours], "enemies_mask": alive[theirs]}
    return {key: np.array([obs[key] for obs in team], float) for key in team[0]}, state


def test_rows_and_masks_agree_with_the_unit_arrays(jax, worlds):
    obs, rng = start(worlds), np.random.default_rng(0)
    met, armies = set(), set()
    for _ in range(50):
        for world in range(N_WORLDS):
            units = world_of(jax, worlds.batch.current.game_state.state, world)
            expected_obs, expected_state = expected_view(worlds.battle.game, units)
            assert_same(take(obs, world), expected_obs)
            assert_same(take(worlds.state(), world), expected_state)
            armies.add(units.unit_types.tobytes())
        cases = {
            "dead": 1 - obs["alive"],
            "attackable": obs["action_mask"][..., STOP + 1 :],
            "attacking": obs["enemies"][..., 5],
            "hidden": 1 - obs["enemies_mask"][obs["alive"][..., 0] == 1],
        }
        met |= {case for case, flags in cases.items() if flags.any()}
        obs = worlds.step(fight(obs, rng)).obs
    assert met == set(cases)
    assert len(armies) > 2 * N_WORLDS


@pytest.mark.slow
def test_steps_and_final_observations_agree_with_the_bare_game(jax, env):
    worlds, rng = env.simulator, np.random.default_rng(0)
    game, obs, n_ended, total = worlds.battle.game, start(worlds), 0, 0
    while n_ended < 3:
        before, actions = world_of(jax, worlds.batch.current, 0), fight(obs, rng)
        key = jax.random.split(before.step_key)[0]
        by_agent = dict(zip(game.agents, actions[0].astype(np.int32), strict=True))
        _, after, rewards, dones, _ = jax.device_get(game.step_env(key, before.game_state, by_agent))
        step = worlds.step(actions, with_state=True)
        expected_obs, expected_state = expected_view(game, after.state)
        assert_same(take(step.final_obs, 0), expected_obs)
        assert_same(take(step.final_state, 0), expected_state)
        np.testing.assert_allclose(step.rewards[0], [rewards[agent] for agent in game.agents], atol=1e-6)
        assert step.terminated[0] + step.truncated[0] == dones["__all__"] == bool(step.infos)
        if dones["__all__"]:
            assert (step.obs["own"][..., 0] == 1).all()
            n_ended += 1
        obs, total = step.obs, total + step.rewards.mean()
    assert total > 0


def test_a_win_a_defeat_a_draw_and_a_timeout(jax, worlds):
    start(worlds)
    batch = jax.tree.map(np.array, worlds.batch)
    units = batch.current.game_state.state
    units.unit_positions[:] = [[10 + unit, 10] for unit in range(10)]
    beyond_the_wall = -5
    units.unit_positions[0, 5:] = units.unit_positions[1, :5] = units.unit_positions[2] = beyond_the_wall
    units.unit_positions[4, 5:] = beyond_the_wall
    units.step[3:5] = BATCH_OPTIONS["max_steps"]
    worlds._batch = jax.device_put(batch)

    step = worlds.step(np.full((N_WORLDS, 5), STOP), with_state=True)
    assert step.terminated.tolist() == [True, True, True, False, True, False]
    assert step.truncated.tolist() == [False, False, False, True, False, False]
    assert step.infos == {world: [{"won": world in (0, 4)}] * 5 for world in range(5)}
    np.testing.assert_allclose(step.rewards[:3], [[4] * 5, [0] * 5, [1] * 5], atol=1e-6)
    assert step.final_state["allies_mask"].any(1).tolist() == [True, False, False, True, True, True]
    assert step.final_state["enemies_mask"].any(1).tolist() == [False, True, False, True, False, True]


def test_a_world_depends_on_its_own_seed_alone(worlds):
    def history(seeds, world):
        obs, frames = start(worlds, seeds), []
        rngs = [np.random.default_rng(seed) for seed in seeds]
        for _ in range(80):
            frames.append(obs["own"][world])
            obs = worlds.step(np.array([fight(take(obs, w), rng) for w, rng in enumerate(rngs)])).obs
        return np.array(frames)

    first = history([7, 1, 2, 3, 4, 5], 0)
    np.testing.assert_allclose(history([10, 11, 12, 7, 14, 15], 3), first, atol=1e-4)
    assert not np.allclose(history([8, 1, 2, 3, 4, 5], 0), first)


def test_every_episode_starts_differently(worlds):
    starts = [*start(worlds)["own"], *start(worlds, [None] * N_WORLDS)["own"]]
    for _ in range(70):
        step = worlds.step(np.full((N_WORLDS, 5), STOP))
        starts += [step.obs["own"][world] for world in step.infos]
    starts += [*start(worlds, [None] * N_WORLDS)["own"]]
    assert len({own.tobytes() for own in starts}) == len(starts) >= 6 * N_WORLDS


def test_the_vec_env_compiles_once(worlds):
    venv, rng, episodes = EntityVecEnv(worlds), np.random.default_rng(0), []
    for seed in (0, 1):
        venv.seed(seed)
        obs = venv.reset()
        for dtype in [np.int64, np.int32] * 15:
            obs, *_ = venv.step(random_legal_actions(obs["action_mask"], rng).astype(dtype))
            episodes += venv.finished
    assert max(episode.length for episode in episodes) == BATCH_OPTIONS["max_steps"] + 1
    assert all(array.flags.writeable for array in obs.values())
    assert worlds.battle.advance._cache_size() == 1


def play(side, actions):
    """Step a side with both teams' actions."""
    return side.step_teams(actions, with_state=RIVAL)[side.info.team]


def standing():
    return {team: np.full((N_WORLDS, len(units)), STOP) for team, units in UNITS.items()}


def arrange(jax, side, positions, step=0):
    start(side)
    batch = jax.tree.map(np.array, side.batch)
    batch.current.game_state.unit_positions[:], batch.current.game_state.step[:] = positions, step
    side.restore(jax.tree.leaves(batch))


@pytest.mark.slow
def test_each_side_sees_the_unit_arrays_as_its_own(jax, sides):
    obs, rng, met = {team: start(side) for team, side in sides.items()}, np.random.default_rng(0), set()
    for side in sides.values():
        arrange(jax, side, np.random.default_rng(1).uniform(9, 23, (N_WORLDS, 8, 2)), step=70)
    for _ in range(35):
        actions = {team: fight(obs[team], rng) for team in sides}
        obs = {team: play(side, actions).obs for team, side in sides.items()}
        for team, side in sides.items():
            assert_same(sides[RIVAL[team]].observe_teams()[team], obs[team])
            for world in range(N_WORLDS):
                units = world_of(jax, side.batch.current.game_state, world)
                expected_obs, expected_state = expected_view(side.battle.game, units, UNITS[team])
                assert_same(take(obs[team], world), expected_obs)
                assert_same(take(side.state(), world), expected_state)
            seen = obs[team]
            cases = [
                1 - seen["alive"],
                seen["action_mask"][..., STOP + 1 :],
                seen["enemies"][..., 5],
                seen["allies"][..., 3],
            ]
            met |= {(team, case) for case, flags in enumerate(cases) if flags.any()}
    assert len(met) == 2 * len(cases)
    assert sides["allies"].battle is sides["enemies"].battle
    assert sides["allies"].battle.advance._cache_size() == 1


@pytest.mark.parametrize("team", RIVAL)
@pytest.mark.parametrize("shown", RIVAL)
def test_an_attack_hits_the_unit_in_its_row_if_the_mask_allows(jax, sides, team, shown):
    side, mine, foes = (
        sides[shown],
        ("allies" if team == shown else "enemies"),
        ("enemies" if team == shown else "allies"),
    )
    arrange(jax, side, np.random.default_rng(0).uniform(12, 20, (N_WORLDS, 8, 2)))
    for _ in range(3):  # Overlapping units push each other apart.
        step = play(side, standing())
    obs, before, snapshot = side.observe_teams()[team], step.state, side.snapshot()
    sight, hits = {"allies": 10, "enemies": 9}[team], []
    for agent, row in np.ndindex(len(UNITS[team]), len(UNITS[RIVAL[team]])):
        side.restore(snapshot)
        actions = standing()
        actions[team][:, agent] = STOP + 1 + row
        step = play(side, actions)
        lost, allowed = (
            before[foes][..., 0] - step.state[foes][..., 0],
            obs["action_mask"][:, agent, STOP + 1 + row] == 1,
        )
        assert (lost > 0).sum(1).tolist() == allowed.tolist()
        assert (step.state[mine][..., 0] == 1).all()
        shown_at = 32 * obs["own"][:, agent, 1:3] + sight * obs["enemies"][:, agent, row, 1:3]
        np.testing.assert_allclose(32 * before[foes][lost > 0][:, 1:3], shown_at[allowed], atol=1e-3)
        np.testing.assert_allclose(step.rewards[:, 0], lost.mean(1) * (team == shown), atol=1e-6)
        hits += allowed.tolist()
    assert 3 < sum(hits) < len(hits) - 3


@pytest.mark.parametrize("team", RIVAL)
@pytest.mark.parametrize("shown", RIVAL)
def test_each_side_has_its_own_wins_and_rewards(jax, sides, team, shown):
    positions = np.tile([[10 + 2 * unit, 10] for unit in range(8)], (N_WORLDS, 1, 1))
    ours, theirs = UNITS[team], UNITS[RIVAL[team]]
    positions[0, theirs] = positions[1, ours] = positions[2] = positions[4, theirs[0]] = -5
    arrange(jax, sides[shown], positions, step=[0, 0, 0, 100, 0, 0])
    step = sides[shown].step_teams(standing(), with_state=[team])[team]
    assert step.terminated.tolist() == [True, True, True, False, False, False]
    assert step.truncated.tolist() == [False, False, False, True, False, False]
    assert step.infos == {world: [{"won": world == 0}] * len(ours) for world in range(4)}
    np.testing.assert_allclose(step.rewards.T, [[2, 0, 1, 0, 1 / len(theirs), 0]] * len(ours), atol=1e-6)
    assert step.final_obs["alive"].any((1, 2)).tolist() == [True, False, False, True, True, True]
    assert step.final_state["enemies_mask"].any(1).tolist() == [False, True, False, True, True, True]
    assert sides[shown].observe_teams()[RIVAL[team]]["alive"][:4].all()


def test_the_allies_side_is_the_scripted_game_if_the_enemies_copy_the_script(jax, env, sides):
    scripted, side, rng = env.simulator, sides["allies"], np.random.default_rng(0)
    assert side.info == replace(
        scripted.info, render_mode=None, others={"enemies": replace(sides["enemies"].info, others={})}
    )
    assert not side.info.observation_space.spec.differences(sides["enemies"].info.observation_space.spec)
    assert sides["enemies"].info.agents == [f"{smax.teams(ONE_WORLD)['enemies'][0]}_{index}" for index in range(5)]
    obs, total, n_ended = start(scripted), 0, 0
    assert_same(take(start(side), [0]), obs)
    while n_ended < 2:
        actions, before = standing(), world_of(jax, scripted.batch.current, 0)
        actions["allies"][:1] = fight(obs, rng)
        by_agent = dict(zip(scripted.info.agents, actions["allies"][0].astype(np.int32), strict=True))
        key = jax.random.split(before.step_key)[0]
        units = jax.device_get(scripted.battle.game.step_env(key, before.game_state, by_agent))[1].state
        moves = (
            units.prev_movement_actions @ np.array([[0, 1, 0, -1, 0], [1, 0, -1, 0, 0]]) + np.eye(5)[STOP] / 2
        ).argmax(1)
        attacks = units.prev_attack_actions
        actions["enemies"][0] = np.where(attacks > STOP, 12 - attacks, moves)[3:]  # SMAX's 5, 6, 7 are our 7, 6, 5.
        expected, step = scripted.step(actions["allies"][:1], with_state=True), play(side, actions)
        for part in ("obs", "final_obs", "state", "final_state"):
            assert_same(take(getattr(step, part), [0]), getattr(expected, part))
        np.testing.assert_allclose(step.rewards[:1], expected.rewards, atol=1e-6)
        assert step.infos.get(0) == expected.infos.get(0)
        obs, total, n_ended = expected.obs, total + expected.rewards.mean(), n_ended + len(expected.infos)
    assert total > 0


def test_misuse_of_a_side_is_explained(sides):
    for option in ({"attack_mode": "random"}, {"enemy_shoots": False}):
        with pytest.raises(EntityError, match="is for the scripted enemy"):
            smax.make_side("3m", 1, "allies", **option)
    with pytest.raises(EntityError, match="Did you mean 'enemies'"):
        smax.make_side("3m", 1, "enemys")
    side = sides["allies"]
    start(side)
    with pytest.raises(EntityError, match="Action 8 of enemy_0 in world 0 is outside"):
        play(side, standing() | {"enemies": np.full((N_WORLDS, 5), 8)})
    with pytest.raises(EntityError, match="must have shape"):
        play(side, standing() | {"enemies": standing()["allies"]})
    play(side, standing())
    with pytest.raises(EntityError, match="'enemies' has no actions"):
        side.step(standing()["allies"])


def test_conformance(env):
    entity_envs.check(env)
    parallel_api_test(env, num_cycles=120)
    parallel_seed_test(lambda: smax.make(ONE_WORLD))


def test_moves_are_named_rightly(env):
    directions = {"north": (0, 1), "east": (1, 0), "south": (0, -1), "west": (-1, 0)}
    for label, direction in directions.items():
        env.reset(seed=0)
        before = env.state()["allies"][:, 1:3].mean(0)
        env.step(dict.fromkeys(env.agents, spec_of(env).action_names().index(f"move: {label}")))
        moved = env.state()["allies"][:, 1:3].mean(0) - before
        np.testing.assert_allclose(moved / np.linalg.norm(moved), direction, atol=1e-3)


def test_the_picture_has_allies_west_and_enemies_east(env):
    env.reset(seed=0)
    red, _, blue = env.render().astype(int).transpose(2, 0, 1)
    assert np.nonzero(blue > red + 50)[1].max() < 200 < np.nonzero(red > blue + 50)[1].min()


def test_a_pickled_copy_goes_on_alike(env):
    env.reset(seed=0)
    copy = pickle.loads(pickle.dumps(env))
    assert_same(copy.reset()[0]["ally_0"], env.reset()[0]["ally_0"])


def test_all_maps_share_their_names(env):
    from jaxmarl.environments.smax.smax_env import MAP_NAME_TO_SCENARIO

    assert sorted(smax.names()) == sorted(MAP_NAME_TO_SCENARIO)
    for name in smax.names():
        other = smax.make(name)
        spec, game = spec_of(other), other.simulator.battle.game
        assert len(spec.own) + sum(group.slots * group.width for group in spec.groups.values()) == game.obs_size
        assert (spec.n_actions, spec.n_agents) == (game.num_ally_actions, game.num_allies)
        assert not spec.differences(spec_of(env))
        assert not other.state_space.spec.differences(env.state_space.spec)
    assert list(spec.own[4:]) == [f"is_{unit_type}" for unit_type in game.unit_type_names]


def test_options_reach_the_game(jax):
    env = smax.make("3m", smacv2_position_generation=True, attack_mode="random", unit_type_attacks=range(6))
    game = env.simulator.battle.game
    assert (game.smacv2_position_generation, game.smacv2_unit_type_generation) == (True, False)
    assert (game.attack_mode, game.unit_type_attacks.tolist()) == ("random", [0, 1, 2, 3, 4, 5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observation_type": "conic"}, "observation_type='conic' is not supported"),
        ({"action_type": "continuous"}, "action_type='continuous' is not supported"),
        ({"num_allies": 4}, "num_allies is not supported"),
        ({"unit_type_names": ["marine"]}, "unit_type_names is not supported"),
        ({"unit_type_health": [1, 2]}, "at least 6 items"),
        ({"attack_mode": "weakest"}, "'closest' or 'random'"),
        ({"max_step": 5}, "Did you mean 'max_steps'"),
    ],
)
def test_wrong_options_are_refused_by_name(options, message):
    with pytest.raises(EntityError, match=message):
        smax.make("3m", **options)


def test_misuse_is_explained(worlds):
    with pytest.raises(EntityError, match="call reset"):
        worlds.state()
    start(worlds)
    with pytest.raises(EntityError, match="Action 10 of ally_0 in world 0 is outside"):
        worlds.step(np.full((N_WORLDS, 5), 10))


def test_a_missing_jaxmarl_gets_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "jaxmarl.environments.smax", None)
    with pytest.raises(MissingDependencyError, match=re.escape("pip install '.[smax]'")):
        smax.make("3m")


def test_importing_jaxmarl_is_quiet(monkeypatch):
    def import_as_jaxmarl_does(*_):
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
        print("Importing submoduled environments...")

    streams = {name: io.StringIO() for name in ("stdout", "__stdout__", "stderr")}
    for name, stream in streams.items():
        monkeypatch.setattr(sys, name, stream)
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(config=SimpleNamespace(jax_compilation_cache_dir="set")))
    monkeypatch.setattr(smax, "require", import_as_jaxmarl_does)
    smax._import_jaxmarl()
    assert all(getattr(sys, name) is stream and not stream.getvalue() for name, stream in streams.items())


def test_listing_the_maps_imports_no_jax():
    code = "import sys; from entity_envs import smax; smax.names(); assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_scripted_team_shoots_the_weakest_in_range_or_else_closes_in():
    obs = EntitySpace(observation_spec(2, 3), discrete=True).zeros(4)
    obs["action_mask"][:, :5], obs["own"][:, 1:3] = 1, [0.9, 0.5]
    obs["enemies"][:2, :, :3], obs["enemies_mask"][:2] = [[0.9, 0, 0.2], [0.5, 0.4, 0], [0.1, 0.9, 0]], 1
    obs["action_mask"][0, 5:7], obs["action_mask"][3, :4] = 1, 0
    attack_the_second, north, west, stop = 6, 0, 3, 4
    assert FocusFire().predict(obs)[0].tolist() == [attack_the_second, north, west, stop]

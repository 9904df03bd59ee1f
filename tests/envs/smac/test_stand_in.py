"""The adapter on a toy battle: unrecorded maps and sizes, endings, crashes, resets and seeds."""

import random
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test

import entity_envs
from entity_envs import EntityError, MissingDependencyError, smac, smacv2, spec_of
from entity_envs.random_play import random_legal_actions
from entity_envs.smac import from_smac
from tests.envs.smac.oracle import check_observations, check_state
from tests.envs.smac.stand_in import MAPS, V1, V2, Wrapper
from tests.envs.smac.test_recordings import load

STOP = 1
ConnectError = type("ConnectError", (Exception,), {"__module__": "pysc2.lib.remote_controller"})


@pytest.fixture
def make(monkeypatch):
    def make(name, **options):
        v2 = smacv2.is_name(name)
        package = SimpleNamespace(StarCraft2Env=V2 if v2 else V1, StarCraftCapabilityEnvWrapper=Wrapper)
        monkeypatch.delitem(sys.modules, "smac.env" if v2 else "smacv2.env", raising=False)
        monkeypatch.setitem(sys.modules, "smacv2.env" if v2 else "smac.env", package)
        return (smacv2 if v2 else smac).make(name, **options)

    return make


def random_actions(obs, rng):
    return {agent: random_legal_actions(seen["action_mask"], rng) for agent, seen in obs.items()}


def check_play(env, steps):
    rng = np.random.default_rng(0)
    obs, _ = env.reset(seed=0)
    for _ in range(steps):
        obs = env.step(random_actions(obs, rng))[0] if env.agents else env.reset()[0]
        check_observations(env, obs, env.game.situation())
        check_state(env, env.game.situation())


def run_down_the_clock(env):
    env.game.enemy_damage = 0
    while env.agents:
        result = env.step(dict.fromkeys(env.agents, STOP))
    return result


def kill_the_last_enemy(env):
    """Returns the step in which agent 0 wins the battle."""
    game = env.game
    for foe in game.foes[1:]:
        game.hurt(foe, 100)
    game.enemy_damage = 0
    game.foes[0] |= {"health": 1, "x": game.allies[0]["x"] + 1, "y": game.allies[0]["y"]}
    env.step(dict.fromkeys(env.agents, STOP))
    return env.step(dict.fromkeys(env.agents, STOP) | {"ally_0": spec_of(env).action_slices["attack"].start})


def team(env):
    return [unit["kind"] for unit in env.game.allies]


@pytest.mark.parametrize("name", smac.names())
def test_every_map_agrees_with_its_units(make, name):
    assert set(smac.names()) == set(MAPS)
    check_play(make(name), steps=1)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("terran_7_vs_3", {"obs_last_action": True}),
        ("terran_3_vs_8", {}),
        ("terran_1_vs_1", {"obs_last_action": True}),
        ("zerg_4_vs_2", {}),
        ("protoss_2_vs_3", {"capability_config": {"attack": {}, "health": {}}}),
        ("3m", {"state_last_action": False}),
    ],
)
def test_other_sizes_agree_with_their_units(make, name, options):
    check_play(make(name, **options), steps=30)


def test_heals_that_the_game_has_no_number_for_are_illegal():
    env = from_smac(V1("MMM_outnumbering"))
    check_play(env, steps=10)
    assert "medivac" in team(env)


@pytest.mark.parametrize("name", ["2s3z", "terran_6_vs_4"])
def test_it_passes_both_checkers(make, name):
    env = make(name)
    entity_envs.check(env, steps=60)
    parallel_api_test(env, num_cycles=30)
    assert env.game.running == 1


@pytest.mark.parametrize("names", [("3m", "27m_vs_30m"), ("MMM", "MMM2"), ("terran_9_vs_2", "terran_1_vs_5")])
def test_names_do_not_depend_on_sizes(make, names):
    small, large = (make(name, obs_last_action=True) for name in names)
    assert spec_of(small).differences(spec_of(large)) == []
    assert small.state_space.spec.differences(large.state_space.spec) == []


def test_a_timeout_is_a_truncation(make):
    env = make("3m")
    env.reset(seed=0)
    _, _, terminated, truncated, infos = run_down_the_clock(env)
    assert not any(terminated.values()) and all(truncated.values())
    assert infos["ally_0"] == {"won": False, "restarted": False, "dead_allies": 0, "dead_enemies": 0}


def test_a_timeout_that_the_agents_see_coming_is_a_termination(make):
    env = make("3m", obs_timestep_number=True)
    env.reset(seed=0)
    obs, _, terminated, truncated, _ = run_down_the_clock(env)
    assert obs["ally_0"]["own"][-1] == 1
    assert all(terminated.values()) and not any(truncated.values())


def test_a_win_on_the_last_step_is_not_a_timeout(make):
    env = make("3m")
    env.game.episode_limit = 2
    env.reset(seed=0)
    _, _, terminated, truncated, infos = kill_the_last_enemy(env)
    assert all(terminated.values()) and not any(truncated.values())
    assert all(info["won"] for info in infos.values())


def test_a_defeat_is_a_termination(make):
    env = make("2c_vs_64zg")
    env.reset(seed=0)
    _, _, terminated, truncated, infos = env.step(dict.fromkeys(env.agents, STOP))
    assert terminated["ally_0"] and not truncated["ally_0"] and not infos["ally_0"]["won"]


def test_a_dead_agent_needs_no_action_and_shares_the_reward(make):
    env = make("3m")
    env.reset(seed=0)
    env.game.foes[0] |= {"x": env.game.allies[0]["x"], "y": env.game.allies[0]["y"]}
    env.game.allies[2] |= {"health": 1, "x": 29, "y": 29}
    env.game.foes[2] |= {"x": 28, "y": 29}
    env.step(dict.fromkeys(env.agents, STOP))
    obs, rewards, *_ = env.step({"ally_0": 6, "ally_1": STOP})
    assert not obs["ally_2"]["alive"][0] and rewards["ally_2"] == rewards["ally_0"] > 0


@pytest.mark.parametrize("finished_one", [False, True])
def test_a_crash_in_step_is_a_truncation(make, finished_one):
    env = make("3m")
    env.reset(seed=0)
    scale = env.game.max_reward
    if finished_one:
        run_down_the_clock(env)
        env.reset()
    env.game.crashing_steps = 1
    _, rewards, terminated, truncated, infos = env.step(dict.fromkeys(env.agents, STOP))
    assert (rewards["ally_0"], terminated["ally_0"], truncated["ally_0"]) == (0, False, True)
    assert infos["ally_0"] == {"won": False, "restarted": True}
    env.reset()
    assert (env.game.running, env.game.max_reward) == (1, scale)


def test_a_crash_in_reset_is_retried(make):
    env = make("3m")
    env.game.crashing_resets = 2
    env.reset(seed=0)
    assert (env.game.running, env.game.max_reward) == (1, 350)
    kill_the_last_enemy(env)
    env.game.crashing_resets = 1
    env.reset()
    assert env.state()["enemies_mask"].all()
    env.game.crashing_resets = 100
    with pytest.raises(RuntimeError, match="crashed in each"):
        env.reset(seed=1)


def test_a_failed_launch_is_retried_and_leaves_no_game(make):
    env = make("3m")
    env.game.launch_errors = [ConnectError()] * 2
    env.reset(seed=0)
    assert (env.game.launches, env.game.running, env.game.max_reward) == (3, 1, 350)
    env.game.launch_errors = [ConnectError()] * 5
    with pytest.raises(RuntimeError, match="crashed in each") as raised:
        env.reset(seed=1)
    assert isinstance(raised.value.__cause__, ConnectError) and env.game.running == 0


def test_a_failed_launch_after_a_crash_in_step_is_a_truncation(make):
    env = make("3m", obs_timestep_number=True)
    env.reset(seed=0)
    run_down_the_clock(env)
    env.reset()
    env.game.crashing_steps, env.game.launch_errors = 1, [ConnectError()]
    _, _, terminated, truncated, infos = env.step(dict.fromkeys(env.agents, STOP))
    assert (terminated["ally_0"], truncated["ally_0"], infos["ally_0"]["restarted"]) == (False, True, True)
    env.reset()
    assert (env.game.running, env.game.max_reward) == (1, 350)


def test_a_missing_map_is_named_and_leaves_no_game(make):
    env = make("3m")
    env.game.launch_errors = [ValueError("Map SMAC_Maps/3m.SC2Map not found in /games/Maps.")]
    with pytest.raises(MissingDependencyError, match=r"3m\.SC2Map.*SMAC_Maps\.zip"):
        env.reset()
    assert env.game.running == 0


def test_a_capability_reaches_the_game_as_a_number_per_agent(make):
    env = make("zerg_2_vs_2", capability_config={"attack": {}})
    obs, _ = env.reset(seed=0)
    drawn = env.game.allies[1]["attack_probability"]
    assert np.ndim(drawn) == 0
    assert obs["ally_1"]["own"][spec_of(env).own.index("attack_probability")] == np.float32(drawn)
    with pytest.raises(EntityError, match="health takes one number per agent"):
        make("zerg_2_vs_2", capability_config={"health": {"lower_bound": (0, 0)}}).reset()


@pytest.mark.parametrize("name", ["3m", "zerg_3_vs_3"])
def test_more_resets_leave_one_game_and_the_same_rewards(make, name):
    env = make(name)
    first, _ = env.reset(seed=3)
    first["ally_0"]["enemies"][:] = 7
    env.reset(seed=3)
    again, _ = env.reset()
    assert env.game.launches == 1 and again["ally_0"]["enemies"].max() <= 1
    env.step(dict.fromkeys(env.agents, STOP))
    env.reset()
    assert (env.game.launches, env.game.running, env.game.max_reward) == (2, 1, 350)
    run_down_the_clock(env)
    env.reset()
    assert env.game.launches == 2
    env.close()
    assert env.game.running == 0
    env.reset()
    assert (env.game.running, env.game.max_reward) == (1, 350)


def test_an_environment_that_was_already_reset_keeps_its_reward_scale():
    game = V1("3m")
    game.reset()
    from_smac(game).reset()
    assert (game.running, game.max_reward) == (1, 350)


def test_a_seed_fixes_teams_and_observations_of_later_episodes_too(make):
    def history(env, seed):
        env.game.episode_limit = 2
        seen = []
        for episode_seed in (seed, None, None):
            obs, _ = env.reset(seed=episode_seed)
            seen.append((team(env), [rows["enemies"].tolist() for rows in obs.values()]))
            run_down_the_clock(env)
        return seen

    env = make("terran_8_vs_3", prob_obs_enemy=0.5)
    first = history(env, 1)
    assert first[0][0] != first[1][0] != history(env, 2)[1][0]
    assert history(env, 1) == first
    assert history(make("terran_8_vs_3", prob_obs_enemy=0.5, seed=1), None) == first


def test_the_global_generators_are_left_alone(make):
    random.seed(5)
    np.random.seed(5)
    make("terran_5_vs_5").reset(seed=0)
    assert (random.random(), np.random.rand()) == (random.Random(5).random(), np.random.RandomState(5).rand())


@pytest.mark.parametrize("restore_rows", [False, True])
def test_blanked_rows_can_be_attacked_and_restored(make, restore_rows):
    env = make("zerg_1_vs_2", restore_rows=restore_rows)
    env.reset(seed=0)
    env.game.allies[0] |= {"x": 5, "y": 5}
    env.game.foes[0] |= {"x": 6, "y": 5}
    env.game.obs_enemies[:] = 0
    obs = env.step({"ally_0": STOP})[0]["ally_0"]
    assert obs["action_mask"][6:].tolist() == [1, 0]
    assert obs["enemies_mask"].tolist() == [restore_rows, 0]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (0, r"ally_1 can't take action 0 \(no_op\)"),
        *[(bad, "action of ally_1") for bad in (-1, 9, 1.5, None)],
    ],
)
def test_an_illegal_action_names_the_agent_and_spares_the_episode(make, action, message):
    env = make("3m")
    env.reset(seed=0)
    with pytest.raises(EntityError, match=message):
        env.step(dict.fromkeys(env.agents, STOP) | {"ally_1": action})
    env.step(dict.fromkeys(env.agents, np.array(STOP)))
    assert env.game.steps == 1


@pytest.mark.parametrize("obs_instead_of_state", [False, True])
def test_the_picture_shows_each_side_where_it_stands(make, obs_instead_of_state):
    env = make("3m", render_mode="rgb_array", obs_instead_of_state=obs_instead_of_state)
    env.reset(seed=0)
    for ally, foe in zip(env.game.allies, env.game.foes, strict=True):
        ally["y"], foe["y"] = 25, 5
    picture = env.render().astype(int)
    blueness = picture[..., 2] - picture[..., 0]
    assert np.argwhere(blueness > 100)[:, 0].max() < 200 < np.argwhere(blueness < -100)[:, 0].min()


@pytest.mark.parametrize("name", ["protoss_5_vs_5", "terran_5_vs_5"])
def test_scenarios_have_the_recorded_standard_settings(make, name):
    kwargs = make(name).game.wrapper_kwargs
    del kwargs["capability_config"]["team_gen"]["n_units"]
    assert kwargs == load(f"v2_{name}")["kwargs"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("5m_vs_6", {}, "Did you mean '5m_vs_6m'"),
        ("3m", {"obs_last_actions": True}, "Did you mean 'obs_last_action'"),
        ("3m", {"map_name": "8m"}, "map_name"),
        ("3m", {"difficulty": 11}, "difficulty"),
        ("3m", {"render_mode": "human"}, "render_mode"),
        ("zerg_5_vs_5", {"capability_config": {"n_units": 3}}, "n_units"),
        ("zerg_5_vs_5", {"restore_rows": True, "prob_obs_enemy": 0.5}, "prob_obs_enemy"),
    ],
)
def test_bad_options_are_refused_by_name(make, name, options, message):
    with pytest.raises(EntityError, match=message):
        make(name, **options)


def test_a_refusal_by_smacv2_is_passed_on(make, monkeypatch):
    def refuse(*args):
        raise AssertionError("too few enemies")

    monkeypatch.setattr(V2, "resize", refuse)
    with pytest.raises(EntityError, match="zerg_5_vs_2 with these settings: too few enemies"):
        make("zerg_5_vs_2")


def test_ids_reach_both_families(make):
    make("3m")
    assert entity_envs.make("smac/mmm2").metadata["name"] == "MMM2"
    make("zerg_5_vs_5")
    assert spec_of(entity_envs.make("smacv2/Terran_3_vs_12")).groups["enemies"].slots == 12


def test_a_numeric_difficulty_reaches_smac_as_a_string(make):
    assert make("3m", difficulty=3).game.difficulty == "3"


def test_from_smac_says_what_it_takes(make):
    for wrong in ("3m", V1, make("zerg_5_vs_5").game):
        with pytest.raises(EntityError, match="StarCraftCapabilityEnvWrapper"):
            from_smac(wrong)


def test_both_packages_in_one_process_are_refused(make):
    make("3m")
    with pytest.raises(EntityError, match="has imported smac:"):
        smacv2.make("zerg_5_vs_5")


@pytest.mark.parametrize(("package", "family"), [("smac", smac), ("smacv2", smacv2)])
def test_a_missing_package_gets_the_documented_commands(monkeypatch, package, family):
    monkeypatch.setitem(sys.modules, f"{package}.env", None)
    with pytest.raises(MissingDependencyError, match=f"github.com/oxwhirl/{package}.git") as raised:
        family.make(family.names()[0])
    commands = str(raised.value).partition("Install it: ")[2].replace(" && ", "\n")
    assert f"```bash\n{commands}\n```" in (Path(__file__).parents[3] / "docs" / "smac.md").read_text()


def test_a_protobuf_that_is_too_new_gets_the_commands_too(monkeypatch, tmp_path):
    (tmp_path / "smac.py").write_text("raise TypeError('Descriptors cannot be created directly.')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(MissingDependencyError, match=r"too new.*'protobuf<3\.21'"):
        smac.make("3m")


def test_a_missing_game_says_where_it_is_looked_for(make, tmp_path):
    env = make("3m")
    env.game.launch = (tmp_path / "Versions").stat
    with pytest.raises(MissingDependencyError, match="SC2PATH"):
        env.reset()


def test_importing_the_families_loads_neither_the_game_nor_torch():
    script = "import sys, entity_envs.smacv2; assert not {'torch', 'smac', 'smacv2', 'pysc2'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", script], check=True)

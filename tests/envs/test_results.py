"""What a game reports reaches the learner as the game meant it, or is refused by name."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import supersuit as ss
from gymnasium import spaces
from pettingzoo.utils.wrappers import BaseParallelWrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from entity_envs import EntityError, make_vec, wrap
from tests.envs.toys import BOX, LAYOUT, Solo, Squad, altered, solo, squad, toy_spec

SPEC = toy_spec()


def last_infos(venv, n_steps=4):
    venv.reset()
    return [venv.step(np.zeros(venv.num_envs, int)) for _ in range(n_steps)][-1][3]


class Thrifty(gym.Wrapper):
    """Writes everything that it says into the same objects."""

    def __init__(self, env):
        super().__init__(env)
        self.said = {"won": False, "log": {"times": [], "now": np.zeros(1)}}

    def reset(self, **options):
        self.said["won"], self.said["log"]["times"][:], self.said["log"]["now"][:] = False, [], 0
        return self.env.reset(**options)[0], self.said

    def step(self, action):
        obs, reward, terminated, truncated, _ = self.env.step(action)
        self.said["won"], self.said["log"]["now"][:] = truncated, reward
        self.said["log"]["times"].append(reward)
        return obs, reward, terminated, truncated, self.said


@pytest.mark.parametrize(
    "build",
    [
        lambda: make_vec(lambda: wrap(Thrifty(Solo()), SPEC, LAYOUT)),
        lambda: make_vec(lambda: Thrifty(solo())),
        lambda: DummyVecEnv([lambda: wrap(Thrifty(Solo()), SPEC, LAYOUT)]),
    ],
)
def test_a_reused_info_is_read_before_the_reset(build):
    (info,) = last_infos(build())
    assert (info["won"], info["log"]["times"], info["log"]["now"].tolist()) == (True, [1, 2, 3, 4], [4])


def test_a_reused_state_is_read_before_the_reset():
    class Reusing(BaseParallelWrapper):
        def reset(self, seed=None, options=None):
            self.own = getattr(self, "own", np.zeros(1))
            self.own[:] = 0
            return super().reset(seed, options)

        def state(self):
            self.own[:] = self.env.state()["own"]
            return self.env.state() | {"own": self.own}

    venv = make_vec(lambda: Reusing(squad()))
    venv.with_state = True
    last_infos(venv)
    assert venv.last_step.final_state["own"].tolist() == [[4]]


def test_a_game_cannot_write_into_the_learners_actions():
    env, action = solo(action_space=BOX), np.float32([0.5, 0.5])
    env.reset()
    env.step(action)
    env.unwrapped.received[0][:] = 0
    assert action.tolist() == [0.5, 0.5]


@pytest.mark.parametrize("recorder", [Monitor, gym.wrappers.RecordEpisodeStatistics])
def test_a_monitors_return_stays_beside_the_worlds_own(recorder):
    venv = make_vec(lambda: wrap(gym.wrappers.TransformReward(recorder(Solo()), lambda r: r / 2), SPEC, LAYOUT))
    assert last_infos(venv)[0]["episode"]["r"] == 10
    assert venv.finished[0].team_return == 5


@pytest.mark.parametrize(
    ("said", "won", "is_success"),
    [
        ({"is_success": np.float32(1), "episode": 7}, True, True),
        ({"won": False}, False, False),
        ({"won": False, "is_success": True}, False, True),
        ({"won": None}, None, None),
    ],
)
def test_won_and_is_success_stand_in_for_each_other(said, won, is_success):
    venv = make_vec(solo)
    venv.set_attr("info", said)
    (info,) = last_infos(venv)
    assert (venv.finished[0].won, info.get("is_success"), info["episode"]) == (won, is_success, {"r": 10, "l": 4})


def test_a_team_that_won_and_left_before_the_end_has_won():
    game = altered(2, lambda game, results: results.infos["red_0"].update(won=True), deaths={"red_0": 2})
    venv = make_vec(lambda: wrap(game, SPEC, LAYOUT, team="red_0", others="random"))
    last_infos(venv)
    assert venv.finished[0].won is True


@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e39, None, np.ones((1, 1)), [1.0]], ids=str)
@pytest.mark.parametrize(
    ("build", "agent"),
    [
        (lambda change: wrap(gym.wrappers.TransformReward(Solo(), change), SPEC, LAYOUT), "(the )?agent"),
        (lambda change: gym.wrappers.TransformReward(solo(), change), "agent"),
        (lambda change: wrap(altered(3, lambda _, r: r.rewards.update(red_2=change(3))), SPEC, LAYOUT), "red_2"),
        (lambda change: altered(3, lambda _, r: r.rewards.update(red_2=change(3)), squad()), "red_2"),
    ],
)
def test_a_bad_reward_names_the_agent_and_the_step(build, agent, bad):
    with pytest.raises(EntityError, match=f"reward of {agent} at step 3"):
        last_infos(make_vec(lambda: build(lambda reward: bad if reward == 3 else reward)))


def test_a_wrapper_above_may_make_an_array_into_the_reward():
    game = gym.wrappers.TransformReward(Solo(), lambda reward: np.array([reward]))
    venv = make_vec(lambda: gym.wrappers.TransformReward(wrap(game, SPEC, LAYOUT), lambda reward: reward[0]))
    assert last_infos(venv)[0]["episode"]["r"] == 10


@pytest.mark.parametrize(
    ("agents", "message"),
    [(None, "needs possible_agents"), ([], "needs possible_agents"), ("aba", "needs"), ([*"aba"], "'a' twice")],
)
@pytest.mark.parametrize("options", [{}, {"team": "a", "others": "random"}])
def test_wrap_needs_each_possible_agent_once(agents, message, options):
    game = Squad()
    game.possible_agents = agents
    with pytest.raises(EntityError, match=message):
        wrap(game, SPEC, LAYOUT, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda game, _: game.agents.append("green"), "'green' is in the game's agents, but not in its possible"),
        (lambda _, r: r.rewards.update(red1=r.rewards.pop("red_1")), "pays 'red1'.*and not 'red_1'"),
        (lambda _, r: r.infos.update(red_1=3), "info of red_1 is a int"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"team": ["red_0", "red_1"], "others": "random"}])
def test_a_step_that_cannot_be_understood_is_refused(change, message, options):
    with pytest.raises(EntityError, match=message):
        last_infos(make_vec(lambda: wrap(altered(2, change), SPEC, LAYOUT, **options)))


def test_a_reset_that_puts_nobody_in_play_is_refused():
    with pytest.raises(EntityError, match="agents are empty after reset"):
        squad(joins={"red_0": 9, "red_1": 9, "red_2": 9}).reset()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _, r: r.obs.pop("red_1"), "red_1 got no observation at step 2"),
        (lambda _, r: r.terminations.update(red_1=True), "red_1 was ended at step 2, before its team"),
    ],
)
def test_a_wrapper_above_may_not_part_the_team(change, message):
    with pytest.raises(EntityError, match=f"{message}.*goes under"):
        last_infos(make_vec(lambda: altered(2, change, squad())))


def test_rllibs_flag_for_all_ends_the_episode():
    game = altered(2, lambda _, results: results.truncations.update(__all__=True))
    assert last_infos(make_vec(lambda: wrap(game, SPEC, LAYOUT)), 2)[0]["TimeLimit.truncated"]


def test_a_truncation_without_an_observation_keeps_the_one_before():
    game = altered(4, lambda _, results: results.obs.clear())
    final = last_infos(make_vec(lambda: wrap(game, SPEC, LAYOUT)))[0]["terminal_observation"]
    assert (final["alive"][0], final["own"][0]) == (1, 3)


def test_a_feature_that_a_wrapper_above_spoils_is_named():
    def spoil(_, results):
        results.obs["red_1"]["foes"][0, 1] = np.inf

    with pytest.raises(EntityError, match="'red_1': feature 'health' of 'foes' row 0 is inf"):
        last_infos(make_vec(lambda: altered(4, spoil, squad())))


def test_a_team_of_which_some_terminate_and_the_rest_are_truncated_has_ended():
    def end(_, results):
        results.terminations.update(red_0=True)
        results.truncations.update(red_1=True, red_2=True)

    assert last_infos(make_vec(lambda: altered(2, end, squad())), 2)[0]["TimeLimit.truncated"]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (solo, lambda: wrap(Solo(), replace(SPEC, own=["time", "skill"]), LAYOUT), "own features are.*'skill'"),
        (solo, lambda: solo(n_foes=4), "group 'foes' has 4 slots, not 3"),
        (squad, lambda: squad(agents=["a", "b"]), r"agents are \['a', 'b'\]"),
        (squad, lambda: wrap(Squad(), SPEC, LAYOUT), "state is missing"),
        (solo, lambda: wrap(Squad(["a"]), SPEC, LAYOUT), "Gymnasium and PettingZoo"),
        (lambda: solo(action_space=BOX), lambda: solo(action_space=spaces.Box(0, 1, (2,))), r"action space is Box\(0"),
    ],
)
def test_worlds_that_differ_are_refused_by_name(first, second, message):
    factories = iter([first, second])
    with pytest.raises(EntityError, match=message):
        make_vec(lambda: next(factories)(), 2)


def test_worlds_may_name_their_agents_differently():
    names = iter(["ab", "cd"])
    assert len(last_infos(make_vec(lambda: ss.clip_reward_v0(squad(agents=next(names))), 2))) == 4

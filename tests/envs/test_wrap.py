from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_equal
from pettingzoo.test import parallel_api_test, parallel_seed_test
from stable_baselines3.common.env_checker import check_env as sb3_check_env

from entity_envs import Block, EntityError, EntitySpec, Grid, Group, Invariant, Layout, Skip, check, make_vec, wrap
from entity_envs.wrappers.layout import Gatherer
from tests.envs.toys import BOX, LAYOUT, Solo, Squad, Turns, play, solo, squad, to_entities, toy_spec

SPEC = toy_spec()


@pytest.mark.parametrize("reader", [to_entities, LAYOUT])
def test_rows_are_padded_and_hidden_rows_cannot_be_targeted(reader):
    env, game = wrap(Solo(), SPEC, reader), Solo()
    env.reset(seed=0), game.reset(seed=0)
    obs, raw = env.step(0)[0], game.step(0)[0]
    foes = [[raw[2], raw[5]], [raw[3], raw[6]], [0, 0]]
    expected = {"own": raw[:2], "foes": foes, "foes_mask": [1, 1, 0], "action_mask": [1, 1, 1, 1, 0]}
    assert_equal(obs, expected)
    assert obs in env.observation_space
    assert env.action_masks().tolist() == [True] * 4 + [False]


def test_parallel_and_aec_agree_from_a_function_a_layout_or_one_per_agent():
    per_agent = {"red_0": LAYOUT, "red_1": to_entities, "red_2": LAYOUT}
    expected = play(wrap(Squad(), SPEC, to_entities))
    assert len(expected) == 4
    for game, reader in [(Squad(), LAYOUT), (Squad(), per_agent), (Turns(), LAYOUT), (Turns(), to_entities)]:
        assert_equal(play(wrap(game, SPEC, reader)), expected)


def test_a_layout_reads_skips_reordered_features_and_masks():
    blocks = [Skip(1), Block("foes", ["health", "x"]), Block("own"), Block("foes_mask"), Block("action_mask")]
    entities = Layout(blocks).reader(toy_spec(2))({"observation": [9, 2, 3, 4, 5, 6, 7, 0, 1, 1, 0, 0, 1]})
    expected = {"foes": [[3, 2], [5, 4]], "own": [6, 7], "foes_mask": [0, 1], "action_mask": [1, 0, 0, 1]}
    assert_equal(entities, expected)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (lambda: Layout([Block("own"), Block("foe")]), "Did you mean 'foes'"),
        (lambda: Layout([Block("own"), Block("foes", ["helth"])]), "Did you mean 'health'"),
        (lambda: Layout([Block("own"), Block("foes", ["x"])]), "feature 'health' of 'foes'"),
        (lambda: Layout([Block("own"), Block("foes"), Block("foes", ["x"])]), "'foes' twice"),
        (lambda: Layout([Block("own"), Block("foes", ["x", "x", "health"])]), "repeat 'x'"),
        (lambda: Layout([Block("own"), Block("foes"), Skip(1)]), "covers 9 numbers.*has 8"),
        (lambda: Layout([Skip(-1)]), "size of a Skip"),
        (lambda: Layout(["own"]), "Block and Skip"),
        (lambda: Layout(LAYOUT.blocks, ["foe"]), "hide_zero_rows"),
    ],
)
def test_a_bad_layout_is_refused(layout, message):
    with pytest.raises(EntityError, match=message):
        wrap(Solo(), SPEC, layout()).reset()


@pytest.mark.parametrize("game", [Solo, Squad])
@pytest.mark.parametrize(
    "reader",
    [
        lambda raw: {"items": [[], []], "keys": [], "type": raw.reshape(4, 2)},
        Layout([Block("keys"), Block("type")]),
    ],
)
def test_zero_slots_zero_features_and_awkward_names(game, reader):
    spec = EntitySpec([], {"items": Group(2, []), "keys": Group(0, ["x"]), "type": Group(4, ["a", "b"])})
    check(wrap(game(), spec, reader), steps=10)
    venv = make_vec(lambda: wrap(game(), spec, reader), 2)
    obs = venv.reset()
    assert [obs[key].shape[1:] for key in ("own", "items", "keys", "type")] == [(0,), (2, 0), (0, 1), (4, 2)]
    assert obs["items_mask"].all()


@pytest.mark.parametrize("convert", [np.asarray, th.as_tensor])
@pytest.mark.parametrize(
    ("vector", "kind", "offset"),
    [([5e6 + 0.2, 5e6 + 0.3], np.float64, 0.1), ([2**40 + 1, 2**40], np.int64, -1), ([200, 3], np.uint8, -197)],
)
def test_an_offset_is_taken_in_the_games_own_precision(convert, vector, kind, offset):
    spec = EntitySpec(["x"], {"posts": Group(1, ["dx"])})
    read = Gatherer(Layout([Block("own"), Block("posts")], offsets={"dx": "x"}), spec)
    assert float(read(convert(np.array(vector, kind)))["posts"][0, 0]) == pytest.approx(offset, abs=1e-6)


@pytest.mark.parametrize(("filler", "visible"), [(np.nan, [0, 1, 1]), ([np.nan, 0], [1, 0, 1]), (np.inf, [1, 1, 0])])
def test_a_filler_need_not_be_finite(filler, visible):
    read = Layout([Block("foes")], hide_rows={"foes": filler}).reader(EntitySpec([], SPEC.groups))
    assert read([np.nan, np.nan, np.nan, 0, np.inf, np.inf])["foes_mask"].tolist() == visible


def test_box_actions_pass_through():
    env = solo(action_space=BOX)
    assert "action_mask" not in env.reset()[0]
    env.step([0.5, -0.25])
    assert env.action_space == BOX
    assert env.unwrapped.received[0].tolist() == [0.5, -0.25]


def test_a_discrete_space_that_starts_elsewhere_is_shifted():
    env = solo(action_space=spaces.Discrete(5, start=-2))
    assert env.game_action(0) == -2
    with pytest.raises(EntityError, match="Action 5 of the agent is outside"):
        env.game_action(5)


def test_to_action_gives_any_space_discrete_actions():
    game = Solo(action_space=spaces.MultiDiscrete([2, 3]))
    env = wrap(game, SPEC, LAYOUT, to_action=lambda action: divmod(action, 3))
    env.reset()
    env.step(4)
    assert (env.action_space, game.received) == (spaces.Discrete(5), [(1, 1)])


def test_the_games_mask_follows_to_action_which_is_not_asked_about_padding():
    game = Squad()
    game.info = {"action_mask": [1, 1, 1, 0, 1]}
    env = wrap(game, SPEC, lambda raw: {"own": raw[:2], "foes": [[1, 1]]}, to_action=[4, 3, 0].__getitem__)
    obs, infos = env.reset()
    assert obs["red_0"]["action_mask"].tolist() == [1, 0, 1, 0, 0]
    assert infos["red_0"] == {}
    game.info = {"action_mask": [1, 1]}
    with pytest.raises(EntityError, match=r"action_mask for agent 'red_0' has shape \(2,\)"):
        env.reset()


def test_a_teams_spec_serves_a_single_agent():
    assert "alive" not in wrap(Solo(), replace(SPEC, n_agents=3), LAYOUT).reset()[0]


class Mixed(Squad):
    def action_space(self, agent):
        return spaces.Discrete(7 if agent == "red_2" else 5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: wrap("game", SPEC, LAYOUT), "not str"),
        (lambda: wrap(Solo(), replace(SPEC, actions=[Invariant("a", 4)]), LAYOUT), "has 4 actions"),
        (lambda: wrap(Solo(action_space=BOX), SPEC, LAYOUT), "'attack' is aimed"),
        (lambda: wrap(Solo(action_space=spaces.MultiBinary(2)), SPEC, LAYOUT), "to_action"),
        (lambda: wrap(Solo(), SPEC, LAYOUT, team="red"), "no team"),
        (lambda: wrap(Solo(), SPEC, LAYOUT, state_spec=SPEC), "both or neither"),
        (lambda: wrap(Squad(), SPEC, {"red_0": LAYOUT}), "no entry for red_1"),
        (lambda: wrap(Mixed(), SPEC, LAYOUT), "'red_2' has Discrete"),
        (lambda: wrap(Mixed(), replace(SPEC, actions=[]), LAYOUT), "red_2 has actions.*team="),
        (lambda: wrap(Squad(), SPEC, LAYOUT, team="red_0"), "others='random'"),
        (lambda: wrap(Squad(), SPEC, LAYOUT, team="blue"), "none of the agents"),
        (lambda: wrap(Squad(), SPEC, LAYOUT, team=["red0"]), "Did you mean 'red_0'"),
        (lambda: wrap(Squad(), SPEC, LAYOUT, others="random"), "team must be given"),
        (lambda: wrap(Squad(), SPEC, LAYOUT).state(), "no entity state"),
        (lambda: squad().step({}), "call reset"),
        (lambda: wrap(Solo(), SPEC, Layout([Block("own"), Grid((3, 3, 1), {"foes": [0]})])), "Grid sorts by distance"),
        (lambda: wrap(Solo(), SPEC, Layout([Grid((10**5 + 1,) * 3, {"foes": [0]})])), "at most 10,000,000"),
        (lambda: wrap(Solo(action_space=spaces.Discrete(10**10)), replace(SPEC, actions=[]), LAYOUT), "at most"),
        (lambda: make_vec(solo, frames=10**9), "frames must be at most 128"),
        (lambda: make_vec(solo, 5000, n_workers=5000), "n_workers must be at most"),
        (lambda: check(solo(), steps=10**10), "steps must be at most"),
    ],
)
def test_misuse_is_refused_with_the_cause(build, message):
    with pytest.raises(EntityError, match=message):
        build()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "build",
    [
        squad,
        lambda: squad(continuous=True),
        lambda: squad(deaths={"red_0": 2}, joins={"red_2": 1}),
        lambda: wrap(Turns(), SPEC, LAYOUT),
        lambda: wrap(Squad(), SPEC, LAYOUT, team=["red_1"], others="random"),
    ],
)
def test_pettingzoo_accepts_it(build):
    parallel_api_test(build(), num_cycles=10)
    parallel_seed_test(build, num_cycles=10)


def cart_pole():
    return wrap(gym.make("CartPole-v1"), EntitySpec(["x", "v", "angle", "spin"]), Layout([Block("own")]))


@pytest.mark.filterwarnings("ignore::UserWarning")  # Unbounded features and two-dimensional boxes.
@pytest.mark.parametrize("build", [solo, lambda: solo(action_space=BOX), lambda: solo(n_foes=0), cart_pole])
def test_gymnasium_and_sb3_accept_it(build):
    check_env(build(), skip_render_check=True)
    sb3_check_env(build())

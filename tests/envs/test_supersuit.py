import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_equal

from entity_envs import EntityError, check, make_vec, spec_of, wrap
from tests.envs.toys import BOX, LAYOUT, Solo, Squad, squad, toy_spec

ss = pytest.importorskip("supersuit")


@pytest.fixture(params=["gymnasium-under", "gymnasium-over", "pettingzoo-under", "pettingzoo-over"])
def run(request):
    """Step one world through a wrapper. Gives the first agent's rewards, and the actions that it made."""

    def run(wrapper, actions, continuous=False):
        single, spec = "gymnasium" in request.param, toy_spec(continuous=continuous)

        def factory():
            box = BOX if continuous else None
            game = Solo(limit=50, action_space=box) if single else Squad(limit=50, continuous=continuous)
            if "under" in request.param:
                return wrap(wrapper(game), spec, LAYOUT)
            return wrapper(wrap(game, spec, LAYOUT))

        check(factory(), steps=12)
        venv = make_vec(factory, seed=0)
        assert spec_of(venv).groups == spec.groups
        venv.reset()
        rewards = [venv.step(np.array([action] * venv.num_envs))[1][0] for action in actions]
        received = venv.get_attr("received")[0]
        return rewards, received if single else [step["red_0"] for step in received]

    return run


def test_clip_reward(run):
    assert run(lambda env: ss.clip_reward_v0(env, 0, 2), [0, 0, 0])[0] == [1, 2, 2]


def test_reward_lambda(run):
    assert run(lambda env: ss.reward_lambda_v0(env, lambda reward: -reward), [0, 0])[0] == [-1, -2]


def test_clip_actions(run):
    assert_equal(run(ss.clip_actions_v0, [[5, -0.5]], continuous=True)[1], [[1, -0.5]])


def test_sticky_actions(run):
    assert run(lambda env: ss.sticky_actions_v0(env, 0.999999), [1, 0, 2])[1] == [1, 1, 1]


def test_action_lambda(run):
    def mirrored(env):
        return ss.action_lambda_v1(env, lambda action, space: 4 - action, lambda space: space)

    assert run(mirrored, [0, 1])[1] == [4, 3]


def test_frame_skip(run):
    assert run(lambda env: ss.frame_skip_v0(env, 2), [1, 0]) == ([3, 7], [1, 1, 0, 0])


@pytest.mark.parametrize("under", [True, False])
@pytest.mark.parametrize(
    ("wrapper", "rewards"),
    [
        (lambda env: ss.clip_reward_v0(env, 0, 3), [1, 2, 3, 3]),
        (lambda env: ss.frame_skip_v0(env, 2), [3, 7]),
    ],
)
def test_the_dead_are_paid_through_a_wrapper(wrapper, rewards, under):
    game = Squad(deaths={"red_0": 2})
    env = wrap(wrapper(game), toy_spec(), LAYOUT) if under else wrapper(wrap(game, toy_spec(), LAYOUT))
    venv = make_vec(lambda: env)
    venv.reset()
    assert [venv.step(np.zeros(3, int))[1][0] for _ in rewards] == rewards
    assert venv.finished[0].length == len(rewards)


def test_the_state_is_found_under_a_wrapper():
    venv = make_vec(lambda: ss.sticky_actions_v0(ss.clip_reward_v0(squad()), 0.5), 2)
    venv.reset()
    assert venv.state()["team"].shape == (2, 3, 1)


def test_a_wrapper_that_changes_the_action_space_must_go_under():
    env = ss.action_lambda_v1(squad(), lambda action, space: action, lambda space: spaces.Discrete(2))
    with pytest.raises(EntityError, match="goes under"):
        check(env)


@pytest.mark.parametrize("deaths", [{}, {"red_1": 2}])
def test_supersuits_vector_env_takes_it(deaths):
    one_world = ss.pettingzoo_env_to_vec_env_v1(squad(deaths=deaths))
    venv = ss.concat_vec_envs_v1(one_world, 2, base_class="stable_baselines3")
    assert spec_of(venv) == toy_spec()
    assert venv.reset()["foes"].shape == (6, 3, 2)
    obs, rewards, dones, _ = zip(*(venv.step(np.zeros(6, int)) for _ in range(4)), strict=True)
    assert obs[2]["alive"][:, 0].tolist() == [1, not deaths, 1] * 2
    assert_equal(np.array(rewards).T, [[1, 2, 3, 4]] * 6)
    assert_equal(np.array(dones).T, [[0, 0, 0, 1]] * 6)

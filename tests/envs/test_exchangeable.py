"""The scavenger and convoy tasks."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as sb3_check_env

import entity_envs
from entity_envs import EntityError, make, make_vec
from entity_envs.exchangeable.baselines import Interceptor, NearestFood, RandomPlay
from policies import evaluate

every_task = pytest.mark.parametrize(
    ("name", "options"), [("scavenger", {"foods": 1}), ("scavenger", {"foods": 7, "poison": True}), ("convoy", {})]
)
either_actions = pytest.mark.parametrize("continuous", [True, False])


def play(env, policy, seed):
    """The first observation, and each step's observation, reward, terminated, truncated and info."""
    first = obs = env.reset(seed=seed)[0]
    steps = []
    while not steps or not any(steps[-1][2:4]):
        steps.append(env.step(policy(obs)))
        obs = steps[-1][0]
    return first, steps


def still(obs):
    return np.zeros(2, np.float32)


@every_task
@either_actions
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_it_passes_the_checkers(name, options, continuous):
    env = gym.make(f"exchangeable/{name}-v1", continuous_actions=continuous, **options).unwrapped
    entity_envs.check(env)
    check_env(env)
    sb3_check_env(env)


@every_task
def test_a_batch_plays_the_episodes_of_single_worlds(name, options):
    venv, envs = (
        make_vec(f"exchangeable/{name}", 3, 5, options),
        [make(f"exchangeable/{name}", **options) for _ in "abc"],
    )
    singles = [env.reset(seed=seed)[0] for env, seed in zip(envs, venv.seed(5), strict=True)]
    batch = venv.reset()
    script, episodes = Interceptor() if name == "convoy" else NearestFood(), 0
    for _ in range(100):
        np.testing.assert_equal(batch, {key: np.stack([obs[key] for obs in singles]) for key in batch})
        actions = script.predict(batch)[0]
        batch, rewards, dones, _ = venv.step(actions)
        for world, env in enumerate(envs):
            obs, reward, terminated, truncated, _ = env.step(actions[world])
            assert (pytest.approx(reward), terminated or truncated) == (rewards[world], dones[world])
            singles[world] = env.reset()[0] if dones[world] else obs
        episodes += dones.sum()
    assert episodes >= 3


@pytest.mark.parametrize("seed", range(10))
def test_the_script_takes_the_fewest_steps_that_the_distance_allows(seed):
    first, steps = play(make("exchangeable/scavenger"), lambda obs: NearestFood().predict(obs)[0], seed)
    fewest = np.ceil((np.linalg.norm(first["foods"], axis=1).min() - 0.1) / 0.05)
    assert [step[1] for step in steps] == [-0.05] * int(fewest - 1) + [1]
    assert steps[-1][2:] == (True, False, {"won": True})


def test_poison_ends_the_episode_and_the_time_limit_only_truncates_it():
    env = make("exchangeable/scavenger", foods=1, poison=True, max_steps=30)
    _, steps = play(env, lambda obs: obs["poisons"][0] / np.linalg.norm(obs["poisons"][0]), 0)
    assert steps[-1][1:] == (-1, True, False, {"won": False})
    _, steps = play(env, still, 0)
    assert (len(steps), *steps[-1][2:]) == (30, False, True, {"won": False})


def test_attackers_come_and_go_and_without_them_the_whole_convoy_arrives():
    _, steps = play(make("exchangeable/convoy"), still, 0)
    changes = np.diff([step[0]["attackers_mask"].sum() for step in steps])
    assert changes.min() < 0 < changes.max()
    _, steps = play(make("exchangeable/convoy", members=4, spawn_rate=0), still, 0)
    assert (sum(step[1] for step in steps), steps[-1][4]) == (4, {"won": True})


@every_task
@either_actions
def test_the_scripts_beat_random_play(name, options, continuous):
    venv = make_vec(f"exchangeable/{name}", 50, 0, options | {"continuous_actions": continuous})
    script = Interceptor() if name == "convoy" else NearestFood()
    assert evaluate(script, venv, 50).mean_return > evaluate(RandomPlay(0), venv, 50).mean_return + 1


@every_task
def test_the_picture_follows_the_agent(name, options):
    env = make(f"exchangeable/{name}", render_mode="rgb_array", **options)
    env.reset(seed=0)
    before = env.render()
    env.step([1, 0])
    assert before.shape[-1] == 3 and before.dtype == np.uint8 and (before != env.render()).any()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("scavenger", {"food": 3}, "foods"),
        ("scavenger", {"foods": 0}, "foods"),
        ("scavenger", {"poison": "yes"}, "poison"),
        ("convoy", {"spawn_rate": 2}, "spawn_rate"),
    ],
)
def test_a_wrong_option_is_named(name, options, message):
    with pytest.raises(EntityError, match=message):
        make(f"exchangeable/{name}", **options)


def test_an_action_that_is_not_a_number_is_refused():
    env = make("exchangeable/scavenger")
    env.reset(seed=0)
    with pytest.raises(EntityError, match="two finite numbers"):
        env.step([np.nan, 0])

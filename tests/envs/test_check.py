import itertools

import gymnasium as gym
import numpy as np
import pytest

from entity_envs import EntityError, check, wrap
from tests.envs.toys import BOX, LAYOUT, Solo, Squad, solo, squad, state_spec, to_entities, toy_spec

NAN = float("nan")


def with_red_1(change):
    readers = {"red_0": LAYOUT, "red_1": lambda raw: change(to_entities(raw)), "red_2": LAYOUT}
    return wrap(Squad(), toy_spec(), readers)


@pytest.mark.parametrize(
    "build",
    [
        solo,
        lambda: solo(action_space=BOX),
        lambda: squad(continuous=True, deaths={"red_0": 1}),
        lambda: squad(deaths={"red_0": 1}, joins={"red_1": 2}),
        lambda: with_red_1(lambda seen: seen | {"foes": [[NAN, NAN]], "foes_mask": [0]}),
    ],
)
def test_a_sound_environment_passes(build):
    check(build(), steps=20)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"foe": []}, "Did you mean 'foes'"),
        ({"own": [1]}, r"'own' has shape \(1,\).*'luck'"),
        ({"own": [1, NAN]}, "own feature 'luck' is nan"),
        ({"foes": [[1, 2, 3]]}, "'foes' has shape.*'health'"),
        ({"foes": [[1, 2]] * 4}, "'foes' has 4 rows"),
        ({"foes": [[1, 2], [3]]}, "'foes' is not a regular array"),
        ({"foes": [[1, 2], [3, np.inf]]}, "feature 'health' of 'foes' row 1 is inf"),
        ({"foes_mask": [1, 0.5, 1]}, "'foes_mask' must hold only 0 and 1"),
        ({"action_mask": [1]}, "'action_mask' has shape"),
        ({"action_mask": [0] * 5}, "no action is legal"),
        ({"alive": [0]}, "'alive' can't be given"),
    ],
)
def test_a_faulty_observation_names_the_agent_and_the_key(fault, message):
    with pytest.raises(EntityError, match=f"red_1.*{message}"):
        check(with_red_1(lambda seen: seen | fault))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("foes", None, "'foes' is missing"),
        ("extra", np.zeros(3), "'extra' is not in the spec"),
        ("own", np.zeros((3, 2)), "'own' is float64"),
        ("foes_mask", np.full((3, 3), 2, np.int8), "'foes_mask' must hold only 0 and 1"),
        ("agent_id", np.zeros((3, 1), np.int32), "red_1.*'agent_id' is 0, not 1"),
        ("alive", np.int8([[1], [1], [0]]), "red_2.*exactly one action"),
        ("action_mask", np.zeros((3, 5), np.int8), "red_0.*allows no action"),
    ],
)
def test_an_environment_that_builds_its_own_arrays_is_checked_too(key, value, message):
    env = squad()
    obs, infos = env._reset(0, None)
    env._reset = lambda *_: ({k: v for k, v in (obs | {key: value}).items() if v is not None}, infos)
    with pytest.raises(EntityError, match=message):
        check(env)


def with_state(n_rows, team):
    state = {"own": [0], "team": team}
    return wrap(Squad(), toy_spec(), LAYOUT, state_spec=state_spec(n_rows), to_state=lambda game: state)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (Solo, "carries no EntitySpec"),
        (lambda: with_red_1(lambda seen: {"own": seen["own"]}), "red_1.*'foes' is missing"),
        (lambda: with_red_1(lambda seen: None), "red_1.*expected a dict"),
        (lambda: squad(pay={"red_2": NAN}), "reward of red_2 at step 1 is nan"),
        (lambda: squad(pay={"red_2": np.ones(2)}), "reward of red_2"),
        (lambda: gym.wrappers.TransformReward(solo(), lambda reward: None), "reward of agent.*None"),
        (lambda: with_state(3, [[NAN]]), "In the state.*'in_play' of 'team' row 0"),
        (lambda: with_state(3, [[1, 2]]), "In the state.*'team' has shape"),
        (lambda: with_state(2, []), "2 slots, but there are 3 agents"),
    ],
)
def test_other_faults_are_named(build, message):
    with pytest.raises(EntityError, match=message):
        check(build())


def test_randomness_that_the_seed_misses_is_named():
    counter = itertools.count()
    env = with_red_1(lambda seen: seen | {"foes": [[next(counter), 1]]})
    check(env, steps=5, seeded=False)
    with pytest.raises(EntityError, match="'foes' differs at step 0"):
        check(env, steps=5)

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from entity_envs import EntityError, check, wrap
from entity_envs.checks import trial
from entity_envs.spaces import stack
from tests.envs.toys import BOX, LAYOUT, Solo, Squad, altered, solo, squad, state_spec, to_entities, toy_spec

NAN = float("nan")


def with_red_1(change):
    readers = {"red_0": LAYOUT, "red_1": lambda raw: change(to_entities(raw)), "red_2": LAYOUT}
    return wrap(Squad(), toy_spec(), readers)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "build",
    [
        solo,
        lambda: solo(action_space=BOX),
        lambda: squad(continuous=True, deaths={"red_0": 1}),
        lambda: squad(deaths={"red_0": 1}, joins={"red_1": 2}),
        lambda: solo(action_space=spaces.Box(-3e38, 3e38, (2,))),
        lambda: solo(limit=1),
        lambda: squad(pay={"red_0": -1}),
        lambda: wrap(
            altered(1, lambda _, r: (r.obs.update(common=0), r.terminations.update(__all__=0))), toy_spec(), LAYOUT
        ),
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
    env._reset = lambda *_: ({k: v for k, v in (stack(obs) | {key: value}).items() if v is not None}, infos)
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


def test_a_reward_that_the_seed_misses_is_named():
    counter = itertools.count()
    with pytest.raises(EntityError, match="the reward differs at step 1"):
        check(gym.wrappers.TransformReward(solo(), lambda reward: next(counter)), steps=5)


def tampered(at, change, **options):
    return wrap(altered(at, change, **options), toy_spec(), LAYOUT)


class Unwound(Solo):
    """Its reset leaves the clock as it is. It ends at its limit, and past that only if `stays_over`."""

    def __init__(self, stays_over):
        super().__init__(limit=5)
        self.time, self.stays_over = 0, stays_over

    def reset(self, **options):
        time, results = self.time, super().reset(**options)
        self.time = time
        self.limit = max(self.limit, time + 1) if self.stays_over else self.limit
        return results


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tampered(2, lambda game, _: game.agents.remove("red_1")), "step 2, 'red_1' left .* without a term"),
        (lambda: tampered(2, lambda game, _: game.agents.append("red_1")), "'red_1' twice"),
        (lambda: tampered(1, lambda _, r: r.terminations.update(red_1=True)), "'red_1' is in play again"),
        (lambda: tampered(2, lambda _, r: r.rewards.pop("red_1")), "rewards lack 'red_1'"),
        (lambda: tampered(2, lambda _, r: r.truncations.clear()), "truncations lack 'red_0'"),
        (lambda: tampered(2, lambda _, r: r.rewards.update(team=1)), "rewards hold 'team'"),
        (lambda: tampered(2, lambda _, r: r.terminations.update(__all__=True)), "a flag for each agent"),
        (lambda: tampered(4, lambda _, r: r.obs.clear()), "truncated without a last observation"),
        (lambda: tampered(4, lambda _, r: r.infos["red_0"].update(won="no")), "must be True or False"),
        (lambda: wrap(Solo(), toy_spec(), LAYOUT, to_action=lambda a: a + 1), r"action 4 .* into 5, outside Discrete"),
        (lambda: solo(action_space=spaces.Box(0, np.inf, (2,))), "needs finite bounds"),
        (lambda: wrap(Unwound(stays_over=True), toy_spec(), LAYOUT), "reset must restart the game"),
    ],
)
def test_a_rule_that_training_can_live_without_is_an_error_only_if_strict(build, message):
    with pytest.raises(EntityError, match=message):
        check(build(), steps=20, seeded=False)
    with pytest.warns(UserWarning, match=message):
        check(build(), steps=20, seeded=False, strict=False)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: squad(pay={"red_0": -2}), "zero-sum.*team=.*others="),
        (lambda: solo(action_space=spaces.Box(0, 3, (2,), int)), "whole numbers"),
        (lambda: tampered(4, lambda _, r: r.infos["red_0"].update(won=False), ends=True), "disagree"),
        (lambda: tampered(1, lambda _, r: r.infos["red_0"].update(action_mask=[1] * 5)), "at step but none at reset"),
    ],
)
def test_a_likely_mistake_gets_a_warning(build, message):
    with pytest.warns(UserWarning, match=message):
        check(build(), steps=10)


def test_a_game_that_fails_is_told_what_it_was_asked():
    with pytest.raises(EntityError, match=r"at step 3, on actions that no mask forbids \(\[.*KeyError.*no such unit"):
        check(tampered(3, lambda game, _: game.misbehave("raise")))


@pytest.mark.filterwarnings("error")
def test_an_endless_game_is_refused_unless_it_states_a_longer_limit(monkeypatch):
    monkeypatch.setattr(trial, "MAX_EPISODE_STEPS", 100)
    with pytest.raises(EntityError, match=r"No episode ended in 100 steps.*TimeLimit"):
        check(solo(limit=0), steps=5, seeded=False)
    with pytest.raises(EntityError, match="Does reset restart the game"):
        check(wrap(Unwound(stays_over=False), toy_spec(), LAYOUT), steps=20, seeded=False)
    check(solo(limit=100), steps=5)
    check(solo(limit=0), steps=5, episodic=False)
    check(gym.wrappers.TimeLimit(solo(limit=0), 101), steps=5)


def test_a_game_that_is_too_slow_to_tell_gets_a_warning(monkeypatch):
    monkeypatch.setattr(trial, "_SECONDS_TO_END", -1)
    with pytest.warns(UserWarning, match="may be endless. No episode ended in 5 steps"):
        check(solo(limit=0), steps=5, seeded=False)

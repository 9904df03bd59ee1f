"""Timeouts that a game reports as terminations, and agents that end before their world does."""

import threading

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from entity_envs import EntityError, EntitySpec, Invariant, make_vec, wrap
from tests.envs.ladders import AGENTS, CLIMB, LAYOUT, REST, SPEC, BatchedLadder


class Sprint(gym.Env):
    """Action 1 goes forward, and the goal is 3 away. It reads its limit of 3 steps from the attribute `limit_name`."""

    observation_space = spaces.Tuple([spaces.Box(0, 3, (1,))] * 2)
    action_space = spaces.Tuple([spaces.Discrete(2)] * 2)

    def __init__(self, truncates, limit_name="max_steps", **attributes):
        vars(self).update(attributes | {limit_name: 3}, truncates=truncates, limit_name=limit_name)

    def reset(self, seed=None, options=None):
        self.place = self.clock = 0
        return ([0], [0]), {}

    def step(self, actions):
        self.place += actions[0]
        self.clock += 1
        arrived = self.place == 3
        late = self.clock >= getattr(self, self.limit_name)
        info = {"won": arrived} if hasattr(self, "has_winner") else {}
        return ([self.place],) * 2, 0, arrived or (late and not self.truncates), late and self.truncates, info


def is_truncated(env, action):
    env.reset()
    while env.agents:
        _, _, terminations, truncations, _ = env.step(dict.fromkeys(env.agents, action))
    assert terminations["agent_0"] != truncations["agent_0"]
    return truncations["agent_0"]


def wrapped(game):
    return wrap(game, EntitySpec(["place"]), lambda raw: {"own": raw})


@pytest.mark.parametrize("name", ["max_steps", "_max_episode_steps", "horizon", "episode_length", "anything"])
def test_a_game_that_truncates_its_timeouts_is_taken_at_its_word_from_the_first_episode(name):
    env = wrapped(Sprint(truncates=True, limit_name=name))
    assert [is_truncated(env, action) for action in (1, 0, 1)] == [False, True, False]


@pytest.mark.parametrize("name", ["max_steps", "_max_episode_steps", "horizon", "episode_length", "time_limit"])
def test_a_timeout_that_is_reported_as_a_termination_is_a_truncation(name):
    game = Sprint(truncates=False, limit_name=name, has_winner=True)
    env = wrapped(game)
    assert [is_truncated(env, action) for action in (0, 1)] == [True, False]
    assert getattr(game, name) == 3


def test_a_likely_name_that_is_no_limit_counts_for_nothing():
    assert not is_truncated(wrapped(Sprint(truncates=False, limit_name="anything", horizon=2)), 1)


def test_a_limit_that_is_changed_is_followed():
    game = Sprint(truncates=False)
    env = wrapped(game)
    game.max_steps = 5
    assert [is_truncated(env, action) for action in (1, 0)] == [False, True]


def test_a_game_that_cannot_be_copied_shows_by_its_timeouts_which_kind_it_is():
    assert is_truncated(wrapped(Sprint(truncates=False, lock=threading.Lock())), 0)
    env = wrapped(Sprint(truncates=True, lock=threading.Lock()))
    assert [is_truncated(env, action) for action in (0, 1)] == [True, False]


class Leaver(Sprint):
    """The first agent ends at once."""

    action_space = spaces.Tuple([spaces.Discrete(3)] * 2)

    def step(self, actions):
        self.received = actions
        return ([0], [0]), 0, [True, False], False, {"action_mask": self.mask and [self.mask, [1, 1, 1]]}


@pytest.mark.parametrize(
    ("mask", "labels", "sent"),
    [([0, 0, 1], (), 2), (None, ["take", "wait", "give"], 1), ([1, 0, 1], ["take", "give", "No-op"], 2), (None, (), 0)],
)
def test_an_agent_of_a_tuple_game_that_has_ended_idles(mask, labels, sent):
    game = Leaver(truncates=True, mask=mask)
    env = wrap(game, EntitySpec(["place"], actions=[Invariant("act", 3, labels)]), lambda raw: {"own": raw})
    env.reset()
    for _ in range(2):
        env.step({"agent_0": 0, "agent_1": 0})
    assert game.received == (sent, 0)


class LosingOne(BatchedLadder):
    """The first agent is out of play after one step, and may then only rest."""

    def alive(self):
        return np.stack([self.time == 0, self.time >= 0], 1)

    def action_masks(self):
        first, second = super().action_masks()
        return [np.where(self.time[:, None] > 0, [0, 1, 0], first), second]


@pytest.mark.parametrize("convert", [np.asarray, th.as_tensor])
def test_an_agent_of_a_batch_that_has_ended_idles_and_its_team_is_not_cut_short(convert):
    worlds = wrap(LosingOne(1), SPEC, LAYOUT)
    worlds.take_side(AGENTS)
    worlds.reset([0], [None])
    steps = [worlds.step_teams(dict.fromkeys(AGENTS, convert([[CLIMB]]))) for _ in range(3)]
    gone, survivor = (steps[-1][agent] for agent in AGENTS)
    assert survivor.final_obs["own"][0, 0, :2].tolist() == [3, 1]
    assert (gone.terminated[0], gone.truncated[0], survivor.truncated[0]) == (True, False, True)
    assert (gone.final_obs["alive"].sum(), gone.final_obs["action_mask"].sum()) == (0, 1)


@pytest.mark.parametrize("at", [2, 3])
def test_an_empty_mask_in_a_batch_is_refused_unless_the_episode_is_over(at):
    class Stuck(BatchedLadder):
        def action_masks(self):
            return [mask * (self.time[:, None] != at) for mask in super().action_masks()]

    venv = make_vec(lambda n_worlds: wrap(Stuck(n_worlds), SPEC, LAYOUT), seed=0)
    venv.reset()
    venv.step(np.full(2, REST))
    if at == 2:
        with pytest.raises(EntityError, match="action_mask of agent 'agent_0' is all zeros"):
            venv.step(np.full(2, REST))
    else:
        assert [venv.step(np.full(2, REST))[2].all() for _ in range(2)] == [False, True]

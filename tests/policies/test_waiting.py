"""What an agent is paid while it waits goes to its last decision, discounted by the time that passed."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from pettingzoo import ParallelEnv

import entity_marl
import policies
from entity_envs import EntitySpec, Invariant, make_vec, wrap
from tests.docs.programs import BLOCK, PROGRAMS


class Errands(ParallelEnv):
    """Each action takes its own number of steps, and pays at their end."""

    def __init__(self, durations, pays, errands):
        self.metadata, self.possible_agents = {}, ["runner"]
        self._durations, self._pays, self._errands = durations, pays, errands

    def action_space(self, agent):
        return spaces.Discrete(len(self._pays))

    def reset(self, seed=None, options=None):
        self.agents, self._left = ["runner"], self._errands
        return {"runner": {"own": [self._left]}}, {}

    def step(self, actions):
        if actions:
            self._action = actions["runner"]
            self._busy = self._durations[self._action]
        self._busy -= 1
        if self._busy:
            return {}, {}, {}, {}, {}
        self._left -= 1
        self.agents = ["runner"] if self._left else []
        ended = {"runner": not self._left}
        return {"runner": {"own": [self._left]}}, {"runner": self._pays[self._action]}, ended, {"runner": False}, {}


def errands(durations, pays, errands=1):
    return wrap(Errands(durations, pays, errands), EntitySpec(["left"], {}, [Invariant("run", len(pays))]), dict)


@pytest.mark.parametrize(("n_steps", "recurrent"), [(2, False), (4, False), (9, False), (4, True)])
def test_each_decision_is_learned_from_once_with_the_return_of_its_whole_wait(n_steps, recurrent, monkeypatch):
    gamma, trace, duration = 0.9, 0.5, 5
    worlds = make_vec(errands, 1, env_kwargs={"durations": [duration], "pays": [1.0], "errands": 2})
    options = {"scale_rewards": False, "network_kwargs": {"recurrent": recurrent}}
    model = policies.IPPO("EntityPolicy", worlds, n_steps=n_steps, gamma=gamma, gae_lambda=trace, policy_kwargs=options)
    monkeypatch.setattr(model.policy.value_normalizer, "denormalize", lambda values: th.full_like(values, 7.0))
    estimate, learned = model.learner.estimate_returns, []

    def noting(view, waits):
        returns, values = estimate(view, waits)
        alive = th.stack([step.alive for step in model.learner.rollout])
        learned.extend(returns[alive & waits.due()].tolist())
        return returns, values

    monkeypatch.setattr(model.learner, "estimate_returns", noting)
    model.learn(180)

    last = gamma ** (duration - 1)
    first = [last + gamma**duration * later for later in (7, (1 - trace) * 7 + trace * last)]
    assert len(learned) == 180 // duration
    assert learned[1::2] == pytest.approx([last] * 18)
    assert all(found in map(pytest.approx, first) for found in learned[::2])


@pytest.mark.parametrize(("gamma", "best"), [(0.99, 1), (0.8, 0)])
def test_a_wait_that_outlasts_a_rollout_is_taken_if_it_is_worth_its_discount(gamma, best):
    worlds = make_vec(errands, 8, env_kwargs={"durations": [1, 10], "pays": [1.0, 2.0]})
    model = policies.MAPPO("EntityPolicy", worlds, n_steps=4, gamma=gamma, n_minibatches=1, seed=0).learn(2500)
    actions, _ = model.predict({key: np.repeat(array, 20, 0) for key, array in worlds.reset().items()})
    assert (actions == best).mean() > 0.8


@pytest.mark.slow
def test_self_play_learns_the_gallerys_tic_tac_toe(tmp_path):
    names = {"__name__": __name__}
    exec(BLOCK.search(PROGRAMS["gallery/turn-based-games"])[2], names)
    settings = {"teams": ["player_1", "player_2"], "self_play": True, "steps": 32_000, "gif": False}
    score = entity_marl.train(names["make_env"], out=tmp_path, **settings).score
    assert score["win_rate"] > 0.85 > score["random_win_rate"] + 0.15

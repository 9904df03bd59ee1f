"""The game of the released self-play runs. Never change how it plays."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from entity_envs import EntitySpec, wrap


class Duel(ParallelEnv):
    """Each side sees a number, and scores against the other by saying whether it is above 0."""

    def __init__(self, max_cycles):
        self.metadata, self.possible_agents, self.max_cycles = {}, ["red_0", "blue_0"], max_cycles
        self.np_random = np.random.default_rng()

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self.agents, self.time = list(self.possible_agents), 0
        return self.draw(), self.for_each({})

    def step(self, actions):
        red, blue = (float(actions[agent] == (self.seen[agent][0] > 0)) for agent in self.possible_agents)
        self.time += 1
        over = self.time == self.max_cycles
        if over:
            self.agents = []
        rewards = {"red_0": red - blue, "blue_0": blue - red}
        return self.draw(), rewards, self.for_each(False), self.for_each(over), self.for_each({})

    def draw(self):
        self.seen = {agent: self.np_random.uniform(-1, 1, 1).astype(np.float32) for agent in self.possible_agents}
        return self.seen

    def for_each(self, value):
        return dict.fromkeys(self.possible_agents, value)


def make(max_cycles=5):
    return wrap(Duel(max_cycles), EntitySpec(own=["number"]), lambda raw: {"own": raw})

"""An environment that goes wrong at its sixtieth step."""

import os
import time

import gymnasium as gym
import numpy as np

from entity_envs import EntitySpec, wrap


class Faulty(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, fault):
        self.fault, self.steps = fault, 0

    def reset(self, *, seed=None, options=None):
        return np.ones(1), {}

    def step(self, action):
        self.steps += 1
        fault = self.fault if self.steps == 60 else None
        if fault == "crash":
            os._exit(3)
        if fault == "hang":
            time.sleep(600)
        return np.ones(1), np.nan if fault == "nan" else float(action), self.steps % 4 == 0, False, {}


def faulty(fault=None):
    return wrap(Faulty(fault), EntitySpec(["one"]), lambda raw: {"own": raw})

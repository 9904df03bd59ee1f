"""What a user might write: learners, callbacks and a game."""

import random
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback

import policies
from entity_envs import EntitySpec, wrap


@dataclass(frozen=True)
class CautiousSettings(policies.Settings):
    n_steps: str = "a name that ours use for a size"


class Cautious(policies.Learner):
    """It has no discount, rollout or replay: after each step, it shrinks its scores."""

    settings_class = CautiousSettings

    def act(self, view, starts):
        self.obs = {key: tensor.flatten(0, 1) for key, tensor in self.read(view).obs.items()}
        return self.by_world(self.policy.distribution(self.policy.actor(self.obs)[0], self.obs).sample())

    def observe(self, step):
        pass

    def update_due(self):
        return True

    def update(self):
        self.descend(loss := self.policy.actor(self.obs)[0].square().mean(), [self.policy], 1.0)
        return [{"loss": loss}]


class BonusMAPPO(policies.MAPPO):
    def __init__(self, *args, bonus: float = 0.0, **kwargs):
        self.bonus = bonus
        super().__init__(*args, **kwargs)


class SlowPPO(PPO):
    def __init__(self, *args, learning_rate=1e-5, activation=th.nn.ReLU, **kwargs):
        super().__init__(*args, learning_rate=learning_rate, **kwargs)


class PlainDQN(DQN):
    pass


class Counter(BaseCallback):
    def _on_step(self):
        self.logger.record("mine/timesteps", self.num_timesteps)
        return True


class Dice(gym.Env):
    """It draws from every global generator, and its worlds share their spaces."""

    observation_space = gym.spaces.Box(0, 3, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.roll(), {}

    def step(self, action):
        self.steps += 1
        return self.roll(), action * random.random(), self.steps == 4, False, {}

    def roll(self):
        return np.array([random.random() + np.random.rand() + th.rand(()).item()])


def dice():
    return wrap(Dice(), EntitySpec(["sum"]), lambda raw: {"own": raw})

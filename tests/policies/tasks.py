"""Small tasks whose optimum is known."""

import gymnasium as gym
import numpy as np
from pettingzoo import ParallelEnv

import entity_envs
from entity_envs import EntitySpec, Group, Invariant, Targeted


class PickWeakest(gym.Env):
    """One step: +1 for the marked target among a varying number. An illegal action is an error."""

    def __init__(self, targets):
        self.targets = targets
        self.observation_space = gym.spaces.Sequence(gym.spaces.Box(-1, 1, (3,)), stack=True)
        self.action_space = gym.spaces.Discrete(1 + targets)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rows = self.np_random.uniform(-1, 1, (self.np_random.integers(2, self.targets + 1), 3))
        self.weakest = self.np_random.integers(len(self.rows))
        self.rows[:, 0] = self.np_random.uniform(0.5, 1, len(self.rows))
        self.rows[self.weakest, 0] = self.np_random.uniform(0, 0.2)
        return self.rows, {}

    def step(self, action):
        assert action <= len(self.rows), "an illegal action was chosen"
        return self.rows, float(action - 1 == self.weakest), True, False, {}


def pick_weakest(targets=4, features=("health", "dx", "dy")):
    spec = EntitySpec([], {"targets": Group(targets, features)}, [Invariant("wait"), Targeted("hit", "targets")])
    return entity_envs.wrap(PickWeakest(targets), spec, lambda rows: {"targets": rows})


class Sacrifice(ParallelEnv):
    """Agent a chooses, and dies. Two steps later the team gets 1 if its action was above 0."""

    def __init__(self, continuous, witnessed):
        self.witnessed = witnessed
        self.possible_agents = ["a", "b"]
        self.metadata = {}
        self.actions = gym.spaces.Box(-1, 1, (1,)) if continuous else gym.spaces.Discrete(2)

    def action_space(self, agent):
        return self.actions

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.good = ["a", "b"], 0, False
        return self.observe(), {}

    def observe(self):
        return {agent: {"own": [self.time, agent == "a", self.witnessed and self.good]} for agent in self.agents}

    def step(self, actions):
        self.time += 1
        if self.time == 1:
            self.good = bool(np.all(actions["a"] > 0))
        obs, rewards = self.observe(), dict.fromkeys(self.agents, float(self.time == 3 and self.good))
        ended = {agent: agent == "a" or self.time == 3 for agent in self.agents}
        self.agents = [agent for agent in self.agents if not ended[agent]]
        return obs, rewards, ended, dict.fromkeys(ended, False), {}

    def close(self):
        pass


def sacrifice(continuous=False, witnessed=False):
    return entity_envs.wrap(
        Sacrifice(continuous, witnessed), EntitySpec(["time", "is_a", "saw_good"]), lambda entities: entities
    )


class Salary(gym.Env):
    """1 for every step. The episode ends after `length` steps, by a time limit or for good."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length, time_limit):
        self.length, self.time_limit = length, time_limit

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.ones(1), {}

    def step(self, action):
        self.time += 1
        ended = self.time == self.length
        return np.ones(1), 1.0, ended and not self.time_limit, ended and self.time_limit, {}


def salary(length=1, time_limit=False):
    return entity_envs.wrap(Salary(length, time_limit), EntitySpec(["one"]), lambda raw: {"own": raw})


class Scripted(ParallelEnv):
    """Whatever they do, two agents get `rewards[t]` at step t. After `lifetime` steps only their rival plays on."""

    def __init__(self, rewards, lifetime):
        self.rewards, self.lifetime = rewards, lifetime
        self.possible_agents, self.metadata = ["ours_0", "ours_1", "rival"], {}

    def action_space(self, agent):
        return gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.time = self.possible_agents[:], 0
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        paid = dict(zip(self.possible_agents, np.broadcast_to(self.rewards[self.time], 2).tolist(), strict=False))
        self.time += 1
        over = self.time == len(self.rewards)
        ended = {agent: over or (agent != "rival" and self.time == self.lifetime) for agent in self.agents}
        obs, self.agents = dict.fromkeys(self.agents, self.time), [agent for agent in ended if not ended[agent]]
        return obs, paid | {"rival": 0}, ended, dict.fromkeys(ended, False), {}

    def close(self):
        pass


def scripted(rewards, lifetime=None):
    game = Scripted(rewards, lifetime)
    return entity_envs.wrap(game, EntitySpec(["time"]), lambda time: {"own": [time]}, team="ours", others="random")


class Dial(gym.Env):
    """One step, which pays 1 for turning the dial above `goal`."""

    observation_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, box, goal):
        self.action_space, self.goal = box, goal

    def reset(self, *, seed=None, options=None):
        return np.ones(1), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return np.ones(1), float(action[0] > self.goal), True, False, {}


def dial(box, goal=0):
    return entity_envs.wrap(Dial(box, goal), EntitySpec(["one"]), lambda raw: {"own": raw})

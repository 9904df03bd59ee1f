"""A user's game of two teams, with roles, deaths, walls and aimed actions. Nothing in it can be learned."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from entity_envs import EntitySpec, Geometry, Group, Invariant, Targeted, wrap

SIDES = ["red", "blue"]
MOVES = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])


class Raid(ParallelEnv):
    """Agents walk about and open chests. Action 0 stays put. A guard leaves the game early."""

    def __init__(self, size, chests, parts):
        self.size, self.n_chests, self.parts, self.metadata = size, chests, parts, {}
        self.possible_agents = [f"{side}_{role}_0" for side in SIDES for role in ("scout", "guard")]
        self.np_random = np.random.default_rng()

    def action_space(self, agent):
        return spaces.MultiDiscrete([5, 1 + self.n_chests]) if self.parts else spaces.Discrete(6 + self.n_chests)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self.agents, self.time = list(self.possible_agents), 0
        self.places = {agent: self.np_random.uniform(0, self.size, 2) for agent in self.agents}
        self.chests = self.np_random.uniform(0, self.size, (self.np_random.integers(1, self.n_chests + 1), 2))
        return self.observe(), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.time += 1
        rewards = {}
        for agent in self.agents:
            move, chest = actions[agent] if self.parts else (actions[agent] * (actions[agent] < 5), actions[agent] - 5)
            self.places[agent] = np.clip(self.places[agent] + MOVES[move], 0, self.size)
            rewards[agent] = float(-np.linalg.norm(self.chests[max(chest - 1, 0)] - self.places[agent]))
        obs = self.observe()
        terminated = {agent: "guard" in agent and self.time == 4 for agent in self.agents}
        truncated = dict.fromkeys(self.agents, self.time == 7)
        self.agents = [agent for agent in self.agents if not (terminated[agent] or truncated[agent])]
        return obs, rewards, terminated, truncated, {agent: {} for agent in obs}

    def observe(self):
        return {
            agent: {"own": [*self.places[agent], 100 * self.time], "chests": self.chests - self.places[agent]}
            for agent in self.agents
        }

    def close(self):
        pass


def make(size=4, chests=3, parts=False, specs=False):
    """:param specs: each role has a spec of its own, and a guard has no clock"""
    move, opening = [Invariant("move", 5)], [Invariant("rest"), Targeted("open", "chests")]
    actions = {"move": move, "open": opening} if parts else [*move, *opening]
    geometry = Geometry(("dx", "dy"), directions={"move": MOVES}, position=("x", "y"), walls=[(0, size)] * 2)
    groups = {"chests": Group(chests, ["dx", "dy"])}
    scout, guard = (EntitySpec(own, groups, actions, geometry=geometry) for own in (["x", "y", "clock"], ["x", "y"]))
    game = Raid(size, chests, parts)
    if not specs:
        return wrap(game, scout, dict)
    by_agent = {agent: scout if "scout" in agent else guard for agent in game.possible_agents}
    readers = {agent: dict if "scout" in agent else without_the_clock for agent in game.possible_agents}
    return wrap(game, by_agent, readers)


def without_the_clock(raw):
    return raw | {"own": raw["own"][:2]}

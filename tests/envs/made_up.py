"""Games with random layouts, whose true groups are known. `scripts/score_discovery.py` uses them too."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

MOVES = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
FEATURES = ["dx", "dy", "vx", "vy", "health", "size", "kind"]


class Crowd:
    """One group's rules. Its rows are [slots, FEATURES], of which it shows some."""

    def __init__(self, rng, slots, form=None, hides=None, typed=None, aimed=False):
        self.slots, self.aimed = slots, aimed
        self.form = form or rng.choice(["rows", "features", "two blocks"])
        self.hides = rng.random() < 0.5 if hides is None else hides
        self.typed = (self.hides or aimed) and rng.random() < 0.5 if typed is None else typed
        self.speed = rng.choice([0, 0.05, 0.12]) if self.form == "rows" else rng.choice([0.05, 0.12])
        extras = [[2, 3]] * bool(self.speed) + [[4], [5]]
        chosen = [each for each in extras if rng.random() < 0.5]
        if self.form != "rows" and not self.hides and [2, 3] not in chosen:
            chosen.insert(0, [2, 3])  # Nothing else would tie the blocks together.
        self.shown = [0, 1, *(f for each in chosen or extras[:1] for f in each)]
        self.shown += [6] * bool(self.typed and rng.random() < 0.5)
        self.kinds = (np.arange(slots) >= slots // 2) * float(self.typed)
        self.size = rng.uniform(0.1, 3)

    def reset(self, rng):
        self.at, self.velocity = rng.uniform(-1, 1, (self.slots, 2)), np.zeros((self.slots, 2))
        self.health = rng.uniform(0.5, 1, self.slots) * (1 + self.kinds)
        self.sizes = self.size * rng.uniform(1, 2, self.slots) * (1 + self.kinds)

    def step(self, rng):
        kick = rng.normal(size=(self.slots, 2)) * self.speed * (1 + self.kinds[:, None])
        self.velocity = 0.6 * self.velocity + 0.6 * kick
        self.at += self.velocity
        self.health *= np.where(rng.random(self.slots) < 0.2, 0.9, 1)

    def rows(self, origin):
        rows = np.column_stack([self.at - origin, self.velocity, self.health, self.sizes, self.kinds])[:, self.shown]
        return rows * (self.within(origin, 1.3)[:, None] if self.hides else 1)

    def within(self, origin, reach):
        return np.linalg.norm(self.at - origin, axis=1) < reach

    def blocks(self):
        """The features in each."""
        every = list(range(len(self.shown)))
        return {"rows": [every], "features": [[f] for f in every], "two blocks": [every[:2], every[2:]]}[self.form]


class MadeUp(gym.Env):
    """An agent among one or two crowds. `columns` has each one's true positions."""

    def __init__(self, seed=0, crowds=None):
        rng = np.random.default_rng(seed)
        sizes = rng.choice(np.arange(2, 8), rng.integers(1, 3), replace=False)
        crowds = crowds or [{"slots": int(n), "aimed": not i and rng.random() < 0.5} for i, n in enumerate(sizes)]
        self.crowds = [Crowd(rng, **each) for each in crowds]
        self.columns = [np.zeros((crowd.slots, len(crowd.shown)), int) for crowd in self.crowds]
        self.own = np.zeros((1, rng.integers(2, 5)), int)
        # Second blocks come after all first ones, and the agent's own features first or last.
        blocks = [
            (crowd.form == "two blocks" and index, at, features)
            for crowd, at in zip(self.crowds, self.columns, strict=True)
            for index, features in enumerate(crowd.blocks())
        ]
        blocks.append((rng.choice([-1, 2]), self.own, list(range(self.own.size))))
        self.size = 0
        for _, at, features in sorted(blocks, key=lambda block: block[0]):
            at[:, features] = self.size + np.arange(len(at) * len(features)).reshape(len(at), -1)
            self.size += len(at) * len(features)
        self.observation_space = spaces.Box(-np.inf, np.inf, (self.size,))
        self.action_space = spaces.Discrete(len(MOVES) + sum(crowd.slots for crowd in self.crowds if crowd.aimed))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.clock, self.energy = self.np_random.uniform(-0.5, 0.5, 2), 0, self.np_random.uniform(5, 9)
        for crowd in self.crowds:
            crowd.reset(self.np_random)
        return self.observe()

    def step(self, action):
        assert self.legal[action]
        self.clock += 1
        if action < len(MOVES):
            self.at = self.at + 0.1 * MOVES[action]
        else:
            self.crowds[0].health[action - len(MOVES)] *= 0.8
        for crowd in self.crowds:
            crowd.step(self.np_random)
        obs, info = self.observe()
        return obs, 0.0, False, self.clock == 30, info

    def observe(self):
        obs = np.zeros(self.size, np.float32)
        obs[self.own] = [*self.at, self.clock / 30, self.energy][: self.own.size]
        for crowd, at in zip(self.crowds, self.columns, strict=True):
            obs[at] = crowd.rows(self.at)
        aims = [crowd.within(self.at, 1) for crowd in self.crowds if crowd.aimed]
        self.legal = np.concatenate([np.ones(len(MOVES)), *aims]).astype(np.int8)
        return obs, {"action_mask": self.legal}


class Noise(gym.Env):
    """Features that wander on their own, with no set among them. They may have scales of their own."""

    action_space = spaces.Discrete(3)

    def __init__(self, seed=0, size=24, unlike=True):
        rng = np.random.default_rng(seed)
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,))
        self.mean, self.scale = rng.normal(size=size) * unlike, np.exp(rng.normal(size=size) * unlike)
        self.memory = rng.uniform(0, 0.95, size) * unlike

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.clock = self.np_random.normal(size=len(self.mean)), 0
        return self.step(0)[0], {}

    def step(self, action):
        self.clock += 1
        self.state = self.memory * self.state + np.sqrt(1 - self.memory**2) * self.np_random.normal(size=len(self.mean))
        return (self.mean + self.scale * self.state).astype(np.float32), 0.0, False, self.clock > 40, {}

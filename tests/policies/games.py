"""Small team games whose optimum is known."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces

from entity_envs import EntitySpec, Group, Invariant
from entity_envs.spaces import EntitySpace
from entity_envs.team_env import TeamEnv, TeamStep


class TwoAgentGame(TeamEnv):
    """Both agents see `signal()` and who they are. The state holds `secret()`."""

    n_actions = 2

    def __init__(self):
        spec = EntitySpec(["a", "b", "c", "first", "second"], actions=[Invariant("choose", self.n_actions)], n_agents=2)
        state = EntitySpec(["a", "b", "c"], {"agents": Group(2, ["first", "second"])}, team="agents")
        super().__init__(
            ["x", "y"],
            EntitySpace(spec, discrete=True),
            spaces.Discrete(self.n_actions),
            EntitySpace(state),
            name="game",
        )
        self.rng = np.random.default_rng(0)

    def signal(self):
        return np.eye(3)[self.stage]

    def secret(self):
        return self.signal()

    def _reset(self, seed, options):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.stage, self.coin = 0, self.rng.integers(2)
        return self.observe(), [{}, {}]

    def _step(self, actions):
        reward, ended = self.play(*actions)
        return TeamStep(self.observe(), np.full(2, reward), ended, False, [{}, {}])

    def observe(self):
        obs = self.observation_space("x").zeros(2)
        obs["own"][:] = np.c_[[self.signal()] * 2, np.eye(2)]
        obs["action_mask"][:] = obs["alive"][:] = obs["agent_id"][1] = 1
        return obs

    def state(self):
        return {
            "own": np.float32(self.secret()),
            "agents": np.eye(2, dtype=np.float32),
            "agents_mask": np.ones(2, np.int8),
        }


class TwoStep(TwoAgentGame):
    """Rashid et al. (2018): the first agent chooses a safe 7, or a game that pays 8 if both dare."""

    def play(self, x, y):
        if self.stage == 0:
            self.stage = 1 + x
            return 0, False
        return 7 if self.stage == 1 else [[0, 1], [1, 8]][x][y], True


class NonMonotonic(TwoAgentGame):
    """Son et al. (2019): the best action is the worst on average."""

    n_actions = 3
    payoff: ClassVar = [[8, -12, -12], [-12, 0, 0], [-12, 0, 0]]

    def play(self, x, y):
        return self.payoff[x][y], True


class Recall(TwoAgentGame):
    """A coin is shown at the first step only, and each agent gets 0.5 for naming it at the third."""

    def signal(self):
        return [self.stage == 0 and 2 * self.coin - 1, self.stage == 1, self.stage == 2]

    def play(self, x, y):
        self.stage += 1
        return (self.stage == 3) * (int(x == self.coin) + int(y == self.coin)) / 2, self.stage == 3


class SeeAndRecall(Recall):
    """Each agent also gets 0.5 for naming the coin while it is shown."""

    def play(self, x, y):
        seen = (self.stage == 0) * (int(x == self.coin) + int(y == self.coin)) / 2
        recalled, over = super().play(x, y)
        return seen + recalled, over


class Lottery(TwoAgentGame):
    """A coin that only the state shows pays 100 or -100. Beside it, each agent gets 0.5 for action 1."""

    def secret(self):
        return [2 * self.coin - 1, 0, 0]

    def play(self, x, y):
        return 100 * (2 * self.coin - 1) + (x + y) / 2, True

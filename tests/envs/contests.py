"""Games of several teams, roles or parts whose optimum is known, written as a user would. It loads no torch."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from entity_envs import EntitySpec, Group, Invariant, Targeted, wrap

SADDLE = [[1, 2, 3], [0, -5, 2], [0, 0, 12]]
"""Red's pay. At the saddle point both choose 0. Against a random rival, red would choose 2 and blue 1."""
FAIR = [[0, 1, 1], [-1, 0, 9], [-1, -9, 0]]
"""The same for both sides. Nothing beats 0, though 1 does best against a random rival."""


class Always:
    def __init__(self, action):
        self.action, self.calls = action, []

    def predict(self, obs, state, episode_start, deterministic):
        self.calls.append(len(obs["own"]))
        return np.full(len(obs["own"]), self.action), None


class OneStep(ParallelEnv):
    """Each agent sees what `deal` gives it, acts once, and gets what `pay` says."""

    metadata: ClassVar = {"name": "one_step"}

    def observation_space(self, agent):
        return spaces.Box(-9, 9, (1,))

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None and hasattr(self, "rng") else np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.seen = {agent: self.deal(agent) for agent in self.agents}
        return self.seen, {agent: {} for agent in self.agents}

    def step(self, actions):
        rewards, over, self.agents = self.pay(actions), dict.fromkeys(self.agents, True), []
        infos = {agent: {"won": reward > 0} for agent, reward in rewards.items()}
        return self.seen, rewards, over, dict.fromkeys(over, False), infos


class Duel(OneStep):
    def __init__(self, payoff, names):
        self.payoff, self.possible_agents = payoff, [f"{name}_0" for name in names]

    def action_space(self, agent):
        return spaces.Discrete(len(self.payoff))

    def deal(self, agent):
        return {"own": [self.possible_agents.index(agent)]}

    def pay(self, actions):
        red, blue = self.possible_agents
        paid = float(self.payoff[actions[red]][actions[blue]])
        return {red: paid, blue: -paid}


def duel(payoff=SADDLE, names=("red", "blue")):
    return wrap(Duel(payoff, names), EntitySpec(["side"], actions=[Invariant("choose", len(payoff))]), lambda obs: obs)


def fair_duel():
    return duel(FAIR)


class Range(OneStep):
    """Each agent gets 0.5 for walking where its sign points, and 0.5 for shooting the weakest target in reach."""

    possible_agents: ClassVar = ["a", "b"]

    def __init__(self, n_targets):
        self.n_targets = n_targets

    def action_space(self, agent):
        return spaces.MultiDiscrete([3, 1 + self.n_targets])

    def deal(self, agent):
        health, in_reach = self.rng.permutation(np.linspace(0, 1, self.n_targets)), np.ones(self.n_targets, np.int8)
        in_reach[self.rng.integers(self.n_targets)] = 0
        mask = (np.ones(3, np.int8), np.r_[1, in_reach].astype(np.int8))
        return {"sign": self.rng.integers(3), "targets": np.c_[health], "action_mask": mask}

    def pay(self, actions):
        rewards = {}
        for agent, (walk, shoot) in actions.items():
            seen = self.seen[agent]
            assert seen["action_mask"][1][shoot], "an illegal shot"
            weakest = np.where(seen["action_mask"][1][1:], seen["targets"][:, 0], 2).argmin()
            rewards[agent] = (float(walk == seen["sign"]) + float(shoot == 1 + weakest)) / 2
        return rewards


def shooting_range(n_targets=4):
    actions = {"walk": [Invariant("move", 3)], "shoot": [Invariant("hold"), Targeted("attack", "targets")]}
    spec = EntitySpec(["left", "ahead", "right"], {"targets": Group(n_targets, ["health"])}, actions)
    return wrap(Range(n_targets), spec, lambda raw: {"own": np.eye(3)[raw["sign"]], "targets": raw["targets"]})


class Errand(OneStep):
    """The team gets 0.5 if the scout names its coin, and the rest as its porters each take the heaviest box."""

    possible_agents: ClassVar = ["porter_0", "scout_0", "porter_1"]

    def action_space(self, agent):
        return spaces.Discrete(2 if agent == "scout_0" else 3)

    def deal(self, agent):
        if agent == "scout_0":
            return {"own": [self.rng.integers(2)]}
        return {"own": [1, 0], "boxes": np.c_[self.rng.permutation(3)]}

    def pay(self, actions):
        porters = sum(self.seen[agent]["boxes"][actions[agent], 0] == 2 for agent in ("porter_0", "porter_1"))
        return dict.fromkeys(actions, porters / 4 + float(actions["scout_0"] == self.seen["scout_0"]["own"][0]) / 2)


def errand():
    specs = {
        "scout": EntitySpec(["coin"], actions=[Invariant("call", 2)]),
        "porter": EntitySpec(["strong", "tired"], {"boxes": Group(3, ["weight"])}, [Targeted("take", "boxes")]),
    }
    return wrap(Errand(), specs, lambda obs: obs)


class Opposites(Duel):
    """Two teammates see the same, and are paid only if the first chooses 0 and the second 1."""

    def deal(self, agent):
        return {"own": [0]}

    def pay(self, actions):
        return dict.fromkeys(actions, float(list(actions.values()) == [0, 1]))


def opposites():
    game = Opposites([[0, 0]] * 2, ["left", "right"])
    return wrap(game, EntitySpec(["nothing"], actions=[Invariant("choose", 2)]), lambda obs: obs)

"""Small games whose every number can be predicted. Workers import this, so it loads no torch."""

import os
import time
from collections import namedtuple
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper

from entity_envs import Block, EntitySpec, Group, Invariant, Layout, Targeted, wrap

MOVES = 2
BOX = spaces.Box(-1, 1, (2,), np.float32)


def toy_spec(n_foes=3, continuous=False):
    actions = [] if continuous else [Invariant("move", MOVES), Targeted("attack", "foes")]
    return EntitySpec(["time", "luck"], {"foes": Group(n_foes, ["x", "health"])}, actions)


# The games' vector: time, luck, each foe's x, each foe's health.
LAYOUT = Layout([Block("own"), Block("foes", ["x"]), Block("foes", ["health"])], hide_zero_rows=["foes"])


def to_entities(raw):
    return {"own": raw[:2], "foes": [row for row in raw[2:].reshape(2, -1).T if row.any()]}


def draw(rng, step, n_foes):
    """The last `step % 2` foes are out of sight."""
    foes = rng.normal([[5], [100]], [[1], [10]], (2, n_foes))
    foes[:, n_foes - step % 2 :] = 0
    return np.concatenate([[step, rng.random()], foes.ravel()]).astype(np.float32)


class Solo(gym.Env):
    """Pays the number of the step. It is cut off at `limit`, or truly ends there if `ends`."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, n_foes=3, limit=4, ends=False, action_space=None):
        self.n_foes, self.limit, self.ends = n_foes, limit, ends
        self.observation_space = spaces.Box(-np.inf, np.inf, (2 + 2 * n_foes,), np.float32)
        self.action_space = spaces.Discrete(MOVES + n_foes) if action_space is None else action_space
        self.info = {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.received = 0, []
        return draw(self.np_random, 0, self.n_foes), dict(self.info)

    def step(self, action):
        self.time += 1
        self.received.append(action)
        over = self.time == self.limit
        obs = draw(self.np_random, self.time, self.n_foes)
        return obs, float(self.time), over and self.ends, over and not self.ends, dict(self.info)


class Squad(ParallelEnv):
    """Pays each agent in play the number of the step, times its `pay`.

    `deaths` and `joins` give the step at which an agent leaves or enters.
    """

    metadata: ClassVar = {"name": "squad", "render_modes": ["rgb_array"]}

    def __init__(
        self,
        agents=("red_0", "red_1", "red_2"),
        n_foes=3,
        limit=4,
        ends=False,
        deaths=(),
        joins=(),
        pay=(),
        continuous=False,
        render_mode=None,
    ):
        self.possible_agents = list(agents)
        self.n_foes, self.limit, self.ends, self.continuous = n_foes, limit, ends, continuous
        self.deaths, self.joins, self.pay = dict(deaths), dict(joins), dict(pay)
        self.render_mode = render_mode
        self.np_random = np.random.default_rng()
        self.info = {}

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (2 + 2 * self.n_foes,), np.float32)

    def action_space(self, agent):
        return BOX if self.continuous else spaces.Discrete(MOVES + self.n_foes)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self.time, self.received, self.options = 0, [], options
        self.agents = [agent for agent in self.possible_agents if agent not in self.joins]
        return self._observe(self.agents), {agent: dict(self.info) for agent in self.agents}

    def step(self, actions):
        assert set(self.agents) <= set(actions)
        self.time += 1
        self.received.append(dict(actions))
        present = [a for a in self.possible_agents if a in self.agents or self.joins.get(a) == self.time]
        over = self.time == self.limit
        terminations = {a: self.deaths.get(a) == self.time or (over and self.ends) for a in present}
        truncations = dict.fromkeys(present, over and not self.ends)
        self.agents = [a for a in present if not (terminations[a] or truncations[a])]
        rewards = {a: float(self.time) * self.pay.get(a, 1) for a in present}
        infos = {a: {"won": True} if over and self.ends else dict(self.info) for a in present}
        return self._observe(present), rewards, terminations, truncations, infos

    def _observe(self, agents):
        return {agent: draw(self.np_random, self.time, self.n_foes) for agent in agents}

    def state(self):
        return np.array([self.time, *(agent in self.agents for agent in self.possible_agents)], np.float32)

    def render(self):
        return np.full((16, 16, 3), 40 * self.time, np.uint8)

    def misbehave(self, how):
        if how == "die":
            os._exit(3)
        if how == "hang":
            time.sleep(60)
        raise AwkwardError("left", "right") if how == "awkward" else KeyError("no such unit")


class AwkwardError(Exception):
    """Pickles, but can't be unpickled."""

    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


class Turns(AECEnv):
    """`Squad` without deaths, one agent at a time."""

    metadata: ClassVar = {"name": "turns", "is_parallelizable": True}
    render_mode = None

    def __init__(self):
        self.game = Squad()
        self.possible_agents = self.game.possible_agents
        self.observation_space, self.action_space = self.game.observation_space, self.game.action_space

    def reset(self, seed=None, options=None):
        self.seen, self.infos = self.game.reset(seed)
        self.agents, self.chosen = self.possible_agents[:], {}
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.agent_selection = self.agents[0]

    def observe(self, agent):
        return self.seen[agent]

    def step(self, action):
        if self.truncations[self.agent_selection]:
            return self._was_dead_step(action)
        self.chosen[self.agent_selection] = action
        self._clear_rewards()
        if len(self.chosen) == len(self.agents):
            self.seen, self.rewards, self.terminations, self.truncations, _ = self.game.step(self.chosen)
            self.chosen = {}
        self.agent_selection = self.agents[len(self.chosen)]


Results = namedtuple("Results", "obs rewards terminations truncations infos")


def altered(at, change, env=None, **options):
    """`env`, or a `Squad`, in which `change(env, results)` tampers with step `at` of each episode."""

    class Altered(BaseParallelWrapper):
        def reset(self, seed=None, options=None):
            self.n_steps = 0
            return self.env.reset(seed, options)

        def step(self, actions):
            results = Results(*self.env.step(actions))
            self.n_steps += 1
            if self.n_steps == at:
                change(self.env, results)
            return results

    return Altered(env or Squad(**options))


def solo(**options):
    game = Solo(**options)
    return wrap(game, toy_spec(game.n_foes, isinstance(game.action_space, spaces.Box)), to_entities)


def state_spec(n_agents=3):
    return EntitySpec(["time"], {"team": Group(n_agents, ["in_play"])}, team="team")


def squad(**options):
    game = Squad(**options)
    return wrap(
        game,
        toy_spec(game.n_foes, game.continuous),
        LAYOUT,
        state_spec=state_spec(len(game.possible_agents)),
        to_state=Layout([Block("own"), Block("team")]),
    )


def play(env, action=0, seed=0):
    """The steps of one episode of a parallel environment in which everyone takes `action`."""
    env.reset(seed=seed)
    steps = []
    while env.agents:
        steps.append(env.step(dict.fromkeys(env.agents, action)))
        assert len(steps) < 100, "The episode doesn't end."
    return steps

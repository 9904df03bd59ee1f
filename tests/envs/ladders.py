"""One game, written for each library that `wrap` takes. Workers import this, so it loads a library only when asked.

Two agents (one in Gymnasium) may climb, rest, or on odd steps wave. The ladder rises when the first climbs.
It ends, won, at the height of 3, and is cut off after 3 steps. Agent i is paid `wage * (i + 1)` for climbing.
An agent sees the time, the height and the episode's luck, and two posts, of which the second is filled with NaN.
From step `breaks_at` on, it sees NaN for its luck.
"""

from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from entity_envs import BatchedGame, Block, EntitySpec, Group, Invariant, Layout, wrap

CLIMB, REST, WAVE = range(3)
TOP = LIMIT = 3
AGENTS = ["agent_0", "agent_1"]
SPEC = EntitySpec(["time", "height", "luck"], {"posts": Group(2, ["size"])}, [Invariant("act", 3)])
LAYOUT = Layout([Block("own"), Block("posts")], hide_rows={"posts": np.nan})
STATE = EntitySpec(["time", "height"])
SEEN = spaces.Box(-np.inf, np.inf, (5,))


class Settings:
    wage = 1.0
    breaks_at = 99
    raises = 0

    def raise_wage(self, by):
        self.wage += by
        self.raises += 1
        return self.raises


def seen(arrays, time, height, luck, breaks_at):
    luck = arrays.where(time >= breaks_at, np.nan, luck)
    return arrays.stack([time * 1.0, height * 1.0, luck, time * 0 + 7.0, time * np.nan], -1)


def legal(arrays, time):
    return arrays.stack([time >= 0, time >= 0, time % 2 == 1], -1)


class Rules(Settings):
    """Of one world. It writes all that it shows into the same objects."""

    max_steps = LIMIT
    rng = None

    def start(self, seed, options):
        if seed is not None or self.rng is None:
            self.rng = np.random.default_rng(seed)
        self.time = np.array(0)
        self.height = np.array((options or {}).get("height", 0))
        self.luck = self.rng.random()
        self.show()

    def play(self, actions):
        self.time += 1
        self.height += actions[0] == CLIMB
        self.show()
        rewards = [self.wage * (index + 1) * (action == CLIMB) for index, action in enumerate(actions)]
        arrived = bool(self.height == TOP)
        return rewards, arrived, bool(self.time >= self.max_steps) and not arrived

    def show(self):
        self.obs = getattr(self, "obs", np.zeros(5, np.float32))
        self.obs[:] = seen(np, self.time, self.height, self.luck, self.breaks_at)
        self.info = getattr(self, "info", {})
        self.info.update(height=self.height, won=bool(self.height == TOP), action_mask=legal(np, self.time))

    def state(self):
        return np.array([self.time, self.height])


class GymnasiumLadder(Rules, gym.Env):
    observation_space = SEEN
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.start(seed, options)
        return self.obs, self.info

    def step(self, action):
        rewards, terminated, truncated = self.play([action])
        return self.obs, rewards[0], terminated, truncated, self.info


class TupleLadder(Rules, gym.Env):
    observation_space = spaces.Tuple([SEEN] * 2)
    action_space = spaces.Tuple([spaces.Discrete(3)] * 2)

    def reset(self, *, seed=None, options=None):
        self.start(seed, options)
        return (self.obs,) * 2, self.shared_info()

    def step(self, actions):
        results = self.play(actions)
        return (self.obs,) * 2, *results, self.shared_info()

    def shared_info(self):
        return self.info | {"action_mask": [self.info["action_mask"]] * 2}


class ParallelLadder(Rules, ParallelEnv):
    metadata: ClassVar = {"name": "ladder"}
    possible_agents = AGENTS

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.start(seed, options)
        self.agents = list(AGENTS)
        return dict.fromkeys(AGENTS, self.obs), dict.fromkeys(AGENTS, self.info)

    def step(self, actions):
        rewards, terminated, truncated = self.play([actions[agent] for agent in AGENTS])
        if terminated or truncated:
            self.agents = []
        obs, *others = (dict.fromkeys(AGENTS, each) for each in (self.obs, terminated, truncated, self.info))
        return obs, dict(zip(AGENTS, rewards, strict=True)), *others


class BatchedLadder(Settings, BatchedGame):
    """It sets both endings when the top is reached on the last step."""

    agents = AGENTS

    def __init__(self, n_worlds):
        self.n_worlds = n_worlds
        self.time, self.height, self.luck = np.zeros((3, n_worlds))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.restart(np.ones(self.n_worlds, bool))
        self.height[:] = (options or {}).get("height", 0)
        return self.observations()

    def restart(self, ended):
        self.time[ended] = self.height[ended] = 0
        self.luck[ended] = self.rng.random(ended.sum())
        return self.observations()

    def step(self, actions):
        self.time += 1
        self.height += actions[0] == CLIMB
        rewards = self.wage * np.array([1, 2]) * (np.stack(actions, 1) == CLIMB)
        return self.observations(), rewards, self.height == TOP, self.time >= LIMIT

    def observations(self):
        return [seen(np, self.time, self.height, self.luck, self.breaks_at)] * 2

    def action_masks(self):
        return [legal(np, self.time)] * 2

    def infos(self):
        return [{"height": self.height}] * 2

    def won(self):
        return np.stack([self.height == TOP] * 2, 1)

    def state(self):
        return np.stack([self.time, self.height], 1)


def vmas_ladder(n_worlds):
    import torch as th
    import vmas
    from vmas.simulator.core import Agent, World
    from vmas.simulator.dynamics.forward import Forward
    from vmas.simulator.scenario import BaseScenario

    class Ladder(Settings, BaseScenario):
        def make_world(self, batch_dim, device):
            self.time, self.height, self.luck = th.zeros(3, batch_dim)
            world = World(batch_dim, device)
            for name in AGENTS:
                world.add_agent(Agent(name, collide=False, dynamics=Forward()))
            return world

        def reset_world_at(self, env_index=None):
            worlds = slice(None) if env_index is None else env_index
            self.time[worlds] = self.height[worlds] = 0
            self.luck[worlds] = th.rand_like(self.luck)[worlds]

        def climbs(self, agent):
            return agent.action.u[:, 0] == 0  # VMAS turns the three actions into 0, -1 and 1.

        def post_step(self):
            self.time += 1
            self.height += self.climbs(self.world.agents[0])

        def observation(self, agent):
            vector = seen(th, self.time, self.height, self.luck, self.breaks_at)
            return {"observation": vector, "action_mask": legal(th, self.time)}

        def reward(self, agent):
            return self.wage * (AGENTS.index(agent.name) + 1) * self.climbs(agent)

        def done(self):
            return self.height == TOP

        def info(self, agent):
            return {"height": self.height, "won": self.height == TOP}

    def to_state(game):
        return {"own": th.stack([game.env.scenario.time, game.env.scenario.height], 1)}

    game = vmas.make_env(Ladder(), n_worlds, continuous_actions=False, max_steps=LIMIT)
    return wrap(game, SPEC, LAYOUT, state_spec=STATE, to_state=to_state)


def jaxmarl_ladder(n_worlds):
    import jax
    import jax.numpy as jnp
    from jaxmarl.environments.multi_agent_env import MultiAgentEnv
    from jaxmarl.environments.spaces import Discrete

    class Ladder(Settings, MultiAgentEnv):
        max_steps = LIMIT

        def __init__(self):
            super().__init__(2)
            self.agents = AGENTS
            self.action_spaces = dict.fromkeys(AGENTS, Discrete(3))

        def reset(self, key):
            state = {"step": jnp.array(0), "height": jnp.array(0), "luck": jax.random.uniform(key)}
            return self.get_obs(state), state

        def step_env(self, key, state, actions):
            state = state | {"step": state["step"] + 1, "height": state["height"] + (actions["agent_0"] == CLIMB)}
            rewards = {agent: self.wage * (i + 1) * (actions[agent] == CLIMB) for i, agent in enumerate(AGENTS)}
            won = state["height"] == TOP
            dones = dict.fromkeys([*AGENTS, "__all__"], won | (state["step"] >= self.max_steps))
            return self.get_obs(state), state, rewards, dones, {"height": state["height"], "won": won}

        def get_obs(self, state):
            return dict.fromkeys(AGENTS, seen(jnp, state["step"], state["height"], state["luck"], self.breaks_at))

        def get_avail_actions(self, state):
            return dict.fromkeys(AGENTS, legal(jnp, state["step"]))

    def to_state(game):
        return {"own": np.stack([game.kept.state["step"], game.kept.state["height"]], 1)}

    return wrap(Ladder(), SPEC, LAYOUT, state_spec=STATE, to_state=to_state, n_worlds=n_worlds)


def wrapped(game):
    return wrap(game, SPEC, LAYOUT, state_spec=STATE, to_state=Layout([Block("own")]))


LADDERS = {
    "gymnasium": lambda: wrapped(GymnasiumLadder()),
    "pettingzoo": lambda: wrapped(ParallelLadder()),
    "tuple": lambda: wrapped(TupleLadder()),
    "batched": lambda n_worlds: wrapped(BatchedLadder(n_worlds)),
    "vmas": vmas_ladder,
    "jaxmarl": jaxmarl_ladder,
}

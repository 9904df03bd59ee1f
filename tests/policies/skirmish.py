"""A team with every kind of action, random observations and early deaths, and learners that have played it."""

import numpy as np
import torch as th
from gymnasium import spaces

from entity_envs import EntitySpec, Geometry, Group, Invariant, Pooled, Targeted, make_vec
from entity_envs.spaces import EntitySpace
from entity_envs.team_env import TeamEnv, TeamStep
from policies import MADDPG
from tests.policies.samples import names

GEOMETRY = Geometry(offset=names(2), directions={"move": [(-1, 0), (1, 0)]})


class Skirmish(TeamEnv):
    """Nothing here can be learned. An illegal action is an error."""

    def __init__(self, n_agents=3, n_enemies=4, with_state=True):
        groups = {"allies": Group(n_agents - 1, names(2)), "enemies": Group(n_enemies, names(3))}
        actions = [Targeted("attack", "enemies", 2), Invariant("move", 2), Pooled("pass", "allies")]
        self.entities = EntitySpec(names(2), groups, [*actions, Targeted("heal", "allies")], None, n_agents, GEOMETRY)
        world = groups | {"allies": Group(n_agents, names(2)), "rocks": Group(3, names(1))}
        super().__init__(
            range(n_agents),
            EntitySpace(self.entities, discrete=True),
            spaces.Discrete(self.entities.n_actions),
            EntitySpace(EntitySpec(names(1), world, team="allies")) if with_state else None,
            name="skirmish",
        )

    def _reset(self, seed, options):
        self.time, self.lifetimes = 0, self.np_random.integers(2, 6, self.max_num_agents)
        return self.observe(), [{} for _ in self.possible_agents]

    def _step(self, actions):
        assert self.legal[range(len(actions)), actions].all(), "an illegal action was chosen"
        self.time += 1
        rewards, over = np.full(len(actions), self.np_random.normal()), self.time == self.lifetimes.max() - 1
        return TeamStep(self.observe(), rewards, False, bool(over), [{} for _ in actions])

    def random(self, blank):
        draw = self.np_random.uniform
        return {key: (draw(-1, 1, a.shape) + ("mask" in key)).astype(a.dtype) for key, a in blank.items()}

    def observe(self):
        obs, dead = self.random(self.observation_space(0).zeros(self.max_num_agents)), self.time >= self.lifetimes
        obs["alive"][:] = 1
        for array in obs.values():
            array[dead] = 0
        obs["agent_id"][:, 0] = self.possible_agents
        obs["action_mask"][:, self.entities.action_slices["move"].start] = 1
        self.legal = obs["action_mask"].copy()
        return obs

    def state(self):
        return self.random(self.state_space.zeros())


def skirmish(**options):
    return make_vec(Skirmish, 2, seed=0, env_kwargs=options)


def briefly_trained(learner, network="hpn", env=None, policy_kwargs=None, world_steps=24, **changes):
    env = env or skirmish()
    settings = {"buffer_size": 50, "steps_per_episode": 5, "batch_size": 4, "train_freq": 2}
    settings |= {"learning_starts": 4} if learner is MADDPG else {}
    policy_kwargs = {"network": network, "network_kwargs": {"hidden_size": 16}, **(policy_kwargs or {})}
    model = learner("EntityPolicy", env, seed=0, device="cpu", policy_kwargs=policy_kwargs, **settings | changes)
    return model.learn(world_steps * env.n_agents)


def stored_batch(model):
    return model.replay_buffer.batch_of(list(model.replay_buffer.episodes))


def read_batch(model):
    """All of the replay, as the networks get it."""
    return model.learner.read_batch(stored_batch(model))


def as_tensors(obs):
    return {key: th.as_tensor(array) for key, array in obs.items()}

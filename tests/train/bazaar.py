"""A game that has any of the forms that a spec can declare. Its rules are arbitrary, and its randomness is seeded."""

from dataclasses import replace

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from entity_envs import Category, EntitySpec, Geometry, Group, Invariant, Link, Paired, Targeted, wrap

CARTS = 2
KINDS = 5


class Bazaar(ParallelEnv):
    def __init__(self, spec, actions, waits):
        self.metadata = {}
        self.possible_agents = ["buyer_0", "buyer_1", "seller_0"]
        self._spec, self._actions, self._waits = spec, actions, waits
        self.np_random = np.random.default_rng()

    def action_space(self, agent):
        return self._actions

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self.agents, self._time = list(self.possible_agents), 0
        return self._observe(), {}

    def step(self, actions):
        assert actions.keys() == self._asked
        assert all(action in self._actions for action in actions.values())
        choices = [action["deal"] if isinstance(action, dict) else action for action in actions.values()]
        if any(getattr(action, "exclusive", False) for action in self._spec.actions):
            buys = [choice for choice in choices if choice in np.r_[self._spec.action_slices["buy"]]]
            assert len(set(buys)) == len(buys)
        self._time += 1
        rewards = dict.fromkeys(self.agents, sum(spaces.flatten(self._actions, each)[3] for each in actions.values()))
        over = dict.fromkeys(self.agents, self._time == 7)
        obs = self._observe()
        self.agents = [] if self._time == 7 else self.agents
        return obs, rewards, dict.fromkeys(over, False), over, {}

    def _observe(self):
        self._asked = {agent for agent in self.agents if not self._waits or self.np_random.random() < 0.6}
        return {agent: self._entities() for agent in self.agents if agent in self._asked}

    def _entities(self):
        rng, entities = self.np_random, {}
        for key, names in self._spec.features.items():
            shape = self._spec.rows_of(key)
            columns = [rng.integers(KINDS, size=shape) if name == "kind" else rng.normal(size=shape) for name in names]
            entities[key] = np.stack(columns, -1)
            if shape:
                entities[f"{key}_mask"] = rng.random(shape) < 0.8
        return entities


def spec_of_bazaar(stalls=3, categories=True, angles=True, links=True, exclusive=True, stable=True):
    kind = Category("kind", KINDS) if categories else "kind"
    row = ["dx", "dy", "heading", "spin", kind]
    moves = [(1, 0), (0, 1), (-1, 0), (0, -1)]
    actions = [Invariant("move", 4), Targeted("buy", "stalls", exclusive=exclusive)]
    return EntitySpec(
        ["heading", "spin", kind],
        {"stalls": Group(stalls, row, stable=stable), "carts": Group(CARTS, row)},
        [*actions, Paired("load", "road", 2)] if links else actions,
        links={"road": Link("stalls", "carts", ["toll", kind]), "rival": Link("stalls", "stalls", ["gap"])}
        if links
        else {},
        geometry=Geometry(
            offset=("dx", "dy"),
            directions={"move": moves},
            mirror=True,
            angles=["heading"] if angles else (),
            odd=["spin"] if angles else (),
        ),
    )


def with_more_parts(spec):
    parts = {
        "deal": spec.actions,
        "push": [Invariant("push", 2)],
        "call": [Invariant("hush"), Targeted("call", "carts")],
    }
    directions = {**spec.geometry.directions, "push": [(1, 0), (0, 1)]}
    return replace(spec, actions=parts, geometry=replace(spec.geometry, directions=directions))


def make(stalls=3, categories=True, angles=True, links=True, exclusive=True, stable=True, hybrid=True, waits=True):
    spec = spec_of_bazaar(stalls, categories, angles, links, exclusive, stable)
    actions = spaces.Discrete(spec.n_actions)
    if hybrid:
        actions = spaces.Dict(deal=actions, push=spaces.Box(-2, 3, (2,)), call=spaces.Discrete(1 + CARTS))
        spec = with_more_parts(spec)
    return wrap(Bazaar(spec, actions, waits), spec, dict)

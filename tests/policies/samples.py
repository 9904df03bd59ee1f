"""Random specs and observations."""

from dataclasses import replace

import numpy as np
import torch as th
from hypothesis import reject, settings
from hypothesis import strategies as st

from entity_envs import EntitySpec, Geometry, Group, Invariant, Pooled, Targeted
from policies.networks.registry import needs_geometry

quick = settings(max_examples=20, derandomize=True, deadline=None, database=None)


def names(count):
    return [f"f{index}" for index in range(count)]


def battle_spec(n_agents=5, n_enemies=6, width=5, own=5, enemy_width=None):
    """5m_vs_6m's sizes by default."""
    groups = {
        "allies": Group(n_agents - 1, names(width)),
        "enemies": Group(n_enemies, names(enemy_width or width)),
    }
    return EntitySpec(names(own), groups, [Invariant("move", 6), Targeted("attack", "enemies")], n_agents=n_agents)


@st.composite
def specs(draw):
    """Groups may be empty, have no features, or have names that torch's containers refuse."""
    group_names = draw(st.lists(st.sampled_from(["enemies", "items", "type", "a.b"]), max_size=3, unique=True))
    groups = {name: Group(draw(st.integers(0, 5)), names(draw(st.integers(0, 4)))) for name in group_names}
    actions = [Invariant("move", draw(st.integers(1, 3)))]
    for index in range(draw(st.integers(1, 3)) if groups else 0):
        kind, group = draw(st.sampled_from([Targeted, Pooled])), draw(st.sampled_from(group_names))
        actions.append(kind(f"aimed{index}", group, draw(st.integers(1, 2))))
    return EntitySpec(names(draw(st.integers(0, 3))), groups, draw(st.permutations(actions)), n_agents=3)


def fit_for(network, spec):
    """For a network that needs a geometry: the first two features are an offset, and the moves go round a circle."""
    if not needs_geometry(network, {}):
        return spec
    groups = {name: Group(g.slots, ["lone"] if g.width == 1 else g.features) for name, g in spec.groups.items()}
    spec = replace(spec, own=["lone"] if len(spec.own) == 1 else spec.own, groups=groups)
    offset = next((features[:2] for features in spec.features.values() if len(features) > 1), None)
    if offset is None:
        reject()
    turns = {action.name: np.linspace(0, 6, action.size) for action in spec.actions if action.name == "move"}
    directions = {name: np.stack([np.cos(each), np.sin(each)], 1) for name, each in turns.items()}
    return replace(spec, geometry=Geometry(offset, directions=directions))


def random_obs(spec, *leading, visible=0.7, dtype=th.float64):
    obs = {"own": th.randn(*leading, len(spec.own), dtype=dtype)}
    for name, group in spec.groups.items():
        obs[name] = th.randn(*leading, group.slots, group.width, dtype=dtype)
        obs[f"{name}_mask"] = (th.rand(*leading, group.slots) < visible).to(th.int8)
    obs["agent_id"] = th.randint(spec.n_agents or 1, (*leading, 1))
    return obs


def shuffled(spec, obs):
    """The observation with every group reordered, and for each new action the old one that it stands for."""
    obs, actions = dict(obs), th.arange(spec.n_actions)
    for name, group in spec.groups.items():
        order = th.randperm(group.slots).roll(1) if group.slots > 2 else th.arange(group.slots).flip(0)
        obs[name], obs[f"{name}_mask"] = obs[name][..., order, :], obs[f"{name}_mask"][..., order]
        for action in spec.actions:
            if isinstance(action, Targeted) and action.group == name:
                span = spec.action_slices[action.name]
                actions[span] = actions[span].view(group.slots, action.size)[order].flatten()
    return obs, actions

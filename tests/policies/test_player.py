"""A player in a user's own loop. tests/train/test_one_policy.py compares it with every other way of playing."""

import gymnasium as gym
import numpy as np
import pytest

import policies
from entity_envs import Block, EntityError, EntitySpec, Geometry, Group, Invariant, Layout, make_vec, wrap


def foraging(players=2, size=8):
    row = ["dy", "dx", "level"]
    groups = {"foods": Group(2, row, stable=False), "others": Group(players - 1, row)}
    geometry = Geometry(offset=("dx", "dy"), position=("x", "y"), walls=[(0, size - 1)] * 2)
    spec = EntitySpec(["y", "x", "level"], groups, [Invariant("move", 6)], geometry=geometry)
    game = gym.make(f"lbforaging:Foraging-{size}x{size}-{players}p-2f-v3", disable_env_checker=True)
    return wrap(game, spec, Layout([Block("foods"), Block("own"), Block("others")], offsets={"dy": "y", "dx": "x"}))


def new_player(**options):
    worlds = make_vec(foraging, 1, 0, **options)
    return policies.Player.of(policies.IPPO("EntityPolicy", worlds, seed=0, policy_kwargs={"network": "hpn"}))


def episode(player, env, show_env=False, steps=6):
    observations, _ = env.reset(seed=0)
    player.reset(env if show_env else None)
    actions = []
    for _ in range(steps):
        actions.append(player.act(observations))
        observations, *_ = env.step(actions[-1])
    return actions


def test_frames_of_rows_that_move_up_need_no_sight_of_the_game():
    player = new_player(frames=2)
    assert episode(player, foraging()) == episode(player, foraging(), show_env=True)


def test_a_game_that_it_was_shown_is_forgotten_when_another_comes():
    player = new_player()
    episode(player, foraging(2), show_env=True)
    assert episode(player, foraging(3)) == episode(new_player(), foraging(3))


def test_a_larger_world_is_noticed_after_it_was_shown_a_small_one():
    player = new_player()
    episode(player, foraging(), show_env=True)
    observations, _ = foraging(size=19).reset(seed=0)
    observations["agent_0"]["own"][:2] = np.array([18, 18])
    player.reset()
    with pytest.raises(EntityError, match=r"player\.reset\(env\)"):
        player.act(observations)

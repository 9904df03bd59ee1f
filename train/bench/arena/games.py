"""Other libraries' games, wrapped as a user would: a spec, a layout, and nothing tuned."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch as th

from entity_envs import Block, EntitySpec, Geometry, Group, Invariant, Layout, Targeted, wrap

_PUSH = {"push": [(1, 0), (0, 1)]}
_VMAS_STEPS = 100


def foraging(size: int = 8, players: int = 2, foods: int = 2) -> Any:
    row = ["dy", "dx", "level"]
    groups = {"foods": Group(foods, row, stable=False), "others": Group(players - 1, row)}
    moves = {"move": [(0, 0), (0, -1), (0, 1), (-1, 0), (1, 0)]}
    geometry = Geometry(offset=("dx", "dy"), position=("x", "y"), walls=[(0, size - 1)] * 2, directions=moves)
    spec = EntitySpec(["y", "x", "level"], groups, [Invariant("move", 5), Invariant("load")], geometry=geometry)
    layout = Layout(
        [Block("foods"), Block("own"), Block("others")],
        hide_rows=dict.fromkeys(groups, (-1, -1, 0)),
        offsets={"dy": "y", "dx": "x"},
    )
    game = gym.make(f"lbforaging:Foraging-{size}x{size}-{players}p-{foods}f-v3", disable_env_checker=True)
    return wrap(game, spec, layout)


def navigation(n_worlds: int, n_agents: int = 4) -> Any:
    """Each of an agent's 12 rays that hits something is an entity."""
    rays = th.view_as_real(th.exp(2j * th.pi * th.arange(12) / 12))
    geometry = Geometry(offset=("dx", "dy"), vectors=[("vx", "vy"), ("gx", "gy")], directions=_PUSH)
    hits = Group(12, ["dx", "dy"])
    spec = EntitySpec(["vx", "vy", "gx", "gy"], {"hits": hits}, [Invariant("push", 2)], geometry=geometry)

    def to_entities(raw: th.Tensor) -> dict[str, th.Tensor]:
        return {"own": raw[..., 2:6], "hits": (0.35 - raw[..., 6:, None]) * rays, "hits_mask": raw[..., 6:] > 0}

    return wrap(_vmas("navigation", n_worlds, n_agents=n_agents), spec, to_entities)


def balance(n_worlds: int) -> Any:
    """Gravity fixes a direction. There are no sets."""
    names = ("at", "speed", "package", "line", "goal", "package_speed", "line_speed")
    pairs = [(f"{name}_x", f"{name}_y") for name in names]
    own = [name for pair in pairs for name in pair] + ["spin", "angle"]
    geometry = Geometry(
        position=pairs[0],
        vectors=pairs[1:],
        fixed=[(0, -1)],
        directions=_PUSH,
        mirror=True,
        angles=["angle"],
        odd=["spin"],
    )
    return wrap(_vmas("balance", n_worlds), EntitySpec(own, {}, [Invariant("push", 2)], geometry=geometry), _as_own)


def dispersion(n_worlds: int, n_agents: int = 4) -> Any:
    """All agents start at one point, and each food is eaten once."""
    geometry = Geometry(
        offset=("dx", "dy"), position=("x", "y"), vectors=[("vx", "vy")], walls=[(-1, 1)] * 2, directions=_PUSH
    )
    foods = Group(n_agents, ["dx", "dy"])
    spec = EntitySpec(["x", "y", "vx", "vy"], {"foods": foods}, [Invariant("push", 2)], geometry=geometry)

    def to_entities(raw: th.Tensor) -> dict[str, th.Tensor]:
        rows = raw[..., 4:].unflatten(-1, (n_agents, 3))
        return {"own": raw[..., :4], "foods": rows[..., :2], "foods_mask": rows[..., 2] == 0}

    return wrap(_vmas("dispersion", n_worlds, n_agents=n_agents), spec, to_entities)


def pendulum() -> Any:
    return wrap(gym.make("Pendulum-v1"), EntitySpec(["cos", "sin", "speed"], {}, [Invariant("torque")]), _as_own)


def cartpole() -> Any:
    spec = EntitySpec(["x", "speed", "angle", "spin"], {}, [Invariant("push", 2)])
    return wrap(gym.make("CartPole-v1"), spec, _as_own)


def cartpole_without_speeds() -> Any:
    """It needs memory."""
    spec = EntitySpec(["x", "angle"], {}, [Invariant("push", 2)])
    return wrap(gym.make("CartPole-v1"), spec, lambda raw: {"own": raw[::2]})


def acrobot() -> Any:
    spec = EntitySpec(["cos 1", "sin 1", "cos 2", "sin 2", "spin 1", "spin 2"], {}, [Invariant("torque", 3)])
    return wrap(gym.make("Acrobot-v1"), spec, _as_own)


def noughts() -> Any:
    """Tic-tac-toe against a random player. It has a set, and actions that aim at it, but no geometry."""
    return noughts_for_two(team="player_1", others="random")


def noughts_for_two(team: str | None = None, others: str | None = None) -> Any:
    from pettingzoo.classic.tictactoe import tictactoe

    spec = EntitySpec([], {"cells": Group(9, ["row", "column", "mine", "theirs"])}, [Targeted("mark", "cells")])
    places = np.indices((3, 3)).reshape(2, 9).T

    def to_entities(raw: Any) -> dict[str, np.ndarray]:
        return {"cells": np.c_[places, raw["observation"].reshape(9, 2)]}

    return wrap(tictactoe.raw_env(), spec, to_entities, team=team, others=others)


def _vmas(scenario: str, n_worlds: int, **options: Any) -> Any:
    import vmas

    return vmas.make_env(scenario, n_worlds, max_steps=_VMAS_STEPS, **options)


def _as_own(raw: Any) -> dict[str, Any]:
    return {"own": raw}

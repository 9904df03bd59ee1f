"""A few lines of rules for each of those games. Observations are [seats, ...], as `make_vec` gives them."""

from typing import Any

import numpy as np

from entity_envs.spaces import Arrays

_CELLS = np.arange(9).reshape(3, 3)
_LINES = np.array([*_CELLS, *_CELLS.T, _CELLS.diagonal(), _CELLS[::-1].diagonal()])


class RemembersSpeeds:
    """CartPole's rule, with the speeds found from the last observation."""

    def predict(self, obs: Arrays, state: Any, episode_start: np.ndarray, deterministic: bool = True) -> Any:
        now = np.array(obs["own"])
        before = now if state is None else np.where(episode_start[:, None], now, state)
        speeds = (now - before) / 0.02
        return cartpole({"own": np.stack([now, speeds], -1).reshape(-1, 4)}), now


def foraging(obs: Arrays) -> np.ndarray:
    """Everyone walks to the first food, and loads it from a neighbouring cell."""
    dy, dx = obs["foods"][np.arange(len(obs["foods"])), obs["foods_mask"].argmax(1), :2].T
    vertical = np.where(dy < 0, 1, 2)
    horizontal = np.where(dx < 0, 3, 4)
    # A random axis, so that two who want one cell don't block each other for good.
    goes_vertically = np.random.random(len(dy)) * (abs(dy) + abs(dx)) < abs(dy)
    return np.where(abs(dy) + abs(dx) == 1, 5, np.where(goes_vertically, vertical, horizontal))


def navigation(obs: Arrays) -> np.ndarray:
    """Steer to the goal, and away from whatever is very near."""
    velocity, from_goal = obs["own"][:, :2], obs["own"][:, 2:]
    distances = np.linalg.norm(obs["hits"], axis=-1, keepdims=True)
    away = -(obs["hits"] / (distances + 1e-6) * (0.25 - distances).clip(0)).sum(1)
    toward = -from_goal / np.linalg.norm(from_goal, axis=-1, keepdims=True).clip(0.2)
    return (toward - velocity + 10 * away).clip(-1, 1)


def balance(obs: Arrays) -> np.ndarray:
    """Lift the package toward the goal, and tilt the line so that it stays in the middle."""
    own = obs["own"]
    from_package, from_middle, past_goal, package_speed = own[:, 4:6], own[:, 6:8], own[:, 8:10], own[:, 10:12]
    off_middle = from_middle[:, 0] - from_package[:, 0]
    tilt = (own[:, 15] + np.pi / 2) % np.pi - np.pi / 2
    turn = 0.5 * off_middle - 3 * tilt - own[:, 14]
    up = 0.4 - past_goal[:, 1].clip(-0.3, 0.3) - package_speed[:, 1] + turn * from_middle[:, 0]
    return np.stack([-0.1 * past_goal[:, 0], up], -1).clip(-1, 1)


def dispersion(obs: Arrays) -> np.ndarray:
    """Agent i goes to food i."""
    food = obs["foods"][np.arange(len(obs["foods"])), obs["agent_id"][:, 0]]
    return (10 * food - 2 * obs["own"][:, 2:]).clip(-1, 1)


def pendulum(obs: Arrays) -> np.ndarray:
    """Pump in the energy that reaches the top, and catch it there."""
    cos, sin, speed = obs["own"].T
    lacking_energy = 15 * (1 - cos) - speed**2 / 2
    swing = lacking_energy * np.where(speed < 0, -1, 1)
    catch = -10 * np.arctan2(sin, cos) - 2 * speed
    return np.where(cos > 0.85, catch, swing).clip(-2, 2)[:, None]


def cartpole(obs: Arrays) -> np.ndarray:
    """Push to where the pole is falling."""
    return (obs["own"] @ np.array([0.01, 0.1, 1, 0.2]) > 0).astype(int)


def acrobot(obs: Arrays) -> np.ndarray:
    """Push the way that the second joint turns."""
    return np.where(obs["own"][:, 5] > 0, 2, 0)


def noughts(obs: Arrays) -> np.ndarray:
    """Win, or else block, or else take the cell that lies on the most promising lines."""
    mine = obs["cells"][:, _LINES, 2].sum(-1)
    theirs = obs["cells"][:, _LINES, 3].sum(-1)
    worth_of_lines = 1000 * (mine == 2) + 100 * (theirs == 2) + (theirs == 0) * (1 + 2 * mine)
    worth = worth_of_lines @ np.eye(9)[_LINES].sum(1)
    return np.where(obs["action_mask"] != 0, worth, -1).argmax(1)

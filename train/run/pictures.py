"""A run's learning curve, and a recording of its team."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from PIL import Image
from stable_baselines3.common.vec_env import VecEnv

from train.run.metrics import Row

_LABELS = {"mean_return": "Team return of training episodes", "win_rate": "Win rate of training episodes"}
_GIF_SIDE = 400
_GIF_EPISODES = 4
_GIF_MAX_FRAMES = 400


def draw_curve(rows: list[Row], title: str, path: Path) -> None:
    shown = [name for name in _LABELS if name == "mean_return" or any(name in row for row in rows)]
    figure = Figure(figsize=(6 * len(shown), 4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for axes, name in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
        scored = [row for row in rows if name in row]
        axes.plot([row["steps"] for row in scored], [row[name] for row in scored], marker=".", markersize=3)
        axes.set(xlabel="World steps", ylabel=_LABELS[name])
        axes.xaxis.set_major_formatter(EngFormatter())
        axes.grid(alpha=0.3)
    figure.savefig(path, dpi=120)


def record_gif(model: Any, env: VecEnv, path: Path) -> None:
    """Record a few greedy episodes of `env`, which has one world and renders to arrays."""
    frames: list[Image.Image] = []
    obs, hidden, starts, episodes = env.reset(), None, np.ones(env.num_envs, bool), 0
    while episodes < _GIF_EPISODES and len(frames) < _GIF_MAX_FRAMES:
        frames.append(Image.fromarray(np.asarray(env.get_images()[0])))
        frames[-1].thumbnail((_GIF_SIDE, _GIF_SIDE))
        actions, hidden = model.predict(obs, hidden, starts, deterministic=True)
        obs, _, starts, _ = env.step(actions)
        episodes += bool(starts[0])
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=100, loop=0)

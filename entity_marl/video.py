"""A recording of a trained team."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from stable_baselines3.common.vec_env import VecEnv

from entity_envs import EntityError
from entity_envs.errors import require
from entity_envs.registry import takes_option
from entity_marl.models import make_worlds
from entity_marl.settings.config import TrainConfig
from entity_marl.store.files import writing_whole

_SIDE = 400
_EPISODES = 4
_MAX_FRAMES = 400
_FRAMES_PER_SECOND = 10

Frames = list[Image.Image]


class NoPictures(EntityError):
    """The environment can't be recorded."""


def record_team(model: Any, config: TrainConfig, seed: int, path: Path) -> None:
    """Record a few greedy episodes as a GIF or an MP4. The model's `predict` takes raw observations."""
    write = video_writer(path)
    if not takes_option(config.env, "render_mode"):
        raise NoPictures(f"{config.env} takes no render_mode.")
    rendering = replace(config, worlds=1, workers=0, env_arg=config.env_arg | {"render_mode": "rgb_array"})
    with closing(make_worlds(rendering)) as env:
        if env.render_mode != "rgb_array":
            raise NoPictures(f"{config.env} doesn't render to arrays.")
        env.seed(seed)
        write(_frames(model, env), path)


def video_writer(path: Path) -> Callable[[Frames, Path], None]:
    """Refuses a path that can't be written, so call it before any long work."""
    writers = {".gif": _write_gif, ".mp4": _write_mp4}
    if path.suffix.lower() not in writers:
        raise EntityError(f"A video's name must end in .gif or .mp4, and {path} doesn't.")
    if not path.parent.is_dir():
        raise EntityError(f"There is no folder {path.parent} for the video.")
    if writers[path.suffix.lower()] is _write_mp4:
        _ffmpeg()
    return writers[path.suffix.lower()]


def _frames(model: Any, env: VecEnv) -> Frames:
    frames: Frames = []
    obs, hidden, starts, episodes = env.reset(), None, np.ones(env.num_envs, bool), 0
    while episodes < _EPISODES and len(frames) < _MAX_FRAMES:
        frames.append(Image.fromarray(np.asarray(env.get_images()[0])).convert("RGB"))
        frames[-1].thumbnail((_SIDE, _SIDE))
        actions, hidden = model.predict(obs, hidden, starts, deterministic=True)
        obs, _, starts, _ = env.step(actions)
        episodes += bool(starts[0])
    return frames


def _write_gif(frames: Frames, path: Path) -> None:
    with writing_whole(path) as file:
        frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=1000 / _FRAMES_PER_SECOND, loop=0)


def _write_mp4(frames: Frames, path: Path) -> None:
    # Absolute, so that ffmpeg can't read the name as an option or a URL.
    writer = _ffmpeg().write_frames(str(path.absolute()), frames[0].size, fps=_FRAMES_PER_SECOND, macro_block_size=2)
    with closing(writer):
        writer.send(None)
        for frame in frames:
            writer.send(frame.tobytes())


def _ffmpeg() -> Any:
    return require("imageio_ffmpeg", "pip install imageio-ffmpeg")

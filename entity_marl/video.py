"""A recording of a trained team."""

import math
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import imageio.v3 as imageio
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from stable_baselines3.common.vec_env import VecEnv

from entity_envs import EntityError
from entity_envs.errors import require
from entity_envs.files import write_whole
from entity_envs.registry import is_factory_id
from entity_envs.spaces import take
from entity_envs.vector.playing import TeamPlayer
from entity_envs.vector.vec_env import entity_vec_env
from entity_marl.attention import draw_attention
from entity_marl.models import make_worlds
from entity_marl.settings.code import keywords_taken, listed, load
from entity_marl.settings.config import TrainConfig
from policies import attention
from policies.player.loop import play

_SMALLEST, _LARGEST = 400, 600
"""Pixels on a picture's longer side."""
_CAPTION_HEIGHT = 32
_EPISODES = 4
_MAX_STEPS = 400
_FRAMES_PER_SECOND = 10
_FORMATS: dict[str, dict[str, Any]] = {
    ".gif": {"plugin": "pillow", "duration": 1000 / _FRAMES_PER_SECOND, "loop": 0, "optimize": False},
    ".mp4": {"plugin": "FFMPEG", "fps": _FRAMES_PER_SECOND, "macro_block_size": 2},
}

Frames = list[Image.Image]


class NoPictures(EntityError):
    """The environment can't be recorded."""


def record_team(
    player: Any, config: TrainConfig, seed: int, path: Path, with_attention: bool = False, seat: Any = lambda env: env
) -> None:
    """Record a few episodes as a GIF or an MP4.

    :param with_attention: beside the game, show what the first agent in play attends to
    :param seat: gives the other teams in the world their players
    """
    check_video_path(path)
    for name in listed(config.env):
        if is_factory_id(name) and not keywords_taken(load(name), ["render_mode"]):
            raise NoPictures(f"{name} takes no render_mode.")
    rendering = replace(config, workers=0, env_arg=config.env_arg | {"render_mode": "rgb_array"}).with_few_worlds()
    with closing(make_worlds(rendering)) as env:
        if env.render_mode != "rgb_array":
            raise NoPictures(f"{config.env} doesn't render to arrays.")
        env.seed(seed)
        _write(_frames(player, seat(env), with_attention), path)


def check_video_path(path: Path) -> None:
    """Refuse a path that can't be written. Call it before any long work."""
    if path.suffix.lower() not in _FORMATS:
        raise EntityError(f"A video's name must end in .gif or .mp4, and {path} doesn't.")
    if not path.parent.is_dir():
        raise EntityError(f"There is no folder {path.parent} for the video.")
    if path.suffix.lower() == ".mp4":
        require("imageio_ffmpeg", "pip install imageio-ffmpeg")


def _frames(player: Any, env: VecEnv, with_attention: bool) -> Frames:
    """Of the last world. A mixture has one for each variant."""
    batch = entity_vec_env(env)
    world = batch.n_worlds - 1
    seats = np.flatnonzero(batch.world_of_seat == world)
    frames: Frames = []
    picture = size = None
    way = getattr(player, "play", "greedy")
    episodes = 0
    step = 0
    team_return = 0.0
    for moment in islice(play(env, player, way == "greedy"), _MAX_STEPS):
        team_return += float(moment.rewards[seats].mean())
        for episode in batch.finished:
            if episode.world == world and picture:
                # The world has restarted already, so its last picture stays on, for a second.
                ending = f"{'Won' if episode.won else 'Ended'} at step {episode.length}"
                last = _captioned(picture, ending, f"Final return {_figure(episode.team_return)}")
                frames += [last] * _FRAMES_PER_SECOND
                episodes += 1
                step = 0
                team_return = 0.0
        if episodes == _EPISODES:
            break
        picture = _picture(env, size)
        size = picture.size
        if with_attention:
            picture = _side_by_side(picture, _attention_of(moment.players[-1]))
        frames.append(_captioned(picture, f"Step {step}, {way}", f"Return {_figure(team_return)}"))
        step += 1
    return frames


def _attention_of(player: TeamPlayer) -> Image.Image:
    """That of the last world's first agent in play."""
    team = take(player.shown, -1)
    obs = take(team, np.argmax(team.get("alive", 1)))
    return draw_attention(player.policy.raw_spec, obs, attention(player.policy, obs))


def _picture(env: VecEnv, size: tuple[int, int] | None) -> Image.Image:
    """At a size that is easy to see, or at the `size` of earlier ones, since a game's may vary."""
    pixels = np.asarray(env.get_images()[-1])
    try:
        picture = Image.fromarray(pixels).convert("RGB")
    except (TypeError, ValueError) as error:
        raise NoPictures(f"The game rendered {pixels.dtype} {pixels.shape}, not uint8 (height, width, 3).") from error
    picture = ImageOps.scale(picture, math.ceil(_SMALLEST / max(picture.size)), Image.Resampling.NEAREST)
    picture.thumbnail((_LARGEST, _LARGEST))
    return ImageOps.pad(picture, size or picture.size)


def _side_by_side(left: Image.Image, right: Image.Image) -> Image.Image:
    both = Image.new("RGB", (left.width + 4 + right.width, max(left.height, right.height)), "#1a202c")
    both.paste(left)
    both.paste(right, (left.width + 4, 0))
    return both


def _captioned(picture: Image.Image, left: str, right: str) -> Image.Image:
    """With a line of text above it. The sides are even, as MP4 needs."""
    width, height = (side + side % 2 for side in (max(picture.width, _SMALLEST), picture.height + _CAPTION_HEIGHT))
    frame = Image.new("RGB", (width, height), "#1a202c")
    frame.paste(picture, ((width - picture.width) // 2, height - picture.height))
    pen, font = ImageDraw.Draw(frame), ImageFont.load_default(18)
    pen.text((10, _CAPTION_HEIGHT / 2), left, "white", font, anchor="lm")
    pen.text((width - 10, _CAPTION_HEIGHT / 2), right, "white", font, anchor="rm")
    return frame


def _figure(value: float) -> str:
    return f"{value:,.2f}" if value == 0 or 0.1 <= abs(value) < 1e5 else f"{value:.3g}"


def _write(frames: Frames, path: Path) -> None:
    """imageio never sees the user's name, which ffmpeg might read as an option or a URL."""
    extension = path.suffix.lower()
    # With an alpha channel, Pillow finds a GIF's palettes several times faster.
    pixels = [np.asarray(frame.convert("RGBA")) for frame in frames]
    write_whole(path, imageio.imwrite("<bytes>", pixels, extension=extension, **_FORMATS[extension]))

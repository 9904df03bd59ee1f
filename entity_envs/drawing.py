"""A quick top-down picture of any world whose state has positions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from entity_envs.errors import EntityError
from entity_envs.spaces import Arrays
from entity_envs.spec import EntitySpec, mask_key

_WIDTH = 400
BACKGROUND = "#f7f7f2"
COLOURS = ("#2b6cb0", "#c53030", "#718096", "#2f855a", "#b7791f", "#6b46c1")


@dataclass(frozen=True)
class Marks:
    """How to draw a group's visible rows, or the own features if `key` is "own".

    :param radius: in the world's units
    :param position: the features that hold x and y
    :param health: a feature from 0 to 1, shown as how much of the disc is filled
    :param colour: by default, one for each position in the list of marks
    """

    key: str
    radius: float
    position: tuple[str, str] = ("x", "y")
    health: str | None = None
    colour: str | None = None


def check_render_mode(render_mode: object) -> None:
    if render_mode not in (None, "rgb_array"):
        raise EntityError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}.")


def draw_state(
    spec: EntitySpec, state: Arrays, marks: Sequence[Marks], bounds: tuple[float, float, float, float]
) -> np.ndarray:
    """One world's state as RGB [height, width, 3]. `bounds` is left, right, bottom, top."""
    left, right, bottom, top = bounds
    scale = _WIDTH / abs(right - left)
    image = Image.new("RGB", (_WIDTH, round(abs(top - bottom) * scale)), BACKGROUND)
    pen = ImageDraw.Draw(image)
    for index, mark in enumerate(marks):
        colour, radius = mark.colour or COLOURS[index % len(COLOURS)], max(mark.radius * scale, 2)
        if mark.key == "own":
            names, rows = spec.own, state["own"][None]
        else:
            names, rows = spec.groups[mark.key].features, state[mark.key][state[mask_key(mark.key)] != 0]
        for row in rows:
            features = dict(zip(names, row.tolist(), strict=True))
            x = (features[mark.position[0]] - left) / (right - left) * image.width
            y = (top - features[mark.position[1]]) / (top - bottom) * image.height
            box = (x - radius, y - radius, x + radius, y + radius)
            filled = min(max(features[mark.health], 0), 1) if mark.health else 1
            pen.ellipse(box, outline=colour)
            pen.pieslice(box, -90, -90 + 360 * filled, fill=colour)
    return np.array(image)

"""A picture of what one agent attends to."""

from itertools import cycle

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from entity_envs.drawing import BACKGROUND, COLOURS
from entity_envs.spaces import Arrays
from entity_envs.spec import EntitySpec, mask_key

SIDE = 400
_STRIP = 26
_LABEL_WIDTH = 120


def draw_attention(spec: EntitySpec, obs: Arrays, weights: Arrays) -> Image.Image:
    """For one agent's raw observation: a strip for each group with a bar for each row, and above them, if the spec
    has offsets, a map with the agent at its centre and a line to each row that is as thick as its weight.
    """
    picture = Image.new("RGB", (SIDE, SIDE), BACKGROUND)
    pen = ImageDraw.Draw(picture)
    font = ImageFont.load_default(15)
    colours = dict(zip(weights, cycle(COLOURS), strict=False))
    map_height = SIDE - _STRIP * len(weights)

    for index, (name, row_weights) in enumerate(weights.items()):
        floor = map_height + _STRIP * (index + 1) - 4
        step = (SIDE - _LABEL_WIDTH - 10) / max(len(row_weights), 1)
        pen.text((10, floor), name[:13], colours[name], font, anchor="ls")
        for row in np.flatnonzero(obs[mask_key(name)]):
            left = _LABEL_WIDTH + row * step
            pen.rectangle((left, floor - (_STRIP - 6) * row_weights[row], left + 0.8 * step, floor), colours[name])

    rows = [(name, point, weight) for name in weights for point, weight in _located(spec, obs, name, weights[name])]
    reach = max((np.abs(point).max() for _, point, _ in rows), default=0) or 1
    centre = np.array([SIDE / 2, map_height / 2])
    for name, point, weight in rows:
        end = centre + point * (1, -1) / reach * (map_height / 2 - 14)  # A picture's y points down.
        pen.line((*centre, *end), colours[name], round(14 * float(weight)))
        pen.ellipse((*(end - 6), *(end + 6)), colours[name])
    pen.ellipse((*(centre - 8), *(centre + 8)), "black")
    return picture


def _located(spec: EntitySpec, obs: Arrays, group: str, weights: np.ndarray) -> list[tuple[np.ndarray, float]]:
    """The first two components of each visible row's offset, with its weight."""
    offset = spec.geometry.offset[:2] if spec.geometry else ()
    features = spec.groups[group].features
    if not offset or offset[0] not in features:
        return []
    points = obs[group][:, [features.index(name) for name in offset]]
    return [(points[row], weights[row]) for row in np.flatnonzero(obs[mask_key(group)])]

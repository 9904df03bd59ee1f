"""The match from above."""

import numpy as np
from PIL import Image, ImageDraw

from entity_envs.drawing import Marks, draw_state
from entity_envs.spaces import Arrays
from entity_envs.spec import EntitySpec

_HALF_WIDTH, _HALF_HEIGHT = 1.06, 0.48
_MARKS = (
    Marks("bots", 0.02, colour="#90b8e0"),
    Marks("allies", 0.02, colour="#2b6cb0"),
    Marks("enemies", 0.02, colour="#c53030"),
    Marks("own", 0.012, position=("ball_x", "ball_y"), colour="#000000"),
)
_LINE_COLOUR = "#b5c4b1"
# Left, top, right and bottom of our half, penalty area and goal, in the engine's units.
_BOXES = ((-1, -0.42, 0, 0.42), (-1, -0.24, -0.7, 0.24), (-1.03, -0.044, -1, 0.044))


def draw_match(spec: EntitySpec, state: Arrays, y_scale: float) -> np.ndarray:
    """RGB [height, width, 3]. The state's y is `y_scale` times the engine's, and grows downward."""
    half_height = _HALF_HEIGHT * y_scale
    players = draw_state(spec, state, _MARKS, (-_HALF_WIDTH, _HALF_WIDTH, half_height, -half_height))
    height, width, _ = players.shape
    lines = Image.new("RGB", (width, height), "white")
    for box in _BOXES:
        pixels = (np.divide(box, (_HALF_WIDTH, _HALF_HEIGHT) * 2) + 1) / 2 * ((width - 1, height - 1) * 2)
        ImageDraw.Draw(lines).rectangle(pixels.round().tolist(), outline=_LINE_COLOUR)
    our_half = np.array(lines)
    return np.minimum.reduce([players, our_half, our_half[:, ::-1]])

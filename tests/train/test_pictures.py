"""A run's curve and its video."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from imageio_ffmpeg import read_frames
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

import entity_marl
from entity_envs import EntitySpec, Invariant, wrap
from entity_marl.curve import draw_curve
from entity_marl.settings.config import TrainConfig
from entity_marl.video import NoPictures, record_team

RENDERS = {
    "tiny": lambda step: np.full((3, 5, 3), 200, np.uint8),
    "huge": lambda step: np.full((1501, 2003, 3), 200, np.uint8),
    "narrow": lambda step: np.full((901, 7, 4), 200, np.uint8),
    "growing": lambda step: np.full((50, 51 + 20 * step), 200, np.uint8),
    "none": lambda step: None,
    "broken": lambda step: 1 / 0,
    "floats": lambda step: np.ones((9, 9, 3)),
}


class Countdown(gym.Env):
    """Pays 1,000, 2,000 and 3,000, and is then won."""

    observation_space, action_space = gym.spaces.Box(0, 3, (1,)), gym.spaces.Discrete(2)

    def __init__(self, picture, render_mode):
        self.picture, self.render_mode = picture, render_mode

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return {"own": np.zeros(1, np.float32)}, {}

    def step(self, action):
        self.time += 1
        ended = self.time == 3
        return {"own": np.zeros(1, np.float32)}, 1000.0 * self.time, ended, False, {"is_success": True} if ended else {}

    def render(self):
        return RENDERS[self.picture](self.time)


def countdown(picture: str = "tiny", render_mode: str | None = None):
    return wrap(Countdown(picture, render_mode), EntitySpec(["time"], actions=[Invariant("move", 2)]), lambda obs: obs)


class Still:
    def predict(self, obs, *_, **__):
        return np.zeros(1, int), None


def record(path, picture):
    record_team(Still(), TrainConfig(env=f"{__name__}:countdown", env_arg={"picture": picture}), 0, path)


def test_a_video_shows_the_step_and_the_games_own_return(tmp_path, monkeypatch):
    written, write = [], ImageDraw.ImageDraw.text
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda *a, **k: written.append(a[2]) or write(*a, **k))
    record(tmp_path / "team.gif", "tiny")
    assert written == 4 * [
        *("Step 0, greedy", "Return 0.00", "Step 1, greedy", "Return 1,000.00", "Step 2, greedy", "Return 3,000.00"),
        *("Won at step 3", "Final return 6,000.00"),
    ]
    with Image.open(tmp_path / "team.gif") as gif:
        gif.seek(3)
        assert (gif.n_frames, gif.info["duration"]) == (16, 1000)


@pytest.mark.parametrize(
    ("picture", "size"), [("tiny", (400, 272)), ("huge", (600, 482)), ("narrow", (400, 632)), ("growing", (408, 432))]
)
def test_any_render_comes_out_at_a_readable_size(picture, size, tmp_path):
    record(tmp_path / "team.mp4", picture)
    about, *frames = read_frames(str(tmp_path / "team.mp4"))
    assert (about["size"], len(frames)) == (size, 4 * 13)
    for frame in frames:
        pixels = np.frombuffer(frame, np.uint8).reshape(size[1], size[0], 3)
        assert pixels[:28].max() > 220 and abs(pixels[size[1] // 2 + 16, size[0] // 2].mean() - 200) < 12


@pytest.mark.parametrize("picture", ["none", "floats"])
def test_a_render_that_is_no_picture_is_named(picture, tmp_path):
    with pytest.raises(NoPictures, match="not uint8"):
        record(tmp_path / "team.gif", picture)


def test_a_curve_names_the_episodes_of_each_line(tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    rows = [{"steps": 1, "mean_return": 1}, {"steps": 2, "eval/mean_return": 2, "eval/sampled_return": 3}]
    for shown in ([], rows[:1], [*rows, {"steps": 3, "eval/win_rate": 0.5}]):
        draw_curve(shown, "title", tmp_path / "curve.png")
    assert [
        {a.get_ylabel(): {line.get_label(): line.get_xydata().tolist() for line in a.lines} for a in figure.axes}
        for figure in figures
    ] == [
        {"Team return": {}},
        {"Team return": {"Training episodes": [[1, 1]]}},
        {
            "Team return": {"Greedy test": [[2, 2]], "Sampled test": [[2, 3]], "Training episodes": [[1, 1]]},
            "Win rate": {"Greedy test": [[3, 0.5]]},
        },
    ]


def passes_everything_on(**options):
    return (lambda: countdown())(**options)


@pytest.mark.parametrize(
    ("factory", "options", "reason"),
    [(countdown, {"picture": "broken"}, "ZeroDivisionError"), (passes_everything_on, {}, "render_mode")],
)
def test_a_picture_never_fails_a_run(factory, options, reason, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: 1 / 0)
    run = entity_marl.train(factory, env_arg=options, algo="a2c", steps=10, worlds=1, eval_episodes=1, out=tmp_path)
    assert run.finished
    assert any(line.startswith("No GIF") and reason in line for line in caplog.messages)
    assert not [*tmp_path.glob("team.gif*"), *tmp_path.glob("curve.png*")]


def test_a_flat_network_on_a_mixture_gets_its_gif(tmp_path):
    game = {"env_arg": {"max_cycles": 3}, "mix": {"N": [3, 2]}, "worlds": 2, "eval_episodes": 1}
    entity_marl.train("particles/simple_spread", algo="a2c", net="mlp", steps=10, out=tmp_path, **game)
    with Image.open(tmp_path / "team.gif") as gif:
        assert gif.n_frames == 4 * (3 + 1)


def test_a_video_that_fails_half_way_leaves_the_earlier_one(tmp_path, monkeypatch):
    (path := tmp_path / "team.mp4").write_bytes(b"earlier")

    def write_frames(name, *_, **__):
        Path(name).write_bytes(b"half")
        yield
        raise OSError("ffmpeg died")

    monkeypatch.setattr("imageio_ffmpeg.write_frames", write_frames)
    with pytest.raises(OSError, match="ffmpeg died"):
        record(path, "tiny")
    assert path.read_bytes() == b"earlier"

"""A run's learning curve."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from entity_envs.files import writing_whole
from entity_marl.store.metrics import Row

SCORES = {"win_rate": "Win rate", "mean_return": "Team return"}
GREEDY, SAMPLED, TRAINING = "greedy test", "sampled test", "training episodes"
COLUMNS = {
    "eval/win_rate": ("win_rate", GREEDY),
    "eval/sampled_win_rate": ("win_rate", SAMPLED),
    "eval/mean_return": ("mean_return", GREEDY),
    "eval/sampled_return": ("mean_return", SAMPLED),
    "win_rate": ("win_rate", TRAINING),
    "mean_return": ("mean_return", TRAINING),
}
"""The columns of the metrics that are drawn: which score each holds, and of what episodes."""

_STYLES: dict[str, dict[str, Any]] = {
    GREEDY: {"color": "C0", "marker": "o"},
    SAMPLED: {"color": "C1", "marker": "s", "linestyle": "--"},
    TRAINING: {"color": "0.6", "marker": ".", "linewidth": 1, "zorder": 1.9},
}


def draw_curve(rows: list[Row], title: str, path: Path) -> None:
    """The test scores, over those of the training episodes."""
    drawn = {column: kind for column, kind in COLUMNS.items() if any(column in row for row in rows)}
    scores = sorted({"mean_return", *(score for score, _ in drawn.values())})
    figure = Figure(figsize=(6 * len(scores), 4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    panels = dict(zip(scores, figure.subplots(1, len(scores), squeeze=False)[0], strict=True))
    for column, (score, episodes) in drawn.items():
        points = zip(*((row["steps"], row[column]) for row in rows if column in row), strict=True)
        panels[score].plot(*points, label=episodes.capitalize(), markersize=4, **_STYLES[episodes])
        panels[score].legend()
    for score, panel in panels.items():
        panel.set(xlabel="World steps", ylabel=SCORES[score])
        panel.xaxis.set_major_formatter(EngFormatter())
        panel.grid(alpha=0.3)
    with writing_whole(path) as file:
        figure.savefig(file, format="png", dpi=120)

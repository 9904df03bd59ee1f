"""A run's learning curve."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from entity_marl.store.metrics import Row

_LABELS = {"mean_return": "Team return of training episodes", "win_rate": "Win rate of training episodes"}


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

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from entity_envs import EntityError
from train.tables import markdown_table


@dataclass(frozen=True)
class Report:
    """Compare runs: learning curves and final scores, as PNG, CSV and one HTML page."""

    dirs: Positional[tuple[Path, ...]]
    """Runs, or folders with runs under them."""
    out: Path | None = None
    """The report's folder (default: report/ in a single DIR, or else in the working directory)."""
    sum: bool = False
    """Show returns summed over the agents, in place of the team's mean."""

    def run(self) -> None:
        from train.report.grouping import by_task
        from train.report.runs import find_runs
        from train.report.writing import PAGE, scores_in, with_interval, write_report

        if not self.dirs:
            raise EntityError("Name the runs, as in: entity-marl report runs")
        out = self.out or (self.dirs[0] if len(self.dirs) == 1 else Path()) / "report"
        scores = write_report(by_task(find_runs(self.dirs, summed=self.sum)), out)
        columns = dict.fromkeys(["mean_return", "win_rate", *scores_in(scores)])
        shown = [
            {
                **{name: row[name] for name in ("task", "method", "seeds")},
                **{score.replace("_", " "): with_interval(row, score) for score in columns},
            }
            for row in scores
        ]
        print(f"{markdown_table(shown, decimals=2)}\n\nReport: {out / PAGE}")

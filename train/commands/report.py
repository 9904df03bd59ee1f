import sys
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from train.tables import markdown_table, printable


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
        from entity_marl.reports.report import report, scores_in, seeds_of, with_interval

        found = report(self.dirs, out=self.out, summed=self.sum)
        for note in found.notes:
            print("entity-marl:", printable(note), file=sys.stderr)
        scores = scores_in(found.scores)
        table = []
        for row in found.scores:
            line = {"task": row["task"], "method": row["method"], "seeds": seeds_of(row)}
            line |= {"steps": row["steps"], "play": row["play"]}
            line |= {score.replace("_", " "): with_interval(row, score) for score in scores}
            table.append(line)
        print(markdown_table(table))
        print(f"\nEach score is the mean over seeds, with its 95% interval.\nReport: {found.page}")

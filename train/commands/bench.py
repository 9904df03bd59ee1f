import json
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated, Any, Literal, get_args

from pydantic import Field
from tyro.conf import Positional

from train.folders import new_folder
from train.tables import markdown_table

Part = Literal["agent", "growth", "update", "training", "runs", "scaling", "kernels", "arena"]
_TIMINGS = tuple(part for part in get_args(Part) if part != "arena")


@dataclass(frozen=True)
class Bench:
    """Measure speed and memory, or with "arena" how well the defaults learn on a table of games."""

    parts: Positional[tuple[Part, ...]] = _TIMINGS
    """What to measure (default: all but the arena)."""
    device: str = "auto"
    """A torch device; auto takes a GPU if there is one."""
    threads: Annotated[int, Field(ge=1, le=1024)] = 1
    """Torch's CPU threads."""
    repeats: Annotated[int, Field(ge=1, le=1000)] = 5
    """Timings of each contender. The part scaling, which is slow, takes at most two."""
    games: tuple[str, ...] = ()
    """The arena's games (default: all)."""
    seeds: Annotated[int, Field(ge=1, le=1000)] = 3
    """Runs on each of them."""
    net: str = "auto"
    """The network of those runs."""
    out: Path | None = None
    """The folder for them (default: a new one under runs/)."""
    json: bool = False
    """Print one JSON object in place of tables."""

    def run(self) -> None:
        import torch as th

        from entity_marl.models import find_device
        from train.bench import agent, kernels, training, update

        benchmarks = {
            "agent": ("The recurrent agent, forward and backward", agent.compare_agents),
            "growth": ("One step of one agent, forward and backward: HPN, and then others", agent.measure_growth),
            "update": (f"A QMIX update on {update.EPISODES} episodes", update.compare_updates),
            "training": (f"Training on simple_spread with {training.N_AGENTS} agents", training.compare_training),
            "runs": ("Whole rounds of collecting and updating", training.time_runs),
            "scaling": ("A round of MAPPO with hpn, at ten times the worlds or agents", training.measure_scaling),
            "kernels": ("What each of the CPU's fused loops is worth", kernels.compare_loops),
            "arena": ("The defaults, beside a script and random play. Higher is better", self._arena),
        }
        th.set_num_threads(self.threads)
        th.manual_seed(0)
        device = find_device(self.device)
        hardware = th.cuda.get_device_name(device) if device.type == "cuda" else th.backends.cpu.get_cpu_capability()
        setting = f"torch {th.__version__} on {device} ({hardware}), threads: {self.threads}"
        results = {}
        if not self.json:
            print(setting)
        for part in self.parts:
            title, benchmark = benchmarks[part]
            results[part] = list(benchmark(device, self.repeats))
            if not self.json:
                print(f"\n{title}\n\n{markdown_table(results[part], 3 if part == 'arena' else 1)}", flush=True)
        if self.json:
            print(json.dumps({"setting": setting, **results}, indent=2))

    def _arena(self, device: Any, repeats: int) -> Iterable[dict[str, Any]]:
        from train.bench.arena import play_arena

        settings = {"net": self.net, "device": str(device), "threads": self.threads}
        with redirect_stdout(sys.stderr):  # What the runs say is only progress here.
            out = self.out or new_folder("arena")
            rows = list(play_arena(self.games, self.seeds, out, **settings))
        passed = [row["CPU s to script"] for row in rows if row.get("CPU s to script")]
        if len(passed) > 1:
            rows.append({"game": f"geometric mean of {len(passed)}", "CPU s to script": geometric_mean(passed)})
        return rows

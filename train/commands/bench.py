import json
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from pydantic import Field
from tyro.conf import Positional

from train.tables import markdown_table

Part = Literal["agent", "growth", "update", "training", "runs", "scaling"]
_ALL_PARTS = get_args(Part)


@dataclass(frozen=True)
class Bench:
    """Measure the time and memory of HPN beside its literal form, and the speed of whole training runs."""

    parts: Positional[tuple[Part, ...]] = _ALL_PARTS
    """What to measure."""
    device: str = "auto"
    """A torch device; auto takes a GPU if there is one."""
    threads: Annotated[int, Field(ge=1, le=1024)] = 1
    """Torch's CPU threads."""
    repeats: Annotated[int, Field(ge=1, le=1000)] = 5
    """Timings of each contender. The part scaling, which is slow, takes at most two."""
    json: bool = False
    """Print one JSON object in place of tables."""

    def run(self) -> None:
        import torch as th

        from entity_marl.models import find_device
        from train.bench import agent, training, update

        benchmarks = {
            "agent": ("The recurrent agent, forward and backward", agent.compare_agents),
            "growth": ("One step of one agent, forward and backward: HPN, and then others", agent.measure_growth),
            "update": (f"A QMIX update on {update.EPISODES} episodes", update.compare_updates),
            "training": (f"Training on simple_spread with {training.N_AGENTS} agents", training.compare_training),
            "runs": ("Whole rounds of collecting and updating", training.time_runs),
            "scaling": ("A round of MAPPO with hpn, at ten times the worlds or agents", training.measure_scaling),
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
                print(f"\n{title}\n\n{markdown_table(results[part])}", flush=True)
        if self.json:
            print(json.dumps({"setting": setting, **results}, indent=2))

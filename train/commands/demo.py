import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from train.folders import new_folder
from train.tables import markdown_table

_NETWORKS = {"mlp": "one flat vector", "hpn": "sets of entities", "geo": "sets, and where they are"}
_TASK = "simple_spread"
_EPISODES = 100
_WORLDS = 16  # More than so short a run would get, which halves its time.


@dataclass(frozen=True)
class Demo:
    """Train three networks with the default recipe on the same small budget, and score them on mpe2's simple_spread."""

    steps: Annotated[int, Field(ge=1)] = 24_000
    """Steps of a world for each network."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seeds the worlds and the weights."""
    out: Path | None = None
    """The folder for the runs (default: a new one under runs/)."""

    def run(self) -> None:
        out = self.out or new_folder("demo")
        # geo takes as long as the other two together, so it has a process of its own.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            geo = pool.submit(self._train, "geo", out)
            rows = [self._train("mlp", out), self._train("hpn", out)]
            references = self._references()
            rows += [geo.result(), *references]

        import entity_marl

        entity_marl.report(out)
        print(f"\nAfter {self.steps:,} steps each, over {_EPISODES} episodes. Higher is better.\n")
        print(markdown_table(rows, decimals=2))
        print(f"\nTheir learning curves: {next((out / 'report').glob('*.png'))}")
        print(f"geo at play, with what it attends to: {out / 'geo.gif'}")

    def _train(self, net: str, out: Path) -> dict[str, Any]:
        import entity_marl
        from policies.kernels import plain_torch

        settings = {"steps": self.steps, "seed": self.seed, "worlds": _WORLDS, "eval_episodes": 0, "gif": False}
        with plain_torch():  # Compiling the fused loops would take longer than these runs do.
            # They train on our copy of mpe2's physics, which is far faster.
            run = entity_marl.train(f"particles/{_TASK}", net=net, label=net, out=out / net, **settings)
            if net == "geo":
                run.evaluate(1, env=f"mpe/{_TASK}", video=out / "geo.gif", attention=True)
            return self._row(net, _NETWORKS[net], run.player())

    def _references(self) -> list[dict[str, Any]]:
        from entity_envs.particles.baselines import Assignment, StandStill

        return [
            self._row("scripted", "an assignment to landmarks", Assignment()),
            self._row("standing still", "", StandStill()),
        ]

    def _row(self, team: str, sees: str, model: Any) -> dict[str, Any]:
        from entity_envs import make_vec
        from entity_marl.trained import EVALUATION_SEED
        from policies import evaluate

        score = evaluate(model, make_vec(f"mpe/{_TASK}", 20, EVALUATION_SEED + self.seed), _EPISODES)
        return {"team": team, "sees": sees, "return on mpe2": score.mean_return, "+/-": score.standard_error}

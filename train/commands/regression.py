from dataclasses import dataclass
from typing import Annotated

from pydantic import Field


@dataclass(frozen=True)
class Regression:
    """Fit x1 * x2 with the six models of the HPN paper, and print their errors beside its Table 1."""

    steps: Annotated[int, Field(ge=1)] = 3000
    """Gradient steps for each model."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seeds the weights and the batches."""

    def run(self) -> None:
        import torch as th

        from train.regression import MODELS, fit, least_error_from_sum

        th.set_num_threads(1)
        print(f"Mean squared error on all 900 pairs after {self.steps:,} steps, seed {self.seed}\n")
        print(f"{'Model':<12}{'Ours':>12}{'Table 1':>12}")
        errors = {}
        for name, model in MODELS.items():
            errors[name] = fit(model, self.steps, self.seed)
            print(f"{name:<12}{errors[name]:>12.2f}{model.paper_error:>12.2f}", flush=True)
        print(f"\nBest first, ours:    {', '.join(sorted(errors, key=errors.__getitem__))}")
        print(f"Best first, Table 1: {', '.join(sorted(MODELS, key=lambda name: MODELS[name].paper_error))}")
        print(f"A model that sees only x1 + x2, as this Deep Set does, can't go below {least_error_from_sum():.2f}.")

"""How training is followed from outside, and asked to stop at a point from which it can go on."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


def launched_as() -> tuple[int, int, int] | None:
    """This process's rank, the number of ranks and its rank on its machine, if torchrun or srun started several.

    Slurm's tasks are one run only if they have been told where to meet. Otherwise each is a run of its own.
    """
    for names in (("RANK", "WORLD_SIZE", "LOCAL_RANK"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID")):
        if os.environ.keys() >= {*names, "MASTER_ADDR"}:
            rank, size, local_rank = (int(os.environ[name]) for name in names)
            return (rank, size, local_rank) if size > 1 else None
    return None


class Stopped(Exception):
    """A run wrote a checkpoint and stopped, because a signal asked it to."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(signal_number, message)
        self.signal_number, self.message = signal_number, message

    def __str__(self) -> str:
        return self.message


class Attendant:
    """This one shows nothing. Once `signal_number` is set, the run writes a checkpoint and raises `Stopped`."""

    signal_number: int | None = None

    @contextmanager
    def attending(self, steps: int, total_steps: int) -> Iterator[None]:
        """Lasts as long as training does."""
        yield

    def show_steps(self, steps: int) -> None:
        pass

    def show_scores(self, scores: Mapping[str, float]) -> None:
        pass

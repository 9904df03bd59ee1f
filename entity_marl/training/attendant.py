"""How training is followed from outside, and asked to stop at a point from which it can go on."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager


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

"""What the terminal shows of the library's work."""

import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from tqdm import tqdm

from entity_marl.training.attendant import Attendant, launched_as
from train.signals import STOP_SIGNALS, stop_requests


class Terminal(Attendant):
    """Shows a progress bar, and has the run write a checkpoint and stop on these signals."""

    def __init__(self, stop_on: Sequence[int] = STOP_SIGNALS) -> None:
        self._stop_on = stop_on

    @contextmanager
    def attending(self, steps: int, total_steps: int) -> Iterator[None]:
        redraw = 0.5 if sys.stderr.isatty() else 30  # seconds; a log file keeps every redraw
        rank, *_ = launched_as() or [0]
        self._bar = tqdm(
            total=total_steps,
            initial=steps,
            unit="step",
            unit_scale=True,
            mininterval=redraw,
            smoothing=0.05,
            disable=rank > 0,
        )
        with self._bar, stop_requests(self._stop_on, self):
            yield

    def show_steps(self, steps: int) -> None:
        self._bar.update(min(steps, self._bar.total) - self._bar.n)

    def show_scores(self, scores: Mapping[str, float]) -> None:
        self._bar.set_postfix(scores, refresh=False)


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            print(record.getMessage(), flush=True)
        else:
            print("entity-marl:", record.getMessage(), file=sys.stderr)


@contextmanager
def showing_the_log() -> Iterator[None]:
    log, printer = logging.getLogger("entity_marl"), _Printer()
    level, propagate = log.level, log.propagate
    log.addHandler(printer)
    log.setLevel(logging.INFO)
    log.propagate = False  # Some games give the root logger a handler.
    try:
        yield
    finally:
        log.removeHandler(printer)
        log.setLevel(level)
        log.propagate = propagate

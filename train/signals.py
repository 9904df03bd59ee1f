"""Noting a signal, so that work can stop at a point from which it can go on."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from entity_marl.training.attendant import Attendant

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def stop_requests(signals: Sequence[int], attendant: Attendant) -> Iterator[Attendant]:
    """Tell the attendant of these signals in place of acting on them. A second Ctrl-C acts at once."""

    def note(signal_number: int, frame: Any) -> None:
        if signal_number == attendant.signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        attendant.signal_number = signal_number

    earlier = {number: signal.signal(number, note) for number in signals}
    try:
        yield attendant
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)

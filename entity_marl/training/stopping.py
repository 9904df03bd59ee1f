"""Stopping a run on a signal, at a point from which it can go on."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(Exception):
    """A run wrote a checkpoint and stopped, because a signal asked it to."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(signal_number, message)
        self.signal_number, self.message = signal_number, message

    def __str__(self) -> str:
        return self.message


@dataclass
class StopRequest:
    signal_number: int | None = None


@contextmanager
def stop_requests(signals: Sequence[int]) -> Iterator[StopRequest]:
    """Note these signals in place of acting on them. A second Ctrl-C acts at once."""
    request = StopRequest()

    def note(signal_number: int, frame: Any) -> None:
        if signal_number == request.signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        request.signal_number = signal_number

    earlier = {number: signal.signal(number, note) for number in signals}
    try:
        yield request
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)

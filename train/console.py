"""What the terminal shows of the library's work."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager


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

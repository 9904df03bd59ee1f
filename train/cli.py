"""The `entity-marl` command."""

import atexit
import gc
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from entity_envs.errors import EntityError, MissingDependencyError, unknown_name
from entity_envs.vector.workers import WorkerError
from entity_marl.allocation import explaining_allocators
from entity_marl.training.attendant import Stopped
from train.commands.bench import Bench
from train.commands.crossplay import Crossplay
from train.commands.demo import Demo
from train.commands.discover import Discover
from train.commands.environments import Check, Inspect
from train.commands.evaluate import Eval
from train.commands.export import Export
from train.commands.listing import List
from train.commands.record import Record
from train.commands.regression import Regression
from train.commands.report import Report
from train.commands.resume import Resume
from train.commands.sweep import Sweep
from train.commands.train import Train
from train.console import showing_the_log
from train.flags import read_flags

COMMANDS: dict[str, Any] = {
    "demo": Demo,
    "train": Train,
    "resume": Resume,
    "eval": Eval,
    "record": Record,
    "crossplay": Crossplay,
    "sweep": Sweep,
    "report": Report,
    "export": Export,
    "list": List,
    "discover": Discover,
    "inspect": Inspect,
    "check": Check,
    "bench": Bench,
    "regression": Regression,
}
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_SIGNALLED = 128
_SIGPIPE = 13  # Windows has no name for it.
_OUR_PACKAGES = {"entity_envs", "policies", "entity_marl", "train"}


def console() -> int:
    """`main`, in a process of its own."""
    # Imports make millions of objects that never die. Looking through them, then and at the exit, takes seconds.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    return main()


def main(argv: list[str] | None = None) -> int:
    """Run a command. What the user can put right ends in one message, not a traceback."""
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help"):
        print("usage: entity-marl COMMAND [--help]\n")
        for name, command in COMMANDS.items():
            print(f"  {name:<12}{command.__doc__.splitlines()[0]}")
        return 0
    try:
        with showing_the_log(), _short_warnings(), explaining_allocators():
            parse(name, arguments).run()
        sys.stdout.flush()
    except BrokenPipeError:  # A reader such as `head` has had enough. Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _SIGNALLED + _SIGPIPE
    except (EntityError, MissingDependencyError, WorkerError, FloatingPointError, MemoryError, OSError) as error:
        return _report(error, str(error), 1)
    except Stopped as stop:
        return _report(stop, str(stop), _SIGNALLED + stop.signal_number)
    except KeyboardInterrupt as interrupt:
        return _report(interrupt, "Interrupted.", _SIGNALLED + signal.SIGINT)
    return 0


def _report(error: BaseException, message: str, exit_status: int) -> int:
    # Notes of several lines are a worker's traceback.
    notes = [note for note in getattr(error, "__notes__", ()) if "\n" not in note]
    print("entity-marl:", message, *notes, file=sys.stderr)
    return exit_status


@contextmanager
def _short_warnings() -> Iterator[None]:
    """Ours take one line. Those of other packages keep their file and line."""

    def show(message: Warning | str, *details: Any, **named: Any) -> None:
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1)))
        if next(module for module in modules if not module.endswith("warnings")).partition(".")[0] in _OUR_PACKAGES:
            print("entity-marl: warning:", *str(message).splitlines(), file=sys.stderr)
        else:
            show_in_full(message, *details, **named)

    with warnings.catch_warnings():
        show_in_full, warnings.showwarning = warnings.showwarning, show
        yield


def parse(name: str, arguments: list[str]) -> Any:
    if name not in COMMANDS:
        raise unknown_name("command", name, COMMANDS)
    return read_flags(COMMANDS[name], arguments, f"entity-marl {name}")

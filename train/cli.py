"""The `entity-marl` command."""

import argparse
import os
import signal
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

import tyro

from entity_envs.errors import EntityError, MissingDependencyError, unknown_name
from entity_envs.vector.workers import WorkerError
from train.commands.bench import Bench
from train.commands.environments import Check, Inspect
from train.commands.evaluate import Eval
from train.commands.export import Export
from train.commands.listing import List
from train.commands.regression import Regression
from train.commands.report import Report
from train.commands.resume import Resume
from train.commands.sweep import Sweep
from train.commands.train import Train
from train.run.stopping import Stopped
from train.values import Pairs, checked, parse_pairs

COMMANDS: dict[str, Any] = {
    "train": Train,
    "resume": Resume,
    "eval": Eval,
    "sweep": Sweep,
    "report": Report,
    "export": Export,
    "list": List,
    "inspect": Inspect,
    "check": Check,
    "bench": Bench,
    "regression": Regression,
}
_SIGNALLED = 128


def main(argv: list[str] | None = None) -> int:
    """Run a command. What the user can put right ends in one message, not a traceback."""
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help"):
        print("usage: entity-marl COMMAND [--help]\n")
        for name, command in COMMANDS.items():
            print(f"  {name:<12}{command.__doc__.splitlines()[0]}")
        return 0
    try:
        parse(name, arguments).run()
        sys.stdout.flush()
    except BrokenPipeError:  # A reader such as `head` has had enough. Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _SIGNALLED + signal.SIGPIPE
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


def parse(name: str, arguments: list[str]) -> Any:
    """The command's settings: its defaults, under its --config file, under the flags."""
    if name not in COMMANDS:
        raise unknown_name("command", name, COMMANDS)
    command = COMMANDS[name]
    # Read ahead of tyro: the file sets its defaults, and pairs add to a table that tyro would replace.
    early = argparse.ArgumentParser(f"entity-marl {name}", add_help=False, allow_abbrev=False)
    tables = [setting.name for setting in fields(command) if setting.type == Pairs]
    for table in tables:
        early.add_argument(f"--{table.replace('_', '-')}", f"--{table}", nargs="+", action="extend", default=[])
    if command is Train:
        early.add_argument("--config", type=Path)
    found, rest = early.parse_known_args(arguments)
    default = Train.from_file(found.config) if getattr(found, "config", None) else tyro.MISSING_NONPROP
    settings = vars(tyro.cli(command, args=rest, default=default, prog=f"entity-marl {name}"))
    pairs = {table: settings[table] | parse_pairs(getattr(found, table)) for table in tables}
    return checked(command, settings | pairs)

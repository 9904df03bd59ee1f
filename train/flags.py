"""From a command's arguments to its settings."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from dataclasses import fields
from pathlib import Path
from typing import Any, get_type_hints

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from entity_envs.errors import EntityError
from entity_marl.settings.config import merged
from entity_marl.settings.gate import texts_in
from entity_marl.settings.spelling import SWITCHES, parse_value
from entity_marl.settings.values import Pairs, checked, environment_options

_METAVARS = {
    **dict.fromkeys([int, int | None], "N"),
    **dict.fromkeys([float, float | None], "NUMBER"),
    bool | None: "{true,false}",
    str | None: "STR",
}
_SWITCHES = SWITCHES | {"1": True, "0": False}
_REGISTRY = ConstructorRegistry()


@_REGISTRY.primitive_rule
def _left_for_checking(flag: PrimitiveTypeInfo) -> PrimitiveConstructorSpec[Any] | None:
    """tyro only collects numbers, booleans, none and pairs. They are then read as those of a file are."""
    if flag.type == Pairs:
        return PrimitiveConstructorSpec(
            nargs="*",
            metavar="KEY=VALUE ...",
            instance_from_str=_parse_pairs,
            is_instance=lambda value: isinstance(value, dict),
            str_from_instance=lambda value: [f"{key}={item}" for key, item in value.items()],
        )
    if flag.type not in _METAVARS:
        return None
    read = _text_or_none if flag.type == str | None else parse_value
    return PrimitiveConstructorSpec(
        nargs=1,
        metavar=_METAVARS[flag.type],
        instance_from_str=lambda texts: read(texts[0]),
        is_instance=lambda value: True,
        str_from_instance=lambda value: [str(value)],
    )


def _text_or_none(text: str) -> str | None:
    return None if text.lower() == "none" else text


def read_flags(command: Any, arguments: list[str], prog: str) -> Any:
    """The command's settings: its defaults, under its --config file, under the flags."""
    types = get_type_hints(command)
    # Read ahead of tyro: the file sets its defaults, and pairs add to a table that tyro would replace.
    early = argparse.ArgumentParser(prog, add_help=False, allow_abbrev=False)
    tables = [setting.name for setting in fields(command) if types[setting.name] == Pairs]
    for table in tables:
        early.add_argument(f"--{table.replace('_', '-')}", f"--{table}", nargs="+", action="extend", default=[])
    if "callback" in types:
        early.add_argument("--callback", nargs="+", action="extend")
    if hasattr(command, "from_file"):
        early.add_argument("--config", type=Path)
    found, rest = early.parse_known_args(arguments)
    default = command.from_file(found.config) if getattr(found, "config", None) else tyro.MISSING_NONPROP
    rest = list(_with_bare_switches(rest, {name for name, kind in types.items() if kind is bool}))
    rest = list(_with_values_for(rest, {name for name, kind in types.items() if kind == bool | None}))
    settings = dict(vars(tyro.cli(command, args=rest, default=default, prog=prog, registry=_REGISTRY)))
    pairs = {table: _parse_pairs(getattr(found, table)) for table in tables}
    settings |= merged({table: settings[table] for table in tables}, pairs)
    if getattr(found, "callback", None):
        settings["callback"] = list(filter(None, map(_text_or_none, found.callback)))
    if getattr(found, "config", None):  # Before a factory is imported to read its options.
        words = [argument.partition("=")[2] or argument for argument in rest]
        checked(command, settings).refuse_unnamed(found.config, [*words, *texts_in([pairs, found.callback])])
    if "env_arg" in settings:  # A run's factory has to be named again, so without a name it is a built-in one.
        with redirect_stdout(sys.stderr):  # Some games print as they load.
            settings["env_arg"] = environment_options(settings["env"] or "", settings["env_arg"])
    return checked(command, settings)


def _parse_pairs(pairs: Iterable[str]) -> dict[str, Any]:
    parsed = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise EntityError(f"Expected KEY=VALUE, but got {pair!r}.")
        parsed[key.strip().replace("-", "_")] = parse_value(text)
    return parsed


def _with_bare_switches(arguments: list[str], switches: set[str]) -> Iterator[str]:
    """`--gif false` and `--gif=no` become `--no-gif`. A word that names a file or folder is left alone."""
    waiting = list(arguments)
    while waiting:
        argument = waiting.pop(0)
        flag, _, word = argument.partition("=")
        if flag.startswith("--") and flag[2:].replace("-", "_") in switches:
            if not word and waiting and waiting[0].lower() in _SWITCHES and not Path(waiting[0]).exists():
                word = waiting.pop(0)
            if word.lower() in _SWITCHES:
                argument = flag if _SWITCHES[word.lower()] else f"--no-{flag[2:]}"
        yield argument


def _with_values_for(arguments: list[str], switches: set[str]) -> Iterator[str]:
    """For switches that may be left unset: `--anneal` becomes `--anneal=true`, and `--no-anneal` `--anneal=false`."""
    for argument, following in zip(arguments, [*arguments[1:], "--"], strict=False):
        name = argument.removeprefix("--").replace("-", "_")
        is_flag = argument.startswith("--")
        is_bare = following.startswith("--") or (following.lower() not in _SWITCHES and Path(following).exists())
        if is_flag and name in switches and is_bare:
            yield f"{argument}=true"
        elif is_flag and name.startswith("no_") and name[3:] in switches:
            yield f"--{argument[5:]}=false"
        else:
            yield argument

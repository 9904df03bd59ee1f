"""From a command's arguments to its settings. tyro only collects them, and they are validated as a file's are."""

import argparse
import sys
from collections.abc import Iterable, Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, get_type_hints

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from entity_envs.errors import EntityError
from entity_marl.settings.spelling import SWITCHES, parse_value
from entity_marl.settings.values import Pairs, checked, environment_options

_METAVARS = {
    int: "N",
    int | None: "N",
    float: "NUMBER",
    float | None: "NUMBER",
    bool | None: "{true,false}",
    str | None: "STR",
}
_SWITCHES = SWITCHES | {"1": True, "0": False}
_REGISTRY = ConstructorRegistry()


def read_flags(command: Any, arguments: list[str], prog: str) -> Any:
    """The command's dataclass, filled in. One that has more to read than its flags does so in `from_flags`."""
    flags = _given_flags(command, arguments, prog)
    with redirect_stdout(sys.stderr):  # Some games print as they load.
        if hasattr(command, "from_flags"):
            return command.from_flags(flags)
        if "env_arg" in flags:  # A run's factory has to be named again, so without a name it is a built-in one.
            flags["env_arg"] = environment_options(flags.get("env") or "", flags["env_arg"])
    return checked(command, flags)


def _given_flags(command: Any, arguments: list[str], prog: str) -> dict[str, Any]:
    """Only the settings that the arguments give, as they are spelled."""
    types = get_type_hints(command)
    repeated, rest = _repeated_flags(types, arguments, prog)
    rest = _with_plain_switches(types, rest)
    collected = tyro.cli(command, args=rest, prog=prog, registry=_REGISTRY)

    named = {_setting_of(argument) for argument in rest}
    flags = {}
    for name, value in vars(collected).items():
        is_default = value in (getattr(command, name, None), [], {})
        if name in named or f"no_{name}" in named or not is_default:  # A positional one is never named.
            flags[name] = value
    return flags | repeated


def _repeated_flags(types: Mapping[str, Any], arguments: list[str], prog: str) -> tuple[dict[str, Any], list[str]]:
    """The tables and callbacks, and the other arguments. Of a flag that is repeated, tyro would keep only the last."""
    parser = argparse.ArgumentParser(prog, add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    for name, kind in types.items():
        if kind == Pairs or name == "callback":
            spellings = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
            parser.add_argument(*spellings, nargs="+", action="extend")
    found, rest = parser.parse_known_args(arguments)
    flags: dict[str, Any] = {}
    for name, texts in vars(found).items():
        if name == "callback":
            flags[name] = [text for text in texts if _text_or_none(text)]
        else:
            flags[name] = _parse_pairs(texts)
    return flags, rest


def _with_plain_switches(types: Mapping[str, Any], arguments: list[str]) -> list[str]:
    """Every switch takes `--x`, `--no-x` and `--x false`. tyro takes the first two of a bool, and else the last."""
    switches = {name for name, kind in types.items() if kind in (bool, bool | None)}
    waiting = list(arguments)
    plain = []
    while waiting:
        argument = waiting.pop(0)
        name = _setting_of(argument)
        word = argument.partition("=")[2]
        if name.startswith("no_") and name[3:] in switches and not word:
            name = name[3:]
            word = "false"
        elif name in switches and not word:
            word = waiting.pop(0) if waiting and _is_a_switchs_value(waiting[0]) else "true"

        flag = name.replace("_", "-")
        if name in switches and types[name] is not bool:
            argument = f"--{flag}={word}"
        elif name in switches:
            is_on = _SWITCHES.get(word.lower())
            if is_on is None:
                raise EntityError(f"Wrong value {word!r} for {name}: write true or false.")
            argument = f"--{flag}" if is_on else f"--no-{flag}"
        plain.append(argument)
    return plain


def _is_a_switchs_value(word: str) -> bool:
    """A word that names a file or folder is left alone."""
    return word.lower() in (*_SWITCHES, "none") and not Path(word).exists()


def _setting_of(argument: str) -> str:
    """eval_every, for --eval-every=5. Empty if the argument is no flag."""
    if not argument.startswith("--"):
        return ""
    return argument[2:].partition("=")[0].replace("-", "_")


@_REGISTRY.primitive_rule
def _left_as_spelled(flag: PrimitiveTypeInfo) -> PrimitiveConstructorSpec[Any] | None:
    """How tyro collects pairs, numbers, booleans and none, and shows them in the help."""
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


def _parse_pairs(pairs: Iterable[str]) -> dict[str, Any]:
    parsed = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise EntityError(f"Expected KEY=VALUE, but got {pair!r}.")
        parsed[key.strip().replace("-", "_")] = parse_value(text)
    return parsed

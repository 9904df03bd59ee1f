"""The gate for settings that are read from a run's files. Anyone may have written those.

What is known passes, and so does what the caller has named again. All else is refused before anything is imported.
"""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from entity_envs.errors import EntityError
from entity_envs.registry import canonical_id, is_factory_id
from entity_marl.settings.code import Given, listed, named
from entity_marl.settings.config import TrainConfig
from entity_marl.settings.names import LEARNERS
from entity_marl.settings.spelling import Spelled

_WORD = re.compile(r"(?!.*\.\.)[\w.+ -]*")
"""For a built-in game, which may import its option or take it as a path."""
_NO_IMPORT = re.compile(r"[^:]*")
"""Every import by name has a colon, here and in `gymnasium.make`."""
_DEVICE = re.compile(r"auto|(cpu|cuda|mps|xpu)(:\d+)?")
_FOR_A_FACTORY = re.compile(rf"{_NO_IMPORT.pattern}|{_DEVICE.pattern}|\d\d?(:\d\d)+")
"""A device and a time of day have colons too."""
_TEXT_OF_A_TEAM = ("label", "init_from", "roles")


class StoredConfig(TrainConfig):
    """As a run's file holds it. It may be looked at, but nothing is made from it until it has passed `admit`."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TrainConfig) and self.to_dict() == other.to_dict()


def admit(stored: TrainConfig, names: Sequence[str] = (), *, to_train: bool = False) -> TrainConfig:
    """The same settings, if they make us import nothing but `names`. First replace those that won't be used.

    :param names: all that the caller has named
    :param to_train: a refusal gives the arguments of `train`, which differ from those of the commands on a run
    """
    gate = _Gate(names, to_train)
    gate.check_game(stored)
    gate.check_model(stored)
    if unnamed := [name for name in stored.callback if name not in gate.names]:
        raise unnamed_code("callback", "callback", *unnamed)
    if stored.imitate and not _NO_IMPORT.fullmatch(stored.imitate) and stored.imitate not in gate.names:
        raise unnamed_code("teacher", "imitate", stored.imitate)
    if not _DEVICE.fullmatch(stored.device) and stored.device not in gate.names:
        raise EntityError(f"This run's device {stored.device!r} is unknown. Give --device.")
    algo = gate.names.get(stored.algo, stored.algo)  # The caller's name may carry its class.
    imitate = stored.imitate and gate.names.get(stored.imitate, stored.imitate)
    return replace(TrainConfig(**stored.to_dict()), algo=algo, imitate=imitate)


def for_playing(stored: TrainConfig) -> TrainConfig:
    """Without what only training uses."""
    return replace(stored, callback=[], imitate=None, device="auto")


def without_game(stored: TrainConfig) -> TrainConfig:
    """To play in worlds that the caller has made. A factory keeps its name, but can't be imported by it."""
    env = Given(stored.env) if is_factory_id(stored.env) else stored.env
    return replace(for_playing(stored), env=env, env_arg={}, mix={})


def names_in(configs: Iterable[TrainConfig]) -> list[str]:
    """The learners and networks of configs that are the caller's own, or have passed the gate.

    It holds only what the gate checks. Or a run could name its opponent's code as its own label.
    """
    names: list[str] = []
    for config in configs:
        options = [value for _, _, value in _options_of_models(config)]
        names += texts_in([config.algo, config.net, options])
    return names


def texts_in(value: Any) -> Iterator[str]:
    """At any depth, keys included. An object of the caller's counts as its name."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Spelled):
        yield from texts_in(value.plain)
    elif isinstance(value, bytes):
        yield repr(value)
    elif isinstance(value, Mapping):
        yield from texts_in(list(value.items()))
    elif isinstance(value, list | tuple | set):
        for item in value:
            yield from texts_in(item)
    elif callable(value):
        yield named(value)


def unnamed_code(what: str, flag: str, *values: str) -> EntityError:
    """:param flag: empty for the first argument of `train`"""
    arguments = shlex.join([f"--{flag}", *values] if flag else values)
    in_python = f" (in Python, {flag.replace('-', '_')}=)" if flag else ""
    return EntityError(
        f"This run's {what} names code or files outside entity-marl. If you trust them, add: {arguments}{in_python}"
    )


class _Gate:
    def __init__(self, names: Sequence[str], to_train: bool) -> None:
        self.names: dict[str, str] = {}
        for name in names:
            for each in (*listed(name), *name.split("+"), name):
                if not isinstance(self.names.get(each), Given):
                    self.names[each] = each
        self._to_train = to_train

    def check_game(self, stored: TrainConfig) -> None:
        allowed = _FOR_A_FACTORY
        for env in filter(None, listed(stored.env)):
            if not is_factory_id(env):
                canonical_id(env)
                allowed = _WORD
            elif not self._is_named(env):
                raise unnamed_code("environment", "" if self._to_train else "env", stored.env)
        for key, value in stored.env_arg.items():
            if self._refused_in(value, allowed):
                raise unnamed_code(f"option {key}", "env-arg", f"{key}={value}")
        for key, values in stored.mix.items():
            if isinstance(values, Spelled) or str(values) in self.names:  # Numbers, or the caller's own text.
                continue
            if isinstance(values, str):  # Text would be parsed later, and could then spell anything.
                raise EntityError(f"This run's mixture is damaged: {key} has no list of values.")
            if self._refused_in(values, allowed):
                raise unnamed_code(f"option {key}", "mix", f"{key}={','.join(map(str, values))}")

    def check_model(self, stored: TrainConfig) -> None:
        if stored.algo.lower() not in LEARNERS.split():
            if not is_factory_id(stored.algo):
                raise EntityError(f"This run's learner {stored.algo!r} is unknown.")
            if not self._is_named(stored.algo):
                raise unnamed_code("learner", "algo", stored.algo)
        # Any other name is looked up among the registered networks, which imports nothing.
        if self._refused_in(stored.net.split("+"), _NO_IMPORT):
            raise unnamed_code("network", "net", stored.net)
        for flag, key, value in _options_of_models(stored):
            if refused := self._refused_in(value, _NO_IMPORT):
                if self._to_train:
                    raise unnamed_code(f"option {key}", flag, f"{key}={value}")
                raise unnamed_code(f"option {key}", "net", *refused)

    def _refused_in(self, value: Any, allowed: re.Pattern[str]) -> list[str]:
        return [text for text in texts_in(value) if not allowed.fullmatch(text) and not self._is_named(text)]

    def _is_named(self, text: str) -> bool:
        return isinstance(text, Given) or text in self.names


def _options_of_models(stored: TrainConfig) -> Iterator[tuple[str, str, Any]]:
    """Each with the flag and the key that would set it."""
    for table in ("algo_arg", "net_arg", "policy_arg"):
        for key, value in getattr(stored, table).items():
            yield table.replace("_", "-"), key, value
    for team, own in stored.team_arg.items():
        if not isinstance(own, Mapping):
            yield "team-arg", team, own
            continue
        for key, value in own.items():
            if key not in _TEXT_OF_A_TEAM:
                yield "team-arg", f"{team}.{key}", value

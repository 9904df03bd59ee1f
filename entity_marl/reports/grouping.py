"""Sorting results by task and by method. What counts is what a run did, not how it was spelled. No user's code runs."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from entity_envs import EntityError
from entity_envs.defaults import default_options
from entity_marl.reports.reading import Result, name_of
from entity_marl.settings.algorithms import ALGORITHMS
from entity_marl.settings.code import listed
from entity_marl.settings.config import MACHINE_SETTINGS, TABLES, TrainConfig
from entity_marl.settings.resolving import canonical_env
from policies.networks.registry import is_network_code, network_options

_OF_THE_TASK = {"env", "env_arg", "teams", "opponent"}
_NOT_OF_THE_METHOD = {"seed", "eval_episodes", "callback", "team_arg", *_OF_THE_TASK, *MACHINE_SETTINGS}
_LOOKS_LIKE_NO_TEXT = re.compile(r"-?[\d.]+|True|False|None|[\[({].*")
_ABSENT = object()

Item = TypeVar("Item")
Methods = dict[str, list[Result]]
"""The results on one task, by the name of their method. A method's runs differ only in their seed."""


def by_task(results: Iterable[Result], notes: list[str]) -> dict[str, Methods]:
    """A task is an environment with its options, in one version of its adapter. Its shortest spelling names it.

    :param notes: gets a line for each run that is left out or kept apart
    """
    tasks = {}
    for env, of_env in _grouped(results, _env_of).items():
        for alike in _by_options(env, of_env):
            options = min((result.config.env_arg for result in alike), key=len)
            name = ", ".join([_named(env, dict(sorted(options.items()))), *alike[0].remarks])
            versions = _grouped(alike, lambda result: str(result.adapter_version))
            if len(versions) == 1:
                tasks[name] = _by_method(alike, notes)
                continue
            notes.append(f"{name} has runs from versions {' and '.join(versions)} of its adapter. They are kept apart.")
            for version, members in versions.items():
                tasks[f"{name}, adapter version {version}"] = _by_method(members, notes)
    return dict(sorted(tasks.items()))


def _env_of(result: Result) -> str:
    with suppress(EntityError):
        return canonical_env(result.config.env)
    return result.config.env


def _by_options(env: str, results: list[Result]) -> Iterable[list[Result]]:
    # Finding the defaults may import a built-in game, so it is done only where they can matter.
    defaults = {}
    if len({frozenset(result.config.env_arg) for result in results}) > 1:
        defaults = default_options(listed(env)[0])
    return _grouped(results, lambda result: _key([defaults | result.config.env_arg, result.remarks])).values()


def _by_method(results: list[Result], notes: list[str]) -> Methods:
    """Methods of one name are told apart by the settings in which they differ."""
    methods = {}
    for name, namesakes in _grouped(_with_common_origins(results), lambda result: name_of(result.config)).items():
        groups = _grouped(namesakes, lambda result: _key(_method_of(result))).values()
        all_settings = [_method_of(group[0]) for group in groups]
        differing = _differing_keys(all_settings)
        for group, settings in zip(groups, all_settings, strict=True):
            own = {key: settings[key] for key in differing if key in settings}
            methods[_named(name, own)] = _one_for_each_seed(group, notes)
    return dict(sorted(methods.items()))


def _differing_keys(tables: list[dict[str, Any]]) -> list[str]:
    differing = []
    for key in dict.fromkeys(key for table in tables for key in table):
        values = {_key(table.get(key, _ABSENT)) for table in tables}
        if len(values) > 1:
            differing.append(key)
    return differing


def _method_of(result: Result) -> dict[str, Any]:
    """The settings that decide what is learned, under dotted names. Those of the team's rivals are among them."""
    settings = _settings_of(result.config)
    for team, rival in result.rivals.items():
        settings |= {f"{team}.{key}": value for key, value in _settings_of(rival).items()}
    return settings


def _settings_of(config: TrainConfig) -> dict[str, Any]:
    settings = {key: value for key, value in config.to_dict().items() if key not in _NOT_OF_THE_METHOD | TABLES}
    settings["warmup"] = config.warmup or 0
    for table, parameters in _known_options(config).items():
        # An option that a run lacks is newer than the run, and its default is what the run did.
        options = {key: parameter.default for key, parameter in parameters.items()} | getattr(config, table)
        settings |= {f"{table}.{key}": value for key, value in options.items()}
    return settings


def _known_options(config: TrainConfig) -> dict[str, Mapping[str, Any]]:
    """The parameters that each table sets. Those of a user's own learner or network stay unknown."""
    options: dict[str, Mapping[str, Any]] = {"algo_arg": {}, "net_arg": {}, "policy_arg": {}}
    if config.algo in ALGORITHMS:
        options["algo_arg"] = ALGORITHMS[config.algo].settings()
        options["policy_arg"] = ALGORITHMS[config.algo].policy_settings()
    if not is_network_code(config.net):
        with suppress(EntityError):
            options["net_arg"] = network_options(config.net, bool(config.net_arg.get("recurrent")))
    return options


def _with_common_origins(results: list[Result]) -> Iterator[Result]:
    """A method's seeds may all start from one run, or each from its own, which `{seed}` then stands for.

    Where there are both kinds, seed 0 that starts from seed 0 is of both.
    """
    seeds_anywhere = _seeds_by_origin(results)
    for alike in _grouped(results, lambda result: _key(_method_of(_starting_from(None, result)))).values():
        seeds = _seeds_by_origin(alike)
        for result in alike:
            readings = _readings_of(result.config)
            literal, *patterns = readings
            candidates = [literal]
            if patterns:
                candidates.append(max(patterns, key=seeds.__getitem__))
            origins = [origin for origin in candidates if seeds[origin] > 1]
            if not origins:  # A lone seed is read as the runs of other methods are.
                origins = [max(readings, key=seeds_anywhere.__getitem__)]
            for origin in origins:
                yield _starting_from(origin, result)


def _starting_from(origin: str | None, result: Result) -> Result:
    return replace(result, config=replace(result.config, init_from=origin))


def _seeds_by_origin(results: list[Result]) -> Counter[str | None]:
    """How many different seeds each reading of `init_from` fits."""
    pairs = {(origin, result.config.seed) for result in results for origin in _readings_of(result.config)}
    return Counter(origin for origin, _ in pairs)


def _readings_of(config: TrainConfig) -> list[str | None]:
    """`init_from` as it is; then with `{seed}` for the seed's number in all places, and in each one."""
    if not config.init_from:
        return [None]
    path = os.path.normpath(config.init_from)
    number = re.compile(rf"(?<!\d){config.seed}(?!\d)")
    readings: list[str | None] = [path]
    if number.search(path):
        readings.append(number.sub("{seed}", path))
    for found in number.finditer(path):
        readings.append(path[: found.start()] + "{seed}" + path[found.end() :])
    return readings


def _one_for_each_seed(results: list[Result], notes: list[str]) -> list[Result]:
    """A repeated seed is no second sample. The run that got furthest stands for it."""

    def progress(result: Result) -> tuple[bool, bool, int]:
        return result.finished, bool(result.score), len(result.rows)

    kept = []
    for repeats in _grouped(results, lambda result: str(result.config.seed)).values():
        furthest, *others = sorted(repeats, key=progress, reverse=True)
        kept.append(furthest)
        notes += [f"{other.path} is left out, because it repeats {furthest.path}." for other in others]
    return kept


def _grouped(items: Iterable[Item], key: Callable[[Item], str]) -> dict[str, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _key(value: Any) -> str:
    """The same for 3 and 3.0, for a tuple and a list, and for any order of a table."""

    def as_json(other: Any) -> Any:
        return other.tolist() if hasattr(other, "tolist") else str(other)

    def as_number(digits: str) -> float:
        number = float(digits)
        return int(number) if number.is_integer() else number

    plain = json.loads(json.dumps(value, default=as_json), parse_float=as_number)
    return json.dumps(plain, sort_keys=True)


def _named(name: str, settings: Mapping[str, Any]) -> str:
    """Such as "ppo hpn (steps=1000)"."""
    if not settings:
        return name
    pairs = []
    for key, value in settings.items():
        if isinstance(value, str) and _LOOKS_LIKE_NO_TEXT.fullmatch(value):
            value = repr(value)
        pairs.append(f"{key}={value}")
    return f"{name} ({', '.join(pairs)})"

"""Sorting runs by task and by method. What counts is what a run did, not how it was spelled. No user's code runs."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from entity_envs import EntityError
from entity_envs.defaults import default_options
from entity_marl.settings.algorithms import ALGORITHMS
from entity_marl.settings.code import listed
from entity_marl.settings.config import MACHINE_SETTINGS, TrainConfig
from entity_marl.settings.resolving import canonical_env
from policies.networks.registry import is_network_code, network_options
from train.flat import flattened
from train.report.runs import Run, name_of, tell

_NOT_OF_THE_METHOD = {
    "env",
    "env_arg",
    "seed",
    "eval_episodes",
    "callback",
    "teams",
    "team_arg",
    "opponent",
    *MACHINE_SETTINGS,
}
_LOOKS_LIKE_NO_TEXT = re.compile(r"-?[\d.]+|True|False|None|[\[({].*")

Item = TypeVar("Item")
Methods = dict[str, list[Run]]
"""The runs of one task, by the name of their method. A method's runs differ only in their seed."""


def by_task(runs: Iterable[Run]) -> dict[str, Methods]:
    """A task is an environment with its options, in one version of its adapter. Its shortest spelling names it."""
    tasks = {}
    for env, of_env in _grouped(runs, lambda run: _id_of(run.config.env)).items():
        for alike in _by_options(env, of_env):
            options = dict(sorted(min((run.config.env_arg for run in alike), key=len).items()))
            name = ", ".join([_named(env, options), *alike[0].remarks])
            versions = _grouped(alike, lambda run: str(run.adapter_version))
            if len(versions) > 1:
                tell(f"{name} has runs from versions {' and '.join(versions)} of its adapter. They are kept apart.")
            for version, members in versions.items():
                tasks[f"{name}, adapter version {version}" if len(versions) > 1 else name] = _by_method(members)
    return dict(sorted(tasks.items()))


def _id_of(env: str) -> str:
    with suppress(EntityError):
        return canonical_env(env)
    return env


def _by_options(env: str, runs: list[Run]) -> Iterable[list[Run]]:
    # Finding the defaults may import a game, so it is done only where they can matter.
    defaults = default_options(listed(env)[0]) if len({frozenset(run.config.env_arg) for run in runs}) > 1 else {}
    return _grouped(runs, lambda run: _key([defaults | run.config.env_arg, run.remarks])).values()


def _by_method(runs: list[Run]) -> Methods:
    """Runs of one name are told apart by the settings in which they differ."""
    methods = {}
    for name, namesakes in _grouped(_with_common_origins(runs), lambda run: name_of(run.config)).items():
        groups = _grouped(namesakes, lambda run: _key(_settings_of(run.config))).values()
        all_settings = [_settings_of(group[0].config) for group in groups]
        keys = dict.fromkeys(key for settings in all_settings for key in settings)
        varied = [key for key in keys if len({_key(settings.get(key, ...)) for settings in all_settings}) > 1]
        for group, settings in zip(groups, all_settings, strict=True):
            methods[_named(name, {key: settings[key] for key in varied if key in settings})] = _one_for_each_seed(group)
    return dict(sorted(methods.items()))


def _settings_of(config: TrainConfig) -> dict[str, Any]:
    """An option that a run lacks is newer than the run, and its default is what the run did."""
    settings: dict[str, Any] = config.to_dict() | {"warmup": config.warmup or 0}
    tables = {}
    if algorithm := ALGORITHMS.get(config.algo):
        tables = {"algo_arg": algorithm.settings(), "policy_arg": algorithm.policy_settings()}
    if not is_network_code(config.net):
        with suppress(EntityError):
            tables["net_arg"] = network_options(config.net, bool(config.net_arg.get("recurrent")))
    for table, options in tables.items():
        settings[table] = {key: option.default for key, option in options.items()} | settings[table]
    rivals = {f"{team}.{key}": x for team, rival in config.team_arg.items() for key, x in _settings_of(rival).items()}
    return flattened({key: value for key, value in settings.items() if key not in _NOT_OF_THE_METHOD}) | rivals


def _with_common_origins(runs: list[Run]) -> Iterable[Run]:
    """A method's seeds may all start from one run, or each from its own, which `{seed}` then stands for.

    Where there are both kinds, seed 0 that starts from seed 0 is of both.
    """
    anywhere = _seeds_by_origin(runs)
    for alike in _grouped(runs, lambda run: _key(_settings_of(replace(run.config, init_from=None)))).values():
        seeds = _seeds_by_origin(alike)
        for run in alike:
            literal, *patterns = readings = _readings_of(run.config)
            best = sorted(patterns, key=seeds.__getitem__, reverse=True)[:1]
            shared = [origin for origin in (literal, *best) if seeds[origin] > 1]
            for origin in shared or [max(readings, key=anywhere.__getitem__)]:
                yield replace(run, config=replace(run.config, init_from=origin))


def _seeds_by_origin(runs: list[Run]) -> Counter[str | None]:
    pairs = {(origin, run.config.seed) for run in runs for origin in _readings_of(run.config)}
    return Counter(origin for origin, _ in pairs)


def _readings_of(config: TrainConfig) -> list[str | None]:
    """`init_from` as it is; then with `{seed}` for the seed's number in all places, and in each one."""
    if not config.init_from:
        return [None]
    path, number = os.path.normpath(config.init_from), re.compile(rf"(?<!\d){config.seed}(?!\d)")
    singly = [f"{path[: found.start()]}{{seed}}{path[found.end() :]}" for found in number.finditer(path)]
    return [path, number.sub("{seed}", path), *singly] if singly else [path]


def _one_for_each_seed(runs: list[Run]) -> list[Run]:
    """A repeated seed is no second sample. The run that got furthest stands for it."""
    kept: dict[int, Run] = {}
    for run in sorted(runs, key=lambda run: (run.config.seed, not run.finished, not run.score, -len(run.rows))):
        if (first := kept.setdefault(run.config.seed, run)) is not run:
            tell(f"{run.path} is left out, because it repeats {first.path}.")
    return list(kept.values())


def _grouped(items: Iterable[Item], key: Callable[[Item], str]) -> dict[str, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _key(value: Any) -> str:
    """The same for 3 and 3.0, for a tuple and a list, and for any order of a table."""
    text = json.dumps(value, default=lambda other: other.tolist() if hasattr(other, "tolist") else str(other))
    plain = json.loads(text, parse_float=lambda digits: int(x) if (x := float(digits)).is_integer() else x)
    return json.dumps(plain, sort_keys=True)


def _named(name: str, settings: Mapping[str, Any]) -> str:
    shown = [
        f"{key}={value!r}" if isinstance(value, str) and _LOOKS_LIKE_NO_TEXT.fullmatch(value) else f"{key}={value}"
        for key, value in settings.items()
    ]
    return f"{name} ({', '.join(shown)})" if shown else name

"""A program written against a release keeps working."""

import json
import pkgutil
from pathlib import Path

import pytest

import entity_envs
import policies
from tests.released.interface import flags_of, options_of_network, parameters_of

RELEASES = sorted(Path(__file__).parent.glob("*/interface.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.parent.name)
def released(request):
    return json.loads(request.param.read_text())


def breaks(old, new):
    """How a call that fitted the `old` parameters could fail, or mean something else, with the `new`."""
    by_position = [[name for name, (kind, _) in each.items() if kind != "KEYWORD_ONLY"] for each in (old, new)]
    if by_position[1][: len(by_position[0])] != by_position[0]:
        yield f"takes {by_position[1]} by position, not {by_position[0]}"
    for name, (kind, default) in old.items():
        if name not in new or (new[name][0] == "POSITIONAL_ONLY" != kind):
            yield f"has no keyword {name}"
        elif default is not None and new[name][1] != default:
            yield f"has {name}={new[name][1]}, not {default}"
    yield from (f"now needs {name}" for name, (_, default) in new.items() if name not in old and default is None)


@pytest.mark.parametrize(
    "changed",
    [lambda b, a=1: 0, lambda a, b=2: 0, lambda a: 0, lambda a, *, b=1: 0, lambda a, b=1, *, c: 0, lambda a, /, b=1: 0],
)
def test_each_kind_of_break_is_noticed(changed):
    old = parameters_of(lambda a, b=1: 0)
    assert list(breaks(old, parameters_of(changed)))
    assert not list(breaks(old, parameters_of(lambda a=0, b=1, c=2: 0)))


def test_functions_classes_and_methods_take_what_they_took(released):
    found = [
        f"{name} {problem}"
        for name, old in released["signatures"].items()
        for problem in breaks(old, parameters_of(pkgutil.resolve_name(name)))
    ]
    # MAPPO and MADDPG inherited that keyword from SB3, but always raised a TypeError for it.
    assert [problem for problem in found if not problem.endswith("support_multi_env")] == []


def test_every_flag_is_still_there(released):
    for command, flags in released["flags"].items():
        assert set(flags) <= set(flags_of(command)), command


def test_networks_keep_their_options_and_defaults(released):
    for name, forms in released["networks"].items():
        for recurrent, options in zip((False, True), forms, strict=True):
            assert options.items() <= options_of_network(name, recurrent).items(), name


def test_names_and_constants_stay(released):
    assert set(released["environments"]) <= set(entity_envs.env_ids())
    assert released["paper_settings"] == policies.PAPER_SETTINGS

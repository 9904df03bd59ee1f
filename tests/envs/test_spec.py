import copy
import json
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

from entity_envs import EntityError, EntitySpec, Group, Invariant, Pooled, Targeted, make_vec, spec_of
from entity_envs.random_play import random_legal_actions
from entity_envs.spaces import EntitySpace
from tests.envs.toys import Solo, solo, squad, toy_spec

ONE = Group(1, ["x"])
SPEC = EntitySpec(
    ["speed"],
    {"items": Group(2, ["x", "y"]), "type": Group(0, [])},
    [
        Invariant("move", 2, ["left", "right"]),
        Targeted("use", "items", 2),
        Targeted("name", "type"),
        Pooled("throw", "items"),
    ],
    team="items",
    n_agents=2,
)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Group(-1, []), "slots.*-1"),
        (lambda: Group(2.5, []), "slots.*2.5"),
        (lambda: Group(1, "xy"), "list of names"),
        (lambda: Group(1, ["x", "x"]), "repeat 'x'"),
        (lambda: Invariant("move", 0), "size of action 'move'"),
        (lambda: Invariant("move", 2, ["left"]), "size 2 but 1 labels"),
        (lambda: EntitySpec(own=3), "list of names"),
        (lambda: EntitySpec(groups=[ONE]), "must be a dict"),
        (lambda: EntitySpec(groups={"foes": (1, ["x"])}), "'foes' must be a Group"),
        (lambda: EntitySpec(groups={"own": ONE}), "'own' clashes"),
        (lambda: EntitySpec(groups={"action": ONE}), "'action' clashes"),
        (lambda: EntitySpec(groups={"a": ONE, "a_mask": ONE}), "'a_mask' clashes"),
        (lambda: EntitySpec(actions=Invariant("move")), "must be a list"),
        (lambda: EntitySpec(actions=["move"]), "Invariant, Targeted, Paired or Pooled"),
        (lambda: EntitySpec(actions=[Invariant("a"), Invariant("a")]), "repeat 'a'"),
        (lambda: EntitySpec([], {"foes": ONE}, [Targeted("hit", "foe")]), "Did you mean 'foes'"),
        (lambda: EntitySpec([], {"foes": ONE}, team="us"), "Choose from: foes"),
        (lambda: EntitySpec(n_agents=0), "n_agents"),
    ],
)
def test_a_bad_spec_is_refused_with_the_cause(build, message):
    with pytest.raises(EntityError, match=message):
        build()


def test_actions_lie_end_to_end_and_row_by_row():
    assert SPEC.action_names() == [
        "move: left",
        "move: right",
        "use: 0 items[0]",
        "use: 1 items[0]",
        "use: 0 items[1]",
        "use: 1 items[1]",
        "throw (pooled over items)",
    ]
    assert list(SPEC.action_slices.values()) == [slice(0, 2), slice(2, 6), slice(6, 6), slice(6, 7)]
    assert SPEC.n_actions == 7


def test_json_round_trip():
    restored = EntitySpec.from_dict(json.loads(json.dumps(SPEC.to_dict())))
    assert (restored, hash(restored), restored.n_agents) == (SPEC, hash(SPEC), 2)


def test_differences_ignore_counts_but_not_names():
    assert toy_spec(3).differences(toy_spec(7)) == []
    renamed = replace(toy_spec(), groups={"foes": Group(3, ["health", "x"])})
    assert "features of 'foes'" in toy_spec().differences(renamed)[0]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda space: pickle.loads(pickle.dumps(space))])
def test_a_space_keeps_its_spec(clone):
    space = EntitySpace(SPEC, discrete=True)
    assert clone(space) == space
    assert spec_of(clone(space)) == SPEC
    assert clone(space).sample() in space


def test_spaces_of_equal_shape_differ_by_feature_name():
    assert EntitySpace(SPEC) != EntitySpace(replace(SPEC, own=["fuel"]))


def test_a_sample_has_a_legal_action():
    space = EntitySpace(EntitySpec(actions=[Invariant("wait")]), discrete=True)
    space.seed(0)
    assert all(space.sample()["action_mask"].any() for _ in range(20))


def test_random_actions_cover_exactly_the_legal_ones():
    mask = np.tile(np.int8([0, 1, 0, 1]), (50, 1))
    assert set(random_legal_actions(mask, np.random.default_rng(0))) == {1, 3}


def test_spec_of():
    assert spec_of(solo()) == spec_of(squad()) == spec_of(make_vec(squad)) == toy_spec()
    for source in (Solo(), spaces.Dict(dict(solo().observation_space))):
        with pytest.raises(EntityError, match="carries no EntitySpec"):
            spec_of(source)


def test_importing_loads_no_torch():
    code = "import sys, entity_envs; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

"""A row's past is that of the same entity. Where that can't be told, the earlier rows are a group of their own."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_equal

from entity_envs import Block, EntityError, EntitySpec, Grid, Group, Layout, Skip, Table, make_vec, spec_of, wrap
from entity_envs.vector.additions import Additions
from tests.envs.toys import Solo, solo, squad, to_entities, toy_spec

SORTED = {
    "particles/navigation": {"N": 8},
    "particles/predator_prey": {"N": 15},
    "particles/simple_spread": {"radius": 1.0},
    "mpe/simple_tag": {"num_agent_neighbors": 2},
    "mpe/collect_treasure": {},
}


def packed(stable=True):
    spec = toy_spec()
    return wrap(Solo(), replace(spec, groups={"foes": replace(spec.groups["foes"], stable=stable)}), to_entities)


@pytest.mark.parametrize("env", SORTED)
def test_rows_that_are_sorted_by_distance_keep_their_past_apart(env):
    options = SORTED[env] | {"max_cycles": 3}
    venv, plain = make_vec(env, 1, 0, options, frames=3), make_vec(env, 1, 0, options)
    group = "collectors" if "treasure" in env else "allies"
    assert spec_of(venv).groups[group].features == spec_of(plain).groups[group].features
    obs, frames = venv.reset(), [plain.reset()]
    for _ in range(2):
        actions = frames[-1]["action_mask"].argmax(1) + 1
        obs = venv.step(actions)[0]
        frames.append(plain.step(actions)[0])
    for name, frame in zip([f"{group}[-2]", f"{group}[-1]", group], frames, strict=True):
        assert_equal((obs[name], obs[f"{name}_mask"]), (frame[group], frame[f"{group}_mask"]))
    assert not venv.step(actions)[0][f"{group}[-1]_mask"].any()


def test_rows_that_keep_their_slots_keep_their_past_in_them():
    options = {"num_agent_neighbors": 1, "knn_mode": "masked"}
    assert "dx[-1]" in spec_of(make_vec("particles/simple_spread", env_kwargs=options, frames=2)).features["allies"]


@pytest.mark.parametrize("blocks", [[Block("own"), Skip(3), Grid((1, 3, 1), {"foes": [0]})], [Table("foes")]])
def test_a_grids_and_a_tables_rows_are_not_stable(blocks):
    env = wrap(Solo(), EntitySpec(["x", "y"], {"foes": Group(3, ["dx", "dy"])}), Layout(blocks))
    assert not EntitySpec.from_dict(spec_of(env).to_dict()).groups["foes"].stable
    assert list(spec_of(make_vec(lambda: env, frames=2)).groups) == ["foes", "foes[-1]"]


@pytest.mark.parametrize("history", [{"frames": 2}, {"last_action": True}])
def test_a_list_that_changes_its_length_is_refused_unless_it_is_declared(history):
    venv = make_vec(packed, **history)
    venv.reset()
    with pytest.raises(EntityError, match=r"frames .* 3 rows and then 2.*stable=False"):
        venv.step(np.zeros(1, int))

    venv = make_vec(packed, env_kwargs={"stable": False}, **history)
    before = venv.reset()
    obs = venv.step(np.array([4]))[0]  # It attacks the third foe, which is then out of sight.
    assert_equal(obs["foes[-1]"][..., :2], before["foes"])
    assert obs.keys() == venv.observation_space.keys()
    if "last_action" in history:
        assert obs["foes[-1]"][0, :, 2].tolist() == [0, 0, 1]


def test_an_agent_out_of_play_sees_no_earlier_rows():
    info = make_vec(squad).info
    spec = replace(info.observation_space.spec, groups={"foes": Group(3, ["x", "health"], stable=False)})
    additions = Additions(replace(info, observation_space=info.observation_space.with_spec(spec)), (), (2, False))
    venv = make_vec(squad, env_kwargs={"deaths": {"red_1": 1}})
    venv.reset()
    additions.show(venv.obs, np.ones(1, bool))
    actions = np.zeros((1, 3), int)
    assert additions.show_step(actions, venv.advance(actions)).obs["foes[-1]_mask"].sum(-1).tolist() == [[3, 0, 3]]


def test_a_policy_that_has_its_frames_in_the_rows_is_still_shown_them():
    venv = make_vec("particles/navigation", frames=2, frames_in_rows=True)
    assert list(spec_of(venv).groups) == ["landmarks", "allies"]
    info = make_vec("particles/navigation").info
    for trained_on in (spec_of(venv), spec_of(make_vec("particles/navigation", frames=2))):
        assert Additions.like(trained_on, info).info.observation_space.spec == trained_on
    venv = make_vec(solo, frames=2, frames_in_rows=True)
    venv.reset()
    assert venv.step(np.zeros(1, int))[0]["foes_mask"].tolist() == [[1, 1, 0]]

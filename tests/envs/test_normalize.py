import itertools
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from stable_baselines3.common.vec_env import DummyVecEnv, sync_envs_normalization

from entity_envs import EntityError, EntityNormalize, EntitySpec, Group, make_vec, wrap
from entity_envs.spaces import concatenate, take
from tests.envs.toys import LAYOUT, Solo, Squad, solo, squad, toy_spec


def run(venv, n_steps=11):
    """The observations of a run, [steps x slots, ...]."""
    return concatenate([venv.reset()] + [venv.step(np.zeros(venv.num_envs, int))[0] for _ in range(n_steps)])


def worlds(**options):
    return make_vec(squad, 4, seed=0, env_kwargs={"deaths": {"red_1": 2}, **options})


@pytest.fixture
def trained():
    venv = EntityNormalize(worlds())
    run(venv)
    venv.training = False
    return venv


def test_statistics_are_those_of_visible_rows_and_living_agents(trained):
    raw = run(worlds())
    rows = {"own": raw["own"][raw["alive"][:, 0] == 1], "foes": raw["foes"][raw["foes_mask"] == 1]}
    for key, values in rows.items():
        assert_allclose(trained.obs_rms[key].mean, values.mean(0), rtol=1e-3)
        assert_allclose(trained.obs_rms[key].var, values.var(0), rtol=1e-3)


def test_flags_are_untouched_and_the_rest_can_be_undone(trained):
    raw = run(worlds())
    obs = trained.normalize_obs(raw)
    for key in ("foes_mask", "action_mask", "alive", "agent_id"):
        assert_equal(obs[key], raw[key], strict=True)
    assert all(take(obs, slot) in trained.observation_space for slot in range(12))
    assert_allclose(obs["foes"][raw["foes_mask"] == 1].std(0), 1, rtol=1e-2)
    assert not obs["foes"][raw["foes_mask"] == 0].any()
    assert not obs["own"][raw["alive"][:, 0] == 0].any()
    assert_allclose(trained.unnormalize_obs(obs)["foes"], raw["foes"], rtol=1e-5)


def test_it_commutes_with_reordering(trained):
    def reorder(obs):
        return obs | {key: obs[key][:, [2, 0, 1]] for key in ("foes", "foes_mask")}

    raw = run(worlds())
    assert_equal(trained.normalize_obs(reorder(raw)), reorder(trained.normalize_obs(raw)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("garbage", [np.nan, np.inf, 3e38])
def test_hidden_rows_count_for_nothing(garbage):
    def observed(filler):
        def read(raw):
            return {"own": raw[:2], "foes": [raw[2:4] / 100, [filler] * 2], "foes_mask": [1, 0]}

        return run(EntityNormalize(make_vec(lambda: wrap(Solo(), toy_spec(), read), 2, seed=0)))

    assert_equal(observed(garbage), observed(0))


@pytest.mark.filterwarnings("error")
def test_empty_groups():
    spec = EntitySpec([], {"items": Group(2, []), "none": Group(0, ["x"]), "unseen": Group(1, ["x"])})
    entities = {"items": [[]], "none": [], "unseen": []}
    obs = run(EntityNormalize(make_vec(lambda: wrap(Solo(), spec, lambda raw: entities))))
    assert_equal(obs["unseen"], 0)


def test_the_terminal_observation_and_rewards_are_normalised(trained):
    run(trained, 3)
    _, rewards, _, infos = trained.step(np.zeros(12, int))
    own = trained.obs_rms["own"]
    assert_allclose(infos[0]["terminal_observation"]["own"][0], (4 - own.mean[0]) / own.var[0] ** 0.5, 1e-5)
    assert_allclose(rewards, 4 / trained.ret_rms.var**0.5, 1e-5)


def test_the_state_has_statistics_of_its_own():
    venv = EntityNormalize(worlds())
    state = {"own": np.float32([[1], [3]]), "team": np.ones((2, 3, 1)), "team_mask": np.ones((2, 3))}
    assert_allclose(venv.normalize_state(state, update=True)["own"], [[-1], [1]], atol=1e-3)
    assert not venv.obs_rms["own"].mean.any()


@pytest.mark.parametrize("route", ["pickle", "arrays", "sync"])
def test_statistics_transfer_to_another_size(trained, route, tmp_path):
    larger = {"agents": list("abcde"), "n_foes": 6}
    if route == "pickle":
        trained.save(tmp_path / "stats.pkl")
        venv = EntityNormalize.load(tmp_path / "stats.pkl", worlds(**larger))
    else:
        venv = EntityNormalize(worlds(**larger), training=False)
        venv.set_statistics(trained.statistics()) if route == "arrays" else sync_envs_normalization(trained, venv)
    assert venv.observation_space["foes"].shape == (6, 2)
    assert_equal(run(venv), trained.normalize_obs(run(worlds(**larger))))
    assert_equal(venv.statistics(), trained.statistics())


def test_a_state_that_is_new_at_loading_is_normalised(tmp_path):
    EntityNormalize(DummyVecEnv([solo])).save(tmp_path / "stats.pkl")
    assert "state/team" in EntityNormalize.load(tmp_path / "stats.pkl", worlds()).obs_rms


def test_other_features_are_refused(trained, tmp_path):
    trained.save(tmp_path / "stats.pkl")
    other = make_vec(lambda: wrap(Squad(), replace(toy_spec(), own=["time", "fuel"]), LAYOUT))
    with pytest.raises(EntityError, match="fuel"):
        EntityNormalize.load(tmp_path / "stats.pkl", other)
    with pytest.raises(EntityError, match="'foes'"):
        trained.set_statistics(trained.statistics() | {"foes.mean": np.zeros(3)})


def test_a_small_deviation_is_found_around_a_large_mean():
    values = itertools.cycle([9_999, 10_001])
    venv = EntityNormalize(make_vec(lambda: wrap(Solo(), EntitySpec(["far"]), lambda _: {"own": [next(values)]}), 2))
    assert venv.reset()["own"].ravel().tolist() == pytest.approx([-1, 1])

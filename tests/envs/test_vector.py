import multiprocessing
from contextlib import closing

import numpy as np
import pytest
from numpy.testing import assert_equal
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecCheckNan, VecVideoRecorder

from entity_envs import EntityError, env_ids, make, make_vec, registry, spec_of, wrap
from entity_envs.vector.workers import WorkerError
from tests.envs.toys import LAYOUT, Solo, Squad, solo, squad, to_entities, toy_spec

OPTIONS = {"deaths": {"red_1": 2}, "render_mode": "rgb_array"}


def run(venv, n_steps):
    venv.reset()
    return [venv.step(np.zeros(venv.num_envs, int)) for _ in range(n_steps)]


@pytest.fixture(scope="module", params=[0, 2], ids=["in_process", "workers"])
def venv(request):
    with closing(make_vec(squad, 3, env_kwargs=OPTIONS, n_workers=request.param)) as venv:
        yield venv


@pytest.mark.parametrize("factory", [solo, squad])
@pytest.mark.parametrize("ends", [False, True])
def test_only_a_time_limit_is_bootstrapped(factory, ends):
    venv = make_vec(factory, 2, env_kwargs={"ends": ends})
    obs, _, dones, infos = run(venv, 4)[-1]
    assert dones.dtype == bool and dones.all()
    assert [info["TimeLimit.truncated"] for info in infos] == [not ends] * venv.num_envs
    assert all(info["terminal_observation"]["own"][0] == 4 for info in infos)
    assert not obs["own"][:, 0].any()
    assert venv.finished[1] == (1, 10, 4, True if ends and factory is squad else None)


def test_worlds_end_apart_and_the_dead_end_with_theirs(venv):
    venv.set_attr("limit", 3, indices=[-1])
    venv.with_state = True
    steps = run(venv, 3)
    venv.set_attr("limit", 4)
    obs, rewards, dones, infos = steps[-1]
    assert not steps[1][2].any()
    assert dones.tolist() == [False] * 6 + [True] * 3
    assert rewards.tolist() == [3] * 9
    assert obs["alive"][:, 0].tolist() == [1, 0, 1, 1, 0, 1, 1, 1, 1]
    assert infos[7]["terminal_observation"]["alive"] == 0
    assert [info["episode"] for info in infos if "episode" in info] == [{"r": 6, "l": 3}]
    assert venv.state()["own"].tolist() == [[3], [3], [0]]
    assert venv.last_step.state["own"].tolist() == [[3], [3], [0]]
    assert venv.last_step.final_state["own"].tolist() == [[3], [3], [3]]
    assert venv.last_step.final_obs["own"][:, 0, 0].tolist() == [3, 3, 3]


def test_worlds_are_the_same_for_any_number_of_workers(venv):
    venv.seed(7)
    assert_equal(run(venv, 9), run(make_vec(squad, 3, seed=7, env_kwargs=OPTIONS), 9))


def test_worlds_differ_between_slots_episodes_and_neighbouring_seeds():
    luck = [obs["own"][:, 1] for seed in (0, 1) for obs, *_ in run(make_vec(squad, 4, seed), 8)]
    assert len(np.unique(luck)) == np.size(luck)


def test_the_whole_interface(venv):
    venv.set_options({"level": 2})
    obs = venv.reset()
    assert venv.get_attr("options") == [{"level": 2}] * 9
    assert venv.has_attr("limit") and not venv.has_attr("nothing")
    venv.set_attr("label", "middle", indices=4)
    assert venv.get_attr("label", [3, 5]) == ["middle"] * 2
    assert venv.env_method("game_action", "red_0", action=3, indices=[0, 8]) == [3, 3]
    assert venv.env_is_wrapped(Squad) == [True] * 9
    assert venv.env_is_wrapped(Solo, 0) == [False]
    wrapped = VecCheckNan(venv)  # A VecMonitor would have the workers import torch.
    assert is_masking_supported(wrapped)
    assert_equal(get_action_masks(wrapped), obs["action_mask"])


def test_box_actions_reach_their_own_agents():
    venv = make_vec(squad, 2, env_kwargs={"continuous": True})
    venv.reset()
    venv.step(np.arange(12).reshape(6, 2) / 16)
    assert venv.get_attr("received", 3)[0][0]["red_1"].tolist() == [8 / 16, 9 / 16]
    assert not is_masking_supported(venv)


def test_video(venv, tmp_path):
    from moviepy import VideoFileClip

    run(VecVideoRecorder(venv, str(tmp_path), lambda step: step == 0, video_length=3), 3)
    with VideoFileClip(next(tmp_path.glob("*.mp4"))) as clip:
        assert [frame[0, 0, 0] for frame in clip.iter_frames()] == pytest.approx([0, 40, 80, 120], abs=8)


def test_stock_ppo_seeds_it_and_counts_the_episodes_of_a_world():
    def train():
        model = PPO("MultiInputPolicy", make_vec(solo, 2), n_steps=8, batch_size=16, n_epochs=1, seed=0)
        return model.learn(16)

    first, second = train(), train()
    assert_equal(first.rollout_buffer.observations, second.rollout_buffer.observations)
    assert list(first.ep_info_buffer) == [{"r": 10, "l": 4}] * 4


def test_an_empty_mask_names_the_agent_unless_the_episode_is_over():
    def stuck_at(time):
        def read(raw):
            return to_entities(raw) | {"action_mask": [raw[0] != time] * 5}

        return wrap(Squad(), toy_spec(), {"red_0": LAYOUT, "red_1": LAYOUT, "red_2": read})

    run(make_vec(stuck_at, env_kwargs={"time": 4}), 5)
    with pytest.raises(EntityError, match="action_mask of agent 'red_2' is all zeros"):
        run(make_vec(stuck_at, env_kwargs={"time": 2}), 5)


def test_an_error_keeps_its_type_and_leaves_the_worlds_usable(venv):
    with pytest.raises(KeyError, match="no such unit"):
        venv.env_method("misbehave", "raise")
    with pytest.raises(Exception, match="left and right"):
        venv.env_method("misbehave", "awkward")
    venv.reset()
    with pytest.raises(EntityError, match="Action 9 of agent 'red_0'"):
        venv.step(np.array([9] + [0] * 8))
    assert run(venv, 1)[0][1].tolist() == [1] * 9


@pytest.mark.parametrize(("how", "message"), [("die", "died with exit code 3"), ("hang", "gave no answer")])
def test_a_lost_worker_is_named_and_no_process_is_left(how, message):
    before = set(multiprocessing.active_children())
    venv = make_vec(squad, 3, n_workers=2, worker_timeout=0.5 if how == "hang" else 60)
    with pytest.raises(WorkerError, match=rf"worlds \[2\] {message}"):
        venv.env_method("misbehave", how, indices=8)
    assert set(multiprocessing.active_children()) == before
    venv.close()


def test_a_factory_that_fails_in_a_worker_raises_here():
    with pytest.raises(EntityError, match="carries no EntitySpec"):
        make_vec(Solo, n_workers=1)


def test_misuse_is_refused():
    game = Squad()
    with pytest.raises(EntityError, match="same environment twice"):
        make_vec(lambda: wrap(game, toy_spec(), LAYOUT), 2)
    with pytest.raises(EntityError, match="an id or a function"):
        make_vec(squad())
    with pytest.raises(EntityError, match="n_worlds must be a whole number of at least 1"):
        make_vec(squad, 0)
    with pytest.raises(EntityError, match="no entity state"):
        make_vec(solo).state()


def test_a_factory_id():
    assert spec_of(make_vec("tests.envs.toys:squad", env_kwargs={"n_foes": 5})) == toy_spec(5)
    with pytest.raises(EntityError, match="Did you mean 'solo'"):
        make("tests.envs.toys:sollo")
    with pytest.raises(EntityError, match="Can't import 'no_such_module'"):
        make("no_such_module:make")


def test_a_built_in_id_ignores_case_and_suggests_the_near_match(tmp_path, monkeypatch):
    (tmp_path / "toy_family.py").write_text("names = lambda: ['duel']\nmake = lambda name, **kw: (name, kw)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "FAMILIES", {"toy": "toy_family"})
    assert env_ids() == ["toy/duel"]
    assert make("Toy/Duel", size=2) == ("duel", {"size": 2})
    with pytest.raises(EntityError, match="Did you mean 'toy/duel'"):
        make("toy/dual")

"""The collector, and the normaliser inside a policy."""

import warnings
from copy import copy, deepcopy
from dataclasses import fields, replace

import numpy as np
import pytest
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import VecCheckNan, VecEnvWrapper, VecMonitor, VecNormalize

import policies
from entity_envs import EntityError, EntityNormalize, make_vec, spec_of
from entity_envs.spaces import EntitySpace
from entity_envs.vector.normalizer import Normalizer
from entity_envs.vector.vec_env import EntityVecEnv
from entity_envs.vector.worlds import Worlds
from policies import IPPO, MADDPG, MAPPO, QMIX, VDN, MaskedDQN
from policies.kernels import plain_torch
from policies.team.common.experience import as_tensors
from policies.team.common.rollout import stacked_view
from tests.policies.learners import every_learner, quick_model, spread
from tests.policies.skirmish import skirmish, stored_batch
from tests.policies.tasks import scripted
from tests.policies.test_team_api import Changed

NORMALIZING = {"normalize_obs": True}


def weights_after(learner, env, steps=120, **changes):
    return quick_model(learner, env, **changes).learn(steps).policy.state_dict()


@every_learner
@pytest.mark.sampled(2)
def test_reading_the_worlds_directly_equals_stepping_through_wrappers(learner):
    direct, wrapped = (weights_after(learner, env) for env in (skirmish(), VecMonitor(skirmish())))
    th.testing.assert_close(direct, wrapped, atol=0, rtol=0)


def test_no_dict_is_made_for_an_agent_unless_a_callback_reads_it(monkeypatch):
    def seen_by_callbacks(env):
        seen = []
        quick_model(MAPPO, env).learn(1, lambda shown, _: seen.append(dict(shown)) or True)
        return [[step["new_obs"], step["actions"], step["rewards"], step["dones"], step["infos"][:]] for step in seen]

    direct, wrapped = seen_by_callbacks(spread()), seen_by_callbacks(VecCheckNan(spread()))
    np.testing.assert_equal([[*step[:4], list(step[4])] for step in direct], wrapped)
    monkeypatch.setattr(EntityVecEnv, "infos_per_seat", lambda *_: pytest.fail("nobody asked for infos"))
    assert len(quick_model(MAPPO, spread()).learn(1).ep_info_buffer) == 8


class Foreign:
    """An array that offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Converted(Worlds):
    def __init__(self, worlds, convert):
        self.inner, self.convert, self.n_worlds, self.info = worlds, convert, worlds.n_worlds, worlds.info

    def converted(self, part):
        if isinstance(part, dict):
            return {key: self.convert(array) for key, array in part.items()}
        return None if part is None else self.convert(part)

    def reset(self, seeds, options):
        return self.converted(self.inner.reset(seeds, options))

    def step(self, actions, with_state=False):
        assert th.is_tensor(actions) == (self.convert is th.as_tensor)
        step = self.inner.step(np.asarray(actions), with_state)
        return type(step)(*(self.converted(getattr(step, part.name)) for part in fields(step)))

    def state(self):
        return self.converted(self.inner.state())

    def render(self):
        return []


@pytest.mark.parametrize("learner", [MAPPO, QMIX, MADDPG, PPO])
@pytest.mark.parametrize("convert", [th.as_tensor, Foreign])
def test_worlds_may_give_any_arrays_that_speak_dlpack(learner, convert):
    convert = (lambda array: th.as_tensor(array)) if learner is PPO and convert is th.as_tensor else convert
    settings = {"batch_size": 60} if learner is PPO else {}
    foreign = weights_after(learner, EntityVecEnv(Converted(spread().worlds, convert)), **settings)
    th.testing.assert_close(foreign, weights_after(learner, spread(), **settings), atol=0, rtol=0)


@pytest.mark.parametrize("disturb", [lambda env: env.reset(), lambda env: env.step(np.zeros(12, int))])
def test_episodes_start_anew_after_someone_else_has_played_on_the_worlds(disturb):
    model = quick_model(VDN, spread()).learn(36)
    disturb(model.env)
    model.learn(120, reset_num_timesteps=False)
    assert [episode.n_rows for episode in model.replay_buffer.episodes] == [6] * 8


def test_a_rollout_that_a_callback_disturbs_is_cut_there_as_by_a_time_limit():
    model = IPPO(
        "EntityPolicy", scripted([1, 2, 4]), n_steps=4, gamma=0.5, gae_lambda=1, policy_kwargs={"scale_rewards": False}
    )
    [head] = model.policy.critic.network.heads.children()
    head.weight.data.zero_(), head.bias.data.fill_(8)
    model.learn(10, lambda *_: (model.num_timesteps == 2 and model.env.reset(), model.num_timesteps < 8)[1])
    returns, _ = model.learner.estimate_returns(stacked_view(model.learner.rollout), waits=None)
    assert returns[:, 0, 0].tolist() == [1 + 4, 1 + 1 + 1, 2 + 2, 4]


@pytest.mark.parametrize("plain", [False, True])
def test_the_module_normalises_as_the_wrapper_does(plain):
    worlds = EntityNormalize(skirmish(), clip_obs=1.5)
    normalizer, obs = Normalizer(spec_of(worlds), clip=1.5), worlds.reset()
    with plain_torch() if plain else warnings.catch_warnings():
        for _ in range(9):
            normalizer.update(raw := as_tensors(worlds.get_original_obs()))
            th.testing.assert_close(normalizer(raw), as_tensors(obs), atol=1e-4, rtol=0)
            obs = worlds.step(obs["action_mask"].argmax(-1))[0]
    normalizer.update(as_tensors(worlds.get_original_obs()))
    for name, array in normalizer.statistics().items():
        np.testing.assert_allclose(array, worlds.statistics()[name], atol=1e-5, strict=True)


@pytest.mark.parametrize("learner", [MAPPO, QMIX, MADDPG])
@pytest.mark.parametrize("with_state", [True, False])
def test_a_policys_own_normaliser_learns_as_the_wrapper_does(learner, with_state):
    inside = weights_after(learner, skirmish(with_state=with_state), policy_kwargs=NORMALIZING)
    outside = weights_after(learner, EntityNormalize(skirmish(with_state=with_state), norm_reward=False))
    th.testing.assert_close({key: inside[key] for key in outside}, outside, atol=2e-3, rtol=0)
    assert inside["normalizer.features.of_own.moments"][0, 0] > 50


@pytest.mark.parametrize(
    ("wrap", "policy_kwargs"),
    [
        (lambda env: env, NORMALIZING),
        (lambda env: EntityNormalize(env, clip_obs=1, clip_reward=0.1), {}),
        (lambda env: VecMonitor(EntityNormalize(VecCheckNan(env))), {}),
    ],
)
def test_replay_holds_raw_values_and_a_batch_is_read_by_the_latest_statistics(wrap, policy_kwargs):
    def collected(env, **changes):
        return quick_model(QMIX, env, exploration_final_eps=1, **changes).learn(120)

    model = collected(wrap(spread()), policy_kwargs=policy_kwargs)
    raw = stored_batch(model)
    th.testing.assert_close(raw, stored_batch(collected(spread())), atol=0, rtol=0)
    read, wrapper = model.learner.read_batch(raw), model.get_vec_normalize_env()
    if wrapper:
        np.testing.assert_allclose(read.reward, wrapper.normalize_reward(raw.reward.numpy()))
    statistics = (wrapper or model.policy.normalizer).statistics()
    # The features are two vectors, each of which gets one scale and no more.
    square = (statistics["own.var"] + statistics["own.mean"] ** 2).reshape(2, 2).mean(1).repeat(2)
    np.testing.assert_allclose(read.obs["own"], raw.obs["own"].numpy() / square**0.5, atol=1e-4)


def test_what_a_wrapper_above_the_normaliser_changes_is_kept():
    def change(obs, rewards, dones, infos):
        return obs | {"own": np.ones_like(obs["own"])}, np.ones_like(rewards), dones, infos

    worlds = EntityNormalize(spread())
    model = quick_model(VDN, Changed(worlds, change)).learn(12)
    th.testing.assert_close(model.learner.read(model.collector.view).obs["own"], th.ones(4, 3, 4), atol=1e-4, rtol=0)
    worlds.training = False
    batch = model.learner.read_batch(stored_batch(model.learn(60)))
    assert batch.reward[batch.rows].flatten().tolist() == pytest.approx([1] * 20)


class Widened(VecEnvWrapper):
    """Each agent gets one more feature."""

    def __init__(self, venv):
        spec = spec_of(venv)
        super().__init__(venv, EntitySpace(replace(spec, own=[*spec.own, "extra"]), discrete=True))

    def widened(self, obs):
        return obs | {"own": np.concatenate([obs["own"], obs["own"][..., -1:] + 2], -1)}

    def reset(self):
        return self.widened(self.venv.reset())

    def step_wait(self):
        obs, rewards, dones, infos = self.venv.step_wait()
        for slot in np.flatnonzero(dones):
            infos[slot]["terminal_observation"] = self.widened(infos[slot]["terminal_observation"])
        return self.widened(obs), rewards, dones, infos


@pytest.mark.parametrize("wrap", [lambda env: EntityNormalize(Widened(env)), lambda env: Widened(EntityNormalize(env))])
def test_a_wrapper_that_adds_a_feature_may_lie_on_either_side_of_the_normaliser(wrap):
    model = quick_model(QMIX, worlds := wrap(spread()), policy_kwargs={"normalize_obs": False}).learn(120)
    seen = model.learner.read(model.collector.view).obs["own"].flatten(0, 1)
    raw = worlds.unwrapped.present_obs()
    if isinstance(worlds, Widened):
        expected = worlds.widened(worlds.venv.normalize_obs(raw))
    else:
        expected = worlds.normalize_obs(worlds.venv.widened(raw))
    np.testing.assert_allclose(seen, expected["own"], atol=1e-4)


def test_a_callback_may_copy_the_infos():
    copies = []
    quick_model(VDN, spread()).learn(1, lambda shown, _: copies.extend(f(shown["infos"]) for f in (copy, deepcopy)))
    assert [(type(each), len(each)) for each in copies] == [(list, 12)] * 2


def test_finished_episodes_count_toward_an_update_though_the_worlds_are_reset():
    def scored_every(steps):
        model = quick_model(VDN, worlds := spread(), train_freq=8, steps_per_episode=5)
        return model.learn(144, EvalCallback(worlds, n_eval_episodes=1, eval_freq=steps, verbose=0))

    assert scored_every(6)._n_updates == 1
    with pytest.raises(EntityError, match="always reset before"):
        scored_every(4)


def sharpened(model):
    for weight in model.policy.parameters():
        weight.data.normal_(std=0.3)
    return model


@pytest.mark.parametrize("n_agents", [3, 5])
def test_a_policys_own_normaliser_is_saved_and_moved_with_it(n_agents, tmp_path):
    model = sharpened(quick_model(MAPPO, spread(), policy_kwargs=NORMALIZING).learn(120))
    model.save(tmp_path / "model")
    loaded = policies.load(tmp_path / "model", env=spread(n_agents))
    th.testing.assert_close(loaded.policy.state_dict(), model.policy.state_dict())
    obs = spread(n_agents, 0).reset()
    scores, _ = model.policy.actor(model.policy.normalizer(as_tensors(obs)))
    assert loaded.predict(obs, deterministic=True)[0].tolist() == scores.argmax(-1).tolist()
    assert policies.evaluate(loaded, EntityNormalize(spread(n_agents, 1)), 4) == policies.evaluate(
        loaded, spread(n_agents, 1), 4
    )


@pytest.mark.parametrize("learner", [PPO, MaskedDQN, MAPPO, VDN])
@pytest.mark.parametrize("n_agents", [3, 5])
def test_a_model_brings_the_normaliser_that_it_trained_under(learner, n_agents, tmp_path):
    trained_on, settings = EntityNormalize(spread()), {"batch_size": 60} if learner is PPO else {}
    model = (
        learner("EntityPolicy", trained_on, buffer_size=200)
        if learner is MaskedDQN
        else quick_model(learner, trained_on, **settings)
    )
    sharpened(model.learn(120)).save(tmp_path / "model")
    trained_on.save(tmp_path / "normalizer")
    normalized = EntityNormalize.load(tmp_path / "normalizer", spread(n_agents, 1))
    expected = policies.evaluate(policies.load(tmp_path / "model", env=normalized), normalized, 4)
    loaded = policies.load(tmp_path / "model", env=spread(n_agents, 1))
    assert policies.evaluate(loaded, spread(n_agents, 1), 4) == policies.evaluate(loaded, loaded.env, 4) == expected
    if n_agents == 3:
        policies.load(tmp_path / "model").save(tmp_path / "again")
        assert policies.evaluate(policies.load(tmp_path / "again"), spread(3, 1), 4) == expected


@pytest.mark.parametrize("learner", [MaskedDQN, VDN])
def test_a_model_that_trains_on_is_saved_with_its_latest_normaliser(learner, tmp_path):
    learner("EntityPolicy", EntityNormalize(spread()), buffer_size=200).learn(24).save(path := tmp_path / "model")
    learner.load(path, later := EntityNormalize(spread(3, 1))).learn(60).save(path)
    np.testing.assert_equal(learner.load(path, spread()).env.statistics(), later.statistics())


def test_a_model_is_refused_worlds_that_lack_sb3s_own_normaliser(tmp_path):
    model = quick_model(VDN, VecNormalize(spread(), norm_obs_keys=["own"])).learn(12)
    model.save(tmp_path / "model")
    with pytest.raises(EntityError, match="trained under VecNormalize"):
        policies.evaluate(model, spread(), 1)
    with pytest.raises(EntityError, match="statistics aren't in its zip"):
        policies.load(tmp_path / "model", env=spread())


def test_ppo_logs_how_much_of_the_returns_its_critic_explains():
    model = IPPO(
        "EntityPolicy", make_vec(lambda: scripted([1, 2, 4]), 4), learning_rate=1e-2, n_steps=6, gae_lambda=1, seed=0
    )
    model.policy.critic.network.scale_output(0)  # With three states, a random critic can explain much by luck.
    figures = [model.learn(steps).logger.name_to_value["train/explained_variance"] for steps in (1, 600)]
    assert figures[0] == pytest.approx(0, abs=1e-5)
    assert figures[1] > 0.95

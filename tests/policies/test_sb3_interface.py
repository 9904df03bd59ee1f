"""What SB3's users expect of a learner's arguments, of callbacks and wrappers, and of loading."""

import math
from dataclasses import fields, replace

import pytest
import torch as th
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecMonitor, VecNormalize

import policies
from entity_envs import EntityError, make_vec, spec_of
from policies import MADDPG, MAPPO, QMIX, VDN, MaskedDQN
from tests.policies.learners import OFF_POLICY, every_learner, quick_model, spread
from tests.policies.skirmish import stored_batch
from tests.policies.tasks import pick_weakest, scripted

EXTRACTOR = {"features_extractor_class": policies.EntityExtractor}


@every_learner
@pytest.mark.sampled(6)
def test_each_setting_at_its_boundary_trains_or_is_refused_by_name(learner):
    small = {"network": "deepset", "network_kwargs": {"hidden_size": 4, "embedding_size": 4}}
    for name in (setting.name for setting in fields(learner.settings_class)):
        for wrong in (-1, math.nan, "much") if name != "ent_coef" else (math.nan,):
            with pytest.raises(EntityError, match=name):
                quick_model(learner, None, _init_setup_model=False, **{name: wrong})
        try:
            model = quick_model(learner, spread(2), policy_kwargs=small, **{name: 0})
        except EntityError as error:
            assert name in str(error)
        else:
            assert model.learn(40)._n_updates, name


@pytest.mark.parametrize(
    ("learner", "arguments", "message"),
    [
        (MAPPO, {"n_step": 5}, "Did you mean 'n_steps'"),
        (MAPPO, {"use_sde": True}, "use_sde"),
        (VDN, {"exploration_fraction": 0.1}, "Did you mean 'exploration_"),
        (QMIX, {"policy_kwargs": {"mixer_kwargs": {"nope": 1}}}, "mixing_size, hyper_size"),
        (QMIX, {"policy_kwargs": {"mixer_kwargs": {"hyper_size": 0}}}, "hyper_size"),
        (QMIX, {"policy_kwargs": {"net_arch": [64]}}, "net_arch"),
        (MADDPG, {"policy_kwargs": {"noise": -1}}, "noise"),
    ],
)
def test_a_wrong_argument_is_named(learner, arguments, message):
    with pytest.raises(EntityError, match=message):
        learner("EntityPolicy", spread(), **arguments)


@pytest.mark.slow
def test_mappo_takes_the_arguments_of_sb3s_ppo():
    def updates(**settings):
        return quick_model(MAPPO, spread(), n_epochs=3, **settings).learn(120)._n_updates

    assert (updates(), updates(batch_size=30), updates(batch_size=1), updates(target_kl=1e-12)) == (6, 12, 120, 1)
    for frozen in ({"vf_coef": 0}, {"clip_range_vf": 0, "n_minibatches": 1, "n_epochs": 3}):
        model = quick_model(MAPPO, spread(), **frozen).learn(120)
        assert not any(weight.grad.any() for weight in model.policy.critic.parameters())
    asked = []
    quick_model(MAPPO, spread(), n_minibatches=1, clip_range=lambda left: asked.append(left) or 0.2).learn(240)
    assert asked == [0.5, 0]


@pytest.mark.parametrize("learner", [MAPPO, VDN, MADDPG, PPO])
@pytest.mark.parametrize("actions", [(), None])
@pytest.mark.sampled(2)
def test_a_spec_as_its_user_wrote_it_serves_as_the_wrapped_one_does(learner, actions):
    spec = spec_of(spread())
    own = replace(spec, n_agents=None, actions=spec.actions if actions is None else actions)
    model = quick_model(learner, spread(), batch_size=4, policy_kwargs={"spec": own}).learn(120)
    assert (model.policy.spec, model.policy.spec.n_agents) == (spec, 3)


@pytest.mark.parametrize("learner", OFF_POLICY)
def test_a_checkpoint_callback_saves_the_replay(learner, tmp_path):
    model = quick_model(learner, spread(), buffer_size=6, steps_per_episode=5)
    model.learn(120, CheckpointCallback(10, tmp_path, save_replay_buffer=True))
    resumed, [saved] = policies.load(next(tmp_path.glob("*.zip")), env=spread()), tmp_path.glob("*replay_buffer*")
    resumed.load_replay_buffer(saved)
    assert len(resumed.replay_buffer.episodes) == 6
    th.testing.assert_close(*map(stored_batch, (resumed, model)))
    with pytest.raises(EntityError, match="another environment"):
        quick_model(learner, spread(4)).load_replay_buffer(saved)


@pytest.mark.parametrize("learner", [PPO, MAPPO, QMIX])
def test_stacked_frames_are_refused_with_advice(learner):
    with pytest.raises(EntityError, match="stacking"):
        quick_model(learner, VecFrameStack(spread(), 2), policy_kwargs={"spec": spec_of(spread())})


@pytest.mark.parametrize("learner", [RecurrentPPO, TRPO, A2C, DQN, SAC, TD3, DDPG])
@pytest.mark.sampled(2)
def test_any_of_sb3s_learners_trains_on_the_extractor_and_loads_at_another_size(learner, tmp_path):
    box = learner in (SAC, TD3, DDPG)
    settings = {"buffer_size": 50, "learning_starts": 12, "batch_size": 4} if box or learner is DQN else {"n_steps": 8}
    settings |= {"batch_size": 48} if learner in (RecurrentPPO, TRPO) else {}
    policy = "MultiInputLstmPolicy" if learner is RecurrentPPO else "MultiInputPolicy"
    model = learner(policy, spread(continuous_actions=box), policy_kwargs=EXTRACTOR | {"net_arch": [8]}, **settings)
    model.learn(60).save(tmp_path / "model")
    larger = policies.load(tmp_path / "model", env=spread(5, continuous_actions=box))
    assert type(larger) is learner
    th.testing.assert_close(larger.policy.state_dict(), model.policy.state_dict())
    with pytest.raises(EntityError, match="EntityExtractor"):
        policies.export_onnx(model, tmp_path / "actor.onnx")


def test_a_flat_extractor_is_refused_at_another_size(tmp_path):
    PPO("MultiInputPolicy", spread(), policy_kwargs=EXTRACTOR | {"features_extractor_kwargs": {"network": "mlp"}}).save(
        tmp_path / "model"
    )
    with pytest.raises(EntityError, match="can't move to another size"):
        policies.load(tmp_path / "model", env=spread(4))


def test_sb3s_own_normaliser_is_not_left_out_of_an_export(tmp_path):
    model = PPO(policies.EntityPolicy, VecNormalize(spread(), norm_obs_keys=["own"]))
    with pytest.raises(EntityError, match="EntityNormalize"):
        policies.export_onnx(model, tmp_path / "actor.onnx")


@pytest.mark.parametrize("learner", [PPO, MaskedDQN, MAPPO, VDN])
@pytest.mark.parametrize("n_agents", [3, 4])
def test_loading_applies_changes_and_leaves_the_worlds_their_own_seed(learner, n_agents, tmp_path):
    def first_step(worlds):
        return worlds.reset()["own"].tolist()

    learner(policies.EntityPolicy, spread(), seed=0, **{"buffer_size": 50} if learner is MaskedDQN else {}).save(
        tmp_path / "model"
    )
    for load in [policies.load] + [learner.load] * (n_agents == 3 and learner is not PPO):
        model = load(tmp_path / "model", spread(n_agents, 1), custom_objects={"learning_rate": 1e-5}, gamma=0.5)
        assert (model.lr_schedule(1), getattr(model, "settings", model).gamma) == (1e-5, 0.5)
        assert first_step(model.env) == first_step(spread(n_agents, 1))
        assert first_step(load(tmp_path / "model", spread(n_agents, 1), seed=2).env) == first_step(spread(n_agents, 2))


def test_what_is_no_saved_model_is_named(tmp_path):
    with pytest.raises(EntityError, match="is a folder"):
        policies.load(tmp_path)
    (tmp_path / "notes.zip").write_text("no zip")
    with pytest.raises(EntityError, match="can't be read"):
        policies.load(tmp_path / "notes.zip")


def test_one_episode_has_no_standard_error():
    score = policies.evaluate(quick_model(VDN, spread()), spread(), episodes=1)
    assert math.isnan(score.standard_error)
    assert "+/- unknown" in str(score)


@pytest.mark.parametrize("learner", [PPO, MaskedDQN, MAPPO, VDN])
def test_training_after_a_score_on_its_own_worlds_starts_new_episodes(learner):
    """A mask of an earlier episode would allow an illegal action, on which the game raises."""
    worlds = make_vec(pick_weakest, 32, seed=0, env_kwargs={"targets": 9})
    settings = {"buffer_size": 100, "train_freq": 1} if learner is MaskedDQN else {"batch_size": 32}
    model = (
        quick_model(learner, worlds, **settings)
        if learner is not MaskedDQN
        else learner("EntityPolicy", worlds, **settings)
    )
    policies.evaluate(model.learn(32), worlds, 2)
    assert model.learn(32, reset_num_timesteps=False).num_timesteps >= 64


@pytest.mark.parametrize(("n_worlds", "episodes"), [(1, 1), (1, 5), (3, 5), (2, 9)])
def test_sb3s_evaluation_counts_episodes_of_a_world_and_the_teams_return(n_worlds, episodes):
    worlds = make_vec(lambda: scripted([(5, 9), (8, 8)]), n_worlds)
    model = quick_model(VDN, worlds)
    assert evaluate_policy(model, worlds, episodes, return_episode_rewards=True) == ([15] * episodes, [2] * episodes)
    worlds.reset()
    *_, infos = [worlds.step([0] * worlds.num_envs) for _ in range(2)][-1]
    assert ["episode" in info for info in infos] == [True, False] * n_worlds


@pytest.mark.parametrize("episodes", [1, 4])
def test_sb3s_evaluation_leaves_every_agent_its_memory(episodes):
    def worlds():
        return make_vec("particles/simple_spread", 1, seed=3)

    model = quick_model(VDN, worlds())
    for weight in model.policy.parameters():
        weight.data.normal_()
    expected = policies.evaluate(model, worlds(), episodes).mean_return
    assert evaluate_policy(model, worlds(), episodes)[0] == pytest.approx(expected)


def test_sb3s_evaluation_gives_the_teams_return_under_a_monitor_too():
    worlds = VecMonitor(make_vec(lambda: scripted([(5, 9), (8, 8)]), 1))
    assert evaluate_policy(quick_model(VDN, worlds), worlds, 4)[0] == 15  # The mean of its agents' 13 and 17.


def test_a_users_functions_are_not_taken_for_sb3s_by_their_names():
    def evaluate_policy(worlds):
        worlds.reset()
        return ["episode" in info for info in worlds.step([0, 0])[-1]]

    def learn(model):
        policies.evaluate(model.learn(1), model.env, 1)
        return model._last_obs

    assert evaluate_policy(make_vec(lambda: scripted([1]), 1)) == [True, False]
    assert learn(MaskedDQN("EntityPolicy", spread(), buffer_size=50)) is None


@pytest.mark.parametrize("learner", [MAPPO, QMIX])
def test_a_policy_and_worlds_that_are_assigned_are_the_ones_trained_with(learner):
    model, worlds = quick_model(learner, spread()), spread()
    model.policy, model.env = quick_model(learner, spread(), seed=1).policy, worlds
    model.learn(120)
    assert model.policy.optimizer.state
    assert worlds.moves == 11


@pytest.mark.parametrize("learner", [MAPPO, QMIX])
def test_a_subclass_with_a_learner_of_its_own_still_reads_the_state(learner):
    class Mine(learner):
        class learner_class(learner.learner_class):
            pass

    assert Mine("EntityPolicy", spread()).policy.state_spec == spread().state_space.spec


def test_a_subclass_may_have_its_own_exploration_rate():
    class Greedy(VDN):
        exploration_rate = 0

    def played(learner, **settings):
        return stored_batch(learner("EntityPolicy", spread(), buffer_size=50, seed=0, **settings).learn(60))

    th.testing.assert_close(played(Greedy), played(VDN, exploration_initial_eps=0, exploration_final_eps=0))

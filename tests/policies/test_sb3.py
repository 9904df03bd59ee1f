"""Our policies under SB3's own algorithms."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, PPO, SAC
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import VecNormalize

import policies
from entity_envs import EntityError, make_vec, spec_of
from entity_envs.particles.baselines import StandStill
from tests.policies.tasks import pick_weakest, sacrifice, salary

LEARNERS = {
    "ppo": (
        PPO,
        policies.EntityPolicy,
        {"n_steps": 16, "batch_size": 128, "n_epochs": 4, "learning_rate": 3e-3},
    ),
    "a2c": (A2C, policies.EntityPolicy, {"n_steps": 4}),
    "maskable": (
        MaskablePPO,
        policies.MaskableEntityPolicy,
        {"n_steps": 16, "batch_size": 128, "n_epochs": 4, "learning_rate": 3e-3},
    ),
    "dqn": (
        policies.MaskedDQN,
        "EntityPolicy",
        {"learning_rate": 3e-3, "train_freq": 1, "buffer_size": 5000, "exploration_fraction": 0.5},
    ),
}
every_learner = pytest.mark.parametrize("learner", LEARNERS)


def make_model(env, learner="ppo", **changes):
    algorithm, policy, settings = LEARNERS[learner]
    return algorithm(policy, env, seed=0, **settings | changes)


def targets(count=4, **options):
    return make_vec(pick_weakest, 8, seed=1, env_kwargs={"targets": count, **options})


@every_learner
@pytest.mark.slow
def test_it_learns_the_right_target_and_still_finds_it_among_twice_as_many(learner, tmp_path):
    # The task raises on an illegal action, so this covers masks in warm-up, exploration and evaluation too.
    model = make_model(targets(), learner)
    model.learn(2500, EvalCallback(targets(), eval_freq=100, deterministic=False, verbose=0, warn=False))
    assert policies.evaluate(model, targets(), 200).mean_return > 0.95
    model.save(tmp_path / "model.zip")
    larger = policies.load(tmp_path / "model.zip", env=targets(8))
    assert type(larger) is type(model)
    assert policies.evaluate(larger, targets(8), 200).mean_return > 0.95
    assert larger.learn(128).num_timesteps >= 128


@every_learner
def test_a_saved_model_acts_as_before(learner, tmp_path):
    model, obs = make_model(targets(), learner), targets().reset()
    model.save(tmp_path / "model.zip")
    model.policy.save(tmp_path / "policy.pt")
    for restored in (policies.load(tmp_path / "model.zip"), type(model.policy).load(tmp_path / "policy.pt")):
        assert (restored.predict(obs, deterministic=True)[0] == model.predict(obs, deterministic=True)[0]).all()


@pytest.mark.parametrize(
    ("network", "other", "message"),
    [
        ("mlp", {"count": 8}, "actor.input_layer.linear"),
        ("hpn", {"features": ("dx", "health", "dy")}, "features of 'targets'"),
    ],
)
def test_load_refuses_what_cannot_move(network, other, message, tmp_path):
    make_model(targets(), policy_kwargs={"network": network}).save(tmp_path / "model.zip")
    with pytest.raises(EntityError, match=message):
        policies.load(tmp_path / "model.zip", env=targets(**other))


@every_learner
def test_predict_takes_one_observation_and_refuses_another_size(learner):
    model = make_model(pick_weakest(), learner, **({"batch_size": 16} if learner != "a2c" else {}))
    assert model.predict(pick_weakest().reset(seed=0)[0])[0].shape == ()
    with pytest.raises(EntityError, match=r"'targets' has shape \(8, 8, 3\)"):
        model.predict(targets(8).reset())


@every_learner
def test_no_legal_action_is_an_error_that_names_the_agent(learner):
    env = make_vec(sacrifice, 4)
    obs = env.reset()
    obs["action_mask"][3] = 0
    with pytest.raises(EntityError, match=r"agent 1 \(slot 3\)"):
        make_model(env, learner).predict(obs)


def test_masks_rescaled_by_vecnormalize_are_refused():
    with pytest.raises(EntityError, match="EntityNormalize"):
        make_model(VecNormalize(targets(), norm_obs_keys=["targets", "targets_mask"])).learn(10)


def test_dqn_keeps_to_legal_actions_however_low_their_values_and_refuses_nan():
    model, obs = make_model(targets(), "dqn"), targets().reset()
    obs["action_mask"][:] = [0, 0, 1, 0, 0]
    model.q_net.network.heads["hit"].generator.bias.data[-1] = -3e38
    assert (model.predict(obs, deterministic=True)[0] == 2).all()
    model.q_net.network.heads["hit"].generator.bias.data[-1] = th.nan
    with pytest.raises(FloatingPointError, match="not finite"):
        model.predict(obs)


def test_the_target_of_dqn_ignores_illegal_actions():
    model, obs = make_model(targets(), "dqn"), targets().reset()
    obs["action_mask"][:, 0] = 0
    model.q_net_target.network.heads["wait"].bias.data += 1000
    assert model.q_net_target(model.policy.obs_to_tensor(obs)[0]).max() < 100


@pytest.mark.parametrize(("time_limit", "value"), [(True, 2.0), (False, 1.0)])
def test_values_bootstrap_at_a_time_limit_only(time_limit, value):
    env = make_vec(salary, 8, env_kwargs={"time_limit": time_limit})
    model = make_model(env, gamma=0.5, n_epochs=10).learn(2000)
    learned = model.policy.predict_values(model.policy.obs_to_tensor(env.reset())[0])
    assert learned[0].item() == pytest.approx(value, abs=0.1)


@pytest.mark.parametrize("continuous", [False, True])
def test_a_dead_agent_gets_no_gradient_but_its_earlier_action_is_credited(continuous):
    env = make_vec(sacrifice, 8, env_kwargs={"continuous": continuous})
    model = make_model(env).learn(3000)
    assert policies.evaluate(model, env, 40, deterministic=False).mean_return > 0.85
    obs, *_ = env.step(model.predict(env.reset())[0])
    dead = model.policy.obs_to_tensor({key: value[::2] for key, value in obs.items()})[0]
    model.policy.zero_grad()
    _, log_prob, entropy = model.policy.evaluate_actions(dead, model.policy(dead)[0].detach())
    (log_prob + entropy).sum().backward()
    assert not any(parameter.grad.any() for parameter in model.policy.actor.parameters())


def test_evaluation_plays_exactly_n_episodes_without_favouring_short_ones():
    lengths = iter([1, 9])
    env = make_vec(lambda: salary(next(lengths)), 2)
    score = policies.evaluate(make_model(env, batch_size=32), env, episodes=10)
    assert (score.episodes, score.mean_return, score.win_rate) == (10, 5.0, None)
    assert "mean over agents" in str(score)


def test_worlds_beyond_the_number_of_episodes_leave_a_score_unchanged():
    few, many = (make_vec("particles/simple_spread", n_worlds, seed=0) for n_worlds in (3, 8))
    assert policies.evaluate(StandStill(), few, episodes=3) == policies.evaluate(StandStill(), many, episodes=3)


def test_a_space_that_lost_its_spec_works_with_the_spec_given():
    env = targets()
    spec, env.observation_space = spec_of(env), spaces.Dict(env.observation_space.spaces)
    with pytest.raises(EntityError, match="policy_kwargs"):
        make_model(env)
    assert make_model(env, policy_kwargs={"spec": spec}).policy.spec == spec


def test_the_extractor_is_invariant_and_keeps_its_initialisation():
    env, arguments = make_vec("mpe/simple_spread", 2), {"features_extractor_class": policies.EntityExtractor}
    models = [
        PPO("MultiInputPolicy", env, seed=0, policy_kwargs=arguments | {"ortho_init": on}) for on in (True, False)
    ]
    th.testing.assert_close(*(model.policy.features_extractor.state_dict() for model in models))
    obs = models[0].policy.obs_to_tensor(env.reset())[0]
    extract = models[0].policy.extract_features
    th.testing.assert_close(extract(obs), extract(obs | {"landmarks": obs["landmarks"].flip(1)}))


def test_the_extractor_trains_under_an_algorithm_that_we_have_no_policy_for():
    env = make_vec("mpe/simple_spread", env_kwargs={"continuous_actions": True})
    model = SAC(
        "MultiInputPolicy",
        env,
        buffer_size=200,
        batch_size=8,
        learning_starts=10,
        policy_kwargs={"features_extractor_class": policies.EntityExtractor},
    )
    weights = model.actor.features_extractor.network.input_layer.layer.groups["landmarks"].embed.weight
    before = weights.detach().numpy().copy()
    model.learn(30)
    assert not np.allclose(before, weights.detach().numpy())


@pytest.mark.cuda
@every_learner
def test_auto_takes_the_gpu(learner):
    assert make_model(targets(), learner).learn(256).policy.device.type == "cuda"

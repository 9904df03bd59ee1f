"""What an update computes, against worked values."""

from copy import deepcopy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

import policies
from entity_envs import EntityError, make_vec
from policies import IPPO, IQL, MADDPG, MAPPO, VDN
from policies.team.common.rollout import Chunks, stacked_view
from policies.team.ppo.critic import ValueNormalizer
from tests.policies.learners import OFF_POLICY, every_learner, first_rollout, quick_model, spread
from tests.policies.skirmish import skirmish
from tests.policies.tasks import dial, salary, scripted


def make_constant(network, scores):
    [head] = network.heads.children()
    head.weight.data.zero_()
    head.bias.data[:] = th.tensor(scores)


def returns_of(learner, game, value, **settings):
    """What the first update fits the first agent's value to, if the critic says `value` everywhere."""
    model = learner("EntityPolicy", game, n_epochs=1, policy_kwargs={"scale_rewards": False}, **settings)
    seen = []
    make_constant(model.policy.critic.network, [value])
    model.policy.value_normalizer.update = seen.append
    model.learn(1)
    return seen[0][:, 0, 0].tolist()


@pytest.mark.parametrize("learner", [IPPO, MAPPO])
def test_returns_stop_at_an_ending_and_bootstrap_at_the_rollouts_end(learner):
    # With gamma = lambda = 1/2 and V = 8, G = r + 2 + G'/4. It is r at the ending, and r + 4 at the last step.
    returns = returns_of(learner, scripted([1, 2, 4]), 8, n_steps=5, gamma=0.5, gae_lambda=0.5)
    assert returns == [4.25, 5, 4, 4.5, 6]


@pytest.mark.parametrize("learner", [IPPO, MAPPO])
@pytest.mark.parametrize("value", [0, 3])
def test_a_reward_that_comes_after_the_whole_team_is_out_reaches_it_whole(learner, value):
    assert returns_of(learner, scripted([0, 0, 0, 0, 1], lifetime=1), value, n_steps=5, gamma=1, gae_lambda=0.8)[0] == 1


def test_that_reward_is_learned_even_if_a_rollout_ends_before_it_comes():
    game = scripted([0, 0, 0, 0, 1], lifetime=1)
    model = IPPO(
        "EntityPolicy", game, learning_rate=1e-2, n_steps=3, n_minibatches=1, gamma=1, normalize_values=False, seed=0
    )
    values, _ = model.learn(360).policy.critic.network(model.policy.obs_to_tensor(model.env.reset())[0])
    assert values.flatten().tolist() == pytest.approx([1, 1], abs=0.1)


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "learns"),
    [(1.5, 1, -1.2, False), (1.5, -1, 1.5, True), (0.5, 1, -0.5, True), (0.5, -1, 0.8, False), (1.1, 1, -1.1, True)],
)
def test_ppo_clips_a_ratio_only_where_it_has_moved_with_its_advantage(ratio, advantage, loss, learns):
    model = quick_model(IPPO, spread())
    ones = th.ones(10, 4, 3)
    chunks = Chunks(
        first_rollout(model), 1, advantages=advantage * ones, targets=ones, counted=ones.bool(), valued=ones.bool()
    )
    [batch] = chunks.shuffled(1, np.random.default_rng(0))
    batch.per_agent["log_probs"] -= np.log(ratio)
    losses = model.learner.losses(batch)
    found = losses["policy_loss"]
    assert losses["clip_fraction"] == (ratio != 1.1)
    assert found.item() == pytest.approx(loss, abs=1e-5)
    assert any(each.any() for each in th.autograd.grad(found, list(model.policy.actor.parameters()))) == learns


@pytest.mark.parametrize("network", ["hpn", "updet"])
def test_a_recurrent_actor_starts_an_update_with_a_ratio_of_1(network):
    """Episodes end, and agents die, both inside chunks and between them."""
    arguments = {"network": network, "network_kwargs": {"recurrent": True, "hidden_size": 16}}
    model = quick_model(MAPPO, skirmish(), n_steps=12, chunk_length=3, n_minibatches=1, policy_kwargs=arguments)
    model.policy.actor.scale_output(300)  # So that the memory shows in the probabilities.
    for _ in range(2):
        assert model.learn(1, reset_num_timesteps=False).logger.name_to_value["train/approx_kl"] < 1e-6


def test_the_online_network_chooses_the_action_that_the_target_values():
    model = quick_model(IQL, salary(2), train_freq=50).learn(2)
    make_constant(model.policy.actor, [1, 2])
    make_constant(model.policy.actor_target, [30, 20])
    batch = model.replay_buffer.batch_of(list(model.replay_buffer.episodes))
    _, targets = model.policy.team_values(batch, th.tensor([[1.0, 2]]).expand(3, 2))
    assert targets.flatten().tolist() == [20, 20, 20]


@pytest.mark.parametrize("learner", [learner for learner in OFF_POLICY if learner is not MADDPG])
def test_targets_are_copied_each_time_that_so_many_episodes_have_been_learned(learner):
    """Four worlds end together, which makes one round of three updates."""
    model, copied = quick_model(learner, spread(), target_update_interval=8, gradient_steps=3), []
    for _ in range(5):
        before = deepcopy(model.policy.state_dict())
        after = model.learn(60, reset_num_timesteps=False).policy.state_dict()
        targets = [key for key in after if key.startswith(("actor_target", "mixer_target"))]
        copied.append(all(th.equal(after[key], after[key.replace("_target", "")]) for key in targets))
        assert copied[-1] or all(th.equal(after[key], before[key]) for key in targets)
    assert copied == [False, True, False, True, False]


def test_maddpgs_targets_move_by_tau():
    model = quick_model(MADDPG, spread(), tau=0.25, gradient_steps=1)
    before, after = deepcopy(model.policy.state_dict()), model.learn(60).policy.state_dict()
    for key in (key for key in after if "_target" in key):
        th.testing.assert_close(after[key], 0.75 * before[key] + 0.25 * after[key.replace("_target", "")])


@pytest.mark.parametrize("updates", [1, 300])
def test_the_value_normaliser_finds_a_small_deviation_around_a_large_mean(updates):
    normalizer = ValueNormalizer()
    for _ in range(updates):
        normalizer.update(th.tensor([9_999.0, 10_001.0]))
    assert normalizer.normalize(th.tensor([10_000.0, 10_001.0])).tolist() == pytest.approx([0, 1], abs=1e-3)


def test_the_value_normaliser_weighs_batches_by_their_age():
    normalizer, batches = ValueNormalizer(decay=0.5), [[0.0, 2.0], [10.0, 14.0]]
    for batch in batches:
        normalizer.update(th.tensor(batch))
    mean = np.average(np.ravel(batches), weights=[1, 1, 2, 2])
    deviation = np.average((np.ravel(batches) - mean) ** 2, weights=[1, 1, 2, 2]) ** 0.5
    assert normalizer.denormalize(th.tensor([0.0, 1.0])).tolist() == pytest.approx([mean, mean + deviation])


@pytest.mark.parametrize("learner", [MAPPO, MADDPG, PPO])
def test_a_box_of_whole_numbers_is_learned_to_its_end(learner):
    worlds = make_vec(lambda: dial(spaces.Box(0, 1, (1,), np.int64)), 8)
    model = quick_model(learner, worlds, learning_rate=1e-2, batch_size=32).learn(800)
    assert policies.evaluate(model, worlds, 2).mean_return == 1


@pytest.mark.parametrize("bound", [np.finfo(np.float32).max, 1e30, np.inf])
def test_maddpg_refuses_bounds_that_stand_for_infinity(bound):
    with pytest.raises(EntityError, match="bounds"):
        MADDPG("EntityPolicy", dial(spaces.Box(-bound, bound, (1,))))


@pytest.mark.parametrize("learner", [IPPO, VDN])
def test_rewards_are_refused_only_if_they_always_cancel(learner):
    quick_model(learner, scripted([(1, -1), (1, 1), (-1, 1)] * 4)).learn(60)
    with pytest.raises(EntityError, match="zero-sum"):
        quick_model(learner, scripted([0, (1, -1), (-2, 2)])).learn(60)


@pytest.mark.parametrize("learner", [VDN, MADDPG])
def test_an_endless_game_is_named_and_training_pauses_for_callbacks(learner):
    class Pauses(BaseCallback):
        def _on_rollout_start(self):
            pauses.append(self.model.num_timesteps)

        def _on_step(self):
            return True

    pauses = []
    with pytest.raises(EntityError, match=r"No episode ended in 600 steps.*TimeLimit"):
        quick_model(learner, salary(length=None)).learn(600, Pauses())
    assert pauses == [0, 500]


def test_scoring_an_endless_game_ends_with_advice():
    worlds = make_vec(lambda: salary(length=30))
    model = quick_model(VDN, worlds)
    assert policies.evaluate(model, worlds, 2, max_episode_steps=30).mean_return == 30
    with pytest.raises(EntityError, match=r"No episode ended in 29 steps.*TimeLimit"):
        policies.evaluate(model, worlds, 2, max_episode_steps=29)


@every_learner
def test_a_setting_that_a_callback_changes_takes_effect(learner):
    model = quick_model(learner, spread())
    model.max_grad_norm = 1e-30
    before = deepcopy(model.policy.actor.state_dict())
    assert model.learn(120)._n_updates
    th.testing.assert_close(model.policy.actor.state_dict(), before, atol=1e-12, rtol=0)


def test_each_variant_of_a_mixture_has_targets_in_a_scale_of_its_own():
    worlds = make_vec("particles/simple_spread", 8, 0, [{"N": 2}, {"N": 12}])
    model = MAPPO("EntityPolicy", worlds, seed=0, n_steps=25, n_epochs=1, policy_kwargs={"network": "hpn"})
    first_rollout(model)
    returns = [learner.estimate_returns(stacked_view(learner.rollout), waits=None)[0] for learner in model.learners]
    model.train()
    assert returns[1].mean() < 2 * returns[0].mean() < 0
    for learner, its_returns in zip(model.learners, returns, strict=True):
        targets = learner.values.normalizer.normalize(its_returns)
        assert (targets.mean().item(), targets.std().item()) == pytest.approx((0, 1), abs=0.02)

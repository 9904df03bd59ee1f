"""Each team learner finds a known optimum."""

import numpy as np
import pytest
import torch as th

import policies
from entity_envs import make_vec, spec_of
from policies import IPPO, IQL, MADDPG, MAPPO, PQN, QMIX, QPLEX, VDN, SetQMIX
from policies.team.q_learning.mixers import Choices, DuplexMixer, MonotonicMixer
from tests.policies.games import Lottery, NonMonotonic, Recall, SeeAndRecall, TwoStep
from tests.policies.tasks import pick_weakest, sacrifice, salary

Q = {
    "learning_rate": 5e-3,
    "buffer_size": 500,
    "steps_per_episode": 3,
    "batch_size": 64,
    "target_update_interval": 80,
}
ALWAYS_EXPLORING = Q | {"exploration_final_eps": 1.0, "td_lambda": 0.0}
PPO = {"learning_rate": 5e-3, "n_steps": 12, "chunk_length": 6, "n_minibatches": 2}
DDPG = {
    "learning_rate": 3e-3,
    "batch_size": 64,
    "train_freq": 8,
    "gradient_steps": 1,
    "tau": 0.2,
    "learning_starts": 16,
}


def settings_of(learner):
    return {MAPPO: PPO, IPPO: PPO, MADDPG: DDPG, PQN: PPO | {"exploration_fraction": 0.5}}.get(
        learner, Q | {"exploration_steps": 1500}
    )


def trained(learner, game, world_steps, settings=None, network=None, scale_rewards=True, **env_kwargs):
    env = make_vec(game, 8, seed=0, env_kwargs=env_kwargs)
    policy_kwargs = {"network_kwargs": {"hidden_size": 32, **(network or {})}, "scale_rewards": scale_rewards}
    model = learner("EntityPolicy", env, seed=0, policy_kwargs=policy_kwargs, **settings or settings_of(learner))
    return model.learn(world_steps * env.n_agents)


def score(model, episodes=32):
    return policies.evaluate(model, model.env, episodes).mean_return


@pytest.mark.parametrize(("learner", "optimum"), [(IQL, 7), (VDN, 7), (QMIX, 8), (SetQMIX, 8), (QPLEX, 8)])
@pytest.mark.slow
def test_the_two_step_game(learner, optimum):
    assert score(trained(learner, TwoStep, 4000, ALWAYS_EXPLORING)) == optimum


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("mixer_class", [DuplexMixer, MonotonicMixer])
@pytest.mark.slow
def test_only_qplexs_mixer_fits_a_game_that_is_not_monotonic(mixer_class, seed):
    """Whether the agents come to prefer the optimum is luck, so here they already do.

    QPLEX's scale of their values is held, because its gradient is that of a monotonic mixer.
    """
    th.manual_seed(seed)
    game, joint = NonMonotonic(), th.cartesian_prod(th.arange(3), th.arange(3))
    game.reset()
    state = {key: th.as_tensor(array).expand(9, *array.shape) for key, array in game.state().items()}
    mixer = mixer_class(spec_of(game), game.state_space.spec)
    choices = Choices(th.tensor([4.0, -3, -3])[joint], th.full((9, 2), 4.0), joint)
    optimizer = th.optim.Adam([weight for name, weight in mixer.named_parameters() if "scale" not in name], 3e-3)
    for _ in range(400):
        errors = mixer(choices, state).flatten() - th.tensor(game.payoff).flatten()
        optimizer.zero_grad()
        errors.square().mean().backward()
        optimizer.step()
    assert errors.abs().max() < 0.5 if mixer_class is DuplexMixer else errors.abs().max() > 5


@pytest.mark.parametrize(("learner", "of_daring", "of_safety"), [(VDN, -56 / 9, -32 / 9), (QMIX, -8, 0)])
@pytest.mark.slow
def test_monotonic_mixers_settle_for_the_safe_action(learner, of_daring, of_safety):
    """The values are the least-squares fits of the payoffs, by a sum and by a monotonic function (Son et al.)."""
    model = trained(learner, NonMonotonic, 4000, ALWAYS_EXPLORING | {"anneal": True}, scale_rewards=False)
    obs, state = model.learner.read(model.collector.view)
    q_values = model.policy.actor({key: tensor[:1] for key, tensor in obs.items()})[0][0]
    joint = th.tensor([[0, 0], [1, 1]])
    choices = Choices(q_values[[0, 1], joint], q_values.amax(-1).expand(2, 2), joint)
    values = model.policy.mixer(choices, {key: tensor[:2] for key, tensor in state.items()})
    assert values.flatten().tolist() == pytest.approx([of_daring, of_safety], abs=1)
    assert score(model) == 0


@pytest.mark.parametrize("learner", [IPPO, MAPPO, IQL, QMIX, PQN])
@pytest.mark.slow
def test_recurrent_agents_remember(learner):
    assert score(trained(learner, Recall, 3000, network={"recurrent": True})) == 1


def test_feed_forward_agents_learn_what_they_see_and_cannot_remember():
    """Chance gets 1, and memory 2."""
    assert score(trained(MAPPO, SeeAndRecall, 2000), 400) == pytest.approx(1.5, abs=0.1)


def test_only_the_central_critic_sees_through_the_lottery():
    central, local = (trained(learner, Lottery, 2000) for learner in (MAPPO, IPPO))
    assert central.logger.name_to_value["train/value_loss"] < 0.01
    assert local.logger.name_to_value["train/value_loss"] > 0.4
    assert central.predict(central.env.reset(), deterministic=False)[0].mean() > 0.9


@pytest.mark.parametrize(
    ("learner", "continuous"), [(MAPPO, False), (MAPPO, True), (IQL, False), (VDN, False), (PQN, False)]
)
@pytest.mark.sampled(2)
def test_the_teams_later_reward_credits_an_agent_that_died(learner, continuous):
    assert score(trained(learner, sacrifice, 2000, continuous=continuous)) == 1


@pytest.mark.parametrize("continuous", [False, True])
def test_maddpg_credits_an_agent_that_died_through_what_the_survivor_saw(continuous):
    assert score(trained(MADDPG, sacrifice, 3000, continuous=continuous, witnessed=True)) == 1


@pytest.mark.parametrize("learner", [MAPPO, QMIX, MADDPG, PQN])
@pytest.mark.slow
def test_targeted_actions_are_learned_and_never_illegal(learner):
    assert score(trained(learner, pick_weakest, 3000, targets=3), 100) > 0.9


@pytest.mark.parametrize("learner", [MAPPO, VDN, MADDPG, PQN])
@pytest.mark.parametrize(("time_limit", "value"), [(True, 2.0), (False, 1.0)])
@pytest.mark.sampled(2)
def test_values_bootstrap_at_a_time_limit_only(learner, time_limit, value):
    settings = settings_of(learner) | {"gamma": 0.5}
    model = trained(learner, salary, 1200, settings, {"recurrent": False}, scale_rewards=False, time_limit=time_limit)
    obs = {key: tensor[None] for key, tensor in model.learner.read(model.collector.view).obs.items()}
    if learner is MAPPO:
        learned = model.learner.values.of_view(model.learner.read(model.collector.view))
    elif learner in (VDN, PQN):
        learned = model.policy.actor({key: tensor[0] for key, tensor in obs.items()})[0][0]
    else:
        learned = model.policy.critic({key: tensor[0] for key, tensor in obs.items()}, th.eye(2)[[0] * 8, None])
    assert np.allclose(learned.detach(), value, atol=0.15)

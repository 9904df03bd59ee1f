"""Each part of CDS, against worked values or a known optimum."""

from collections import Counter
from math import log

import numpy as np
import pytest
import torch as th

import policies
from entity_envs import make_vec
from policies import QMIX
from policies.team.cds import CDS
from policies.team.cds.diversity import Transitions, action_diversity, observation_diversity
from policies.team.common.state import flatten
from policies.team.q_learning.policy import packed_scores
from tests.policies.games import TwoAgentGame
from tests.policies.samples import shuffled
from tests.policies.skirmish import as_tensors, briefly_trained, read_batch, skirmish

RAW = {"normalize_obs": False}  # The worked values are in the game's units.


class Twins(TwoAgentGame):
    """Both see the same, and get 1 if the first plays 0 and the second 1. Only the last step tells them apart."""

    def observe(self):
        obs = super().observe()
        obs["own"][:, 3:] *= self.stage
        return obs

    def play(self, x, y):
        self.stage = 1
        return float((x, y) == (0, 1)), True


class Idle(Twins):
    """Nothing pays."""

    def play(self, x, y):
        return 0.0, super().play(x, y)[1]


def trained(learner, game, world_steps, **changes):
    settings = {"learning_rate": 5e-3, "batch_size": 16, "train_freq": 8, "exploration_final_eps": 1.0}
    return briefly_trained(learner, env=make_vec(game, 8, seed=0), world_steps=world_steps, **settings | changes)


def test_only_the_agents_own_heads_let_twins_act_apart():
    cds, qmix = trained(CDS, Twins, 640, diversity_weight=0, predictor_epochs=1), trained(QMIX, Twins, 640)
    assert [policies.evaluate(model, model.env, 8).mean_return for model in (cds, qmix)] == [1, 0]


def test_the_actor_alone_acts_as_predict_does_and_stays_equivariant():
    model, obs = briefly_trained(CDS), skirmish().reset()
    tensors = {key: tensor[None] for key, tensor in model.policy.normalized(as_tensors(obs)).items()}
    scores, _ = model.policy.actor(tensors, None, th.ones(1, 6))
    assert not th.allclose(scores, model.policy.actor.shared(tensors)[0])
    assert (np.where(obs["action_mask"], scores[0].detach(), -np.inf).argmax(-1) == model.predict(obs)[0]).all()
    moved, old_actions = shuffled(model.policy.spec, tensors)
    th.testing.assert_close(model.policy.actor(moved)[0], scores[..., old_actions])


def test_the_penalty_shrinks_the_agents_own_heads():
    free, held = (trained(CDS, Twins, 320, head_penalty=weight, predictor_epochs=1) for weight in (0, 10))
    assert held.learner.losses(read_batch(held))["head_size"] < free.learner.losses(read_batch(free))["head_size"] / 4


def test_action_diversity_by_hand():
    q_by_head = th.tensor([[log(9), 0, 50], [0, 0, 70]]).expand(3, 2, 3)
    obs = {"agent_id": th.tensor([[0], [1], [0]]), "action_mask": th.tensor([[1, 1, 0], [1, 1, 0], [0, 1, 0]])}
    # The heads' policies are (0.9, 0.1) and (0.5, 0.5), with mean (0.7, 0.3). Halving Q makes the first (0.75, 0.25).
    expected = [0.75 * log(0.75 / 0.7) + 0.25 * log(0.25 / 0.3), 0.5 * log(0.5 / 0.7) + 0.5 * log(0.5 / 0.3), 0]
    th.testing.assert_close(action_diversity(q_by_head, obs), th.tensor(expected))


def test_only_the_predictor_that_knows_the_agent_foresees_what_tells_it_apart():
    model = trained(CDS, Idle, 240, policy_kwargs=RAW, learning_rate=2e-3, target_update_interval=8)
    batch = read_batch(model)
    steps = model.policy.transitions(batch, model.policy.actor.encode_packed(batch.obs, batch.batch_sizes).agent)
    errors = model.policy.predictors_target(steps)
    # p can do no better than (0.5, 0.5) for a one-hot of two.
    th.testing.assert_close(errors.mean(0), th.tensor([0.5, 0]), atol=0.03, rtol=0)
    assert observation_diversity(th.tensor([[3.0, 2.0]])) == 2


def test_the_diversity_reward_is_what_the_team_learns_when_nothing_else_pays():
    model = trained(CDS, Idle, 800, policy_kwargs=RAW, diversity_weight=2, target_update_interval=8, predictor_epochs=5)
    batch = read_batch(model)
    values, _ = model.policy.team_values(batch, packed_scores(model.policy.actor, batch))
    assert values[batch.rows].mean().item() == pytest.approx(2 * 0.5, abs=0.15)


def test_transitions_pair_each_living_step_with_the_one_before_and_after():
    model = briefly_trained(CDS)
    batch, spec = read_batch(model), model.policy.spec
    features = th.randn(len(batch.positions), 4)
    steps = Transitions.of(batch, features, spec)
    by_row, flat = batch.unpack(features), batch.unpack(flatten(spec, batch.obs))
    alive, first_rows = batch.unpack(batch.obs["alive"])[..., 0], batch.rows[0].tolist()
    found = [divmod(position, 3) for position in batch.positions[steps.entries].tolist()]
    assert set(found) == {(row, i) for row in batch.rows[batch.is_step].tolist() for i in range(3) if alive[row + 1, i]}
    for index, (row, i) in enumerate(found):
        action = th.eye(spec.n_actions)[batch.actions[row, i]]
        assert th.equal(
            steps.given[index], th.cat([by_row[row - 1, i] * (row not in first_rows), flat[row, i], action])
        )
        assert th.equal(steps.following[index], flat[row + 1, i]) and steps.agent[index, i]


def test_episodes_are_drawn_by_priority_and_new_ones_as_the_highest():
    replay = briefly_trained(QMIX).replay_buffer
    while len(replay.episodes) > 4:
        replay.episodes.pop()
    replay.propose_priorities(list(replay.episodes)[:3], th.tensor([0.0, 4, 16]))
    replay.settle_priorities()
    drawn = Counter(episode.first_row for episode in replay.sample_by_priority(5000, 0.5, np.random.default_rng(0)))
    shares = [drawn[episode.first_row] / 5000 for episode in replay.episodes]
    assert shares == pytest.approx([0, 0.2, 0.4, 0.4], abs=0.02)


def test_an_episodes_priority_is_its_mean_squared_td_error():
    unscaled = {"normalize_obs": False, "scale_rewards": False}  # Scales would move on after an episode is judged.
    model = briefly_trained(CDS, policy_kwargs=unscaled, learning_rate=0.0, diversity_weight=0, gamma=0.0)
    judged = [episode for episode in model.replay_buffer.episodes if np.isfinite(episode.priority)]
    assert len(judged) > 2
    for episode in judged:
        batch = model.replay_buffer.batch_of([episode])
        values, _ = model.policy.team_values(batch, packed_scores(model.policy.actor, batch))
        assert episode.priority == pytest.approx((values[:-1, 0] - batch.reward[:-1]).square().mean().item(), rel=1e-3)

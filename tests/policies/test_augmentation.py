"""A permuted copy of a batch is the same experience: networks that ignore order can't tell, and others can."""

import numpy as np
import pytest
import torch as th

from entity_envs import EntityError, make_vec
from policies import IQL, MADDPG, QMIX, VDN, SetQMIX
from policies.team.common.augmentation import Permutation
from policies.team.common.state import flatten
from policies.team.dcg.casec import CASEC
from tests.policies.skirmish import briefly_trained, skirmish, stored_batch


def permutations(model):
    rng = np.random.default_rng(0)
    return [Permutation(model.policy.actions, model.state_spec, rng, model.device) for _ in range(6)]


@pytest.mark.parametrize(
    ("learner", "network", "unchanged"),
    [(IQL, "hpn", True), (SetQMIX, "hpn", True), (CASEC, "hpn", True), (VDN, "mlp", False), (QMIX, "hpn", False)],
)
def test_the_loss_changes_only_if_a_part_depends_on_order(learner, network, unchanged):
    model = briefly_trained(learner, network)
    batch = stored_batch(model)
    losses = th.stack([model.learner.losses(each.of_episodes(batch))["loss"] for each in permutations(model)])
    assert th.allclose(losses, model.learner.losses(batch)["loss"], rtol=1e-5) == unchanged


def test_the_states_rows_follow_the_agents_and_the_observed_group_of_the_same_name():
    model = briefly_trained(QMIX)
    batch = stored_batch(model)
    batch.state["allies"] = batch.unpack(batch.obs["own"])
    batch.state["enemies"] = batch.unpack(batch.obs["enemies"]).sum(1)
    copies = [each.of_episodes(batch) for each in permutations(model)]
    for copy in copies:
        th.testing.assert_close(copy.state["allies"], copy.unpack(copy.obs["own"]))
        th.testing.assert_close(copy.state["enemies"], copy.unpack(copy.obs["enemies"]).sum(1))
    for group in ("allies", "enemies", "rocks"):
        assert any(not th.equal(copy.state[group], batch.state[group]) for copy in copies)


def test_joined_observations_that_stand_in_for_the_state_stay_joined_observations():
    model = briefly_trained(QMIX, env=skirmish(with_state=False))
    model.permuted_copies = 6
    for permutation in model.learner.permutations():
        copy = model.learner.read_batch(permutation.of_episodes(stored_batch(model)))
        th.testing.assert_close(copy.state["agents"], copy.unpack(flatten(model.policy.spec, copy.obs)))


def test_in_single_steps_each_action_keeps_its_score_and_stays_legal():
    model = briefly_trained(MADDPG)
    batch = model.replay_buffer.sample_steps(30, np.random.default_rng(0))

    def by_agent_id(batch, obs):
        taken = batch.outcome["actions"].long().unsqueeze(-1)
        both = th.cat([part.gather(-1, taken) for part in (model.policy.actor(obs)[0], obs["action_mask"])], -1)
        return both.take_along_dim(obs["agent_id"].argsort(1), 1)

    for permutation in permutations(model):
        copy = permutation.of_steps(batch)
        assert not th.equal(copy.obs["enemies"], batch.obs["enemies"])
        th.testing.assert_close(by_agent_id(copy, copy.obs), by_agent_id(batch, batch.obs))
        th.testing.assert_close(by_agent_id(copy, copy.next_obs), by_agent_id(batch, batch.next_obs))


def test_box_actions_follow_their_agents():
    env = make_vec("particles/simple_spread", 4, env_kwargs={"max_cycles": 5, "continuous_actions": True})
    model = briefly_trained(MADDPG, env=env, permuted_copies=1)
    batch = model.replay_buffer.sample_steps(10, np.random.default_rng(0))
    copies = [each.of_steps(batch) for each in permutations(model)]
    assert any(not th.equal(copy.obs["agent_id"], batch.obs["agent_id"]) for copy in copies)
    for copy in copies:
        expected = batch.outcome["actions"].take_along_dim(copy.obs["agent_id"].long(), 1)
        th.testing.assert_close(copy.outcome["actions"], expected)


@pytest.mark.parametrize("learner", [QMIX, MADDPG])
def test_each_copy_is_one_more_update(learner):
    plain, augmented = (briefly_trained(learner, permuted_copies=copies) for copies in (0, 3))
    assert augmented._n_updates == 4 * plain._n_updates > 0
    with pytest.raises(EntityError, match="permuted_copies"):
        briefly_trained(learner, permuted_copies=-1)

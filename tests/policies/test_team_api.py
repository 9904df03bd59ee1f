"""Team learners behave as SB3 algorithms do."""

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecMonitor

import policies
from entity_envs import EntityError, EntityNormalize, make_vec
from policies import IPPO, MADDPG, MAPPO, QMIX, VDN, SetQMIX
from policies.team.common.experience import View
from policies.team.common.rollout import Chunks
from tests.policies.learners import every_learner, first_rollout, quick_model, spread
from tests.policies.tasks import pick_weakest, sacrifice


@every_learner
@pytest.mark.sampled(2)
def test_it_repeats_with_a_seed_and_acts_the_same_after_loading(learner, tmp_path):
    model, twin = (quick_model(learner, VecMonitor(EntityNormalize(spread()))).learn(240) for _ in range(2))
    th.testing.assert_close(model.policy.state_dict(), twin.policy.state_dict(), atol=0, rtol=0)
    model.save(tmp_path / "model.zip")
    obs = spread().reset()
    for loaded in (policies.load(tmp_path / "model.zip"), learner.load(tmp_path / "model.zip", spread())):
        assert type(loaded) is learner
        assert (loaded.predict(obs, deterministic=True)[0] == model.predict(obs, deterministic=True)[0]).all()
    assert loaded.learn(120, reset_num_timesteps=False).num_timesteps == 360


@pytest.mark.parametrize(
    ("learner", "left"), [(MAPPO, None), (VDN, None), (SetQMIX, None), (QMIX, "mixer"), (MADDPG, None)]
)
def test_it_moves_to_another_team_size_and_names_what_stays_behind(learner, left, tmp_path, recwarn):
    model = quick_model(learner, spread()).learn(120)
    model.save(tmp_path / "model.zip")
    recwarn.clear()
    larger = policies.load(tmp_path / "model.zip", env=spread(5))
    assert [left in str(warning.message) for warning in recwarn] == ([True] if left else [])
    moved = "actor" if left else ""
    th.testing.assert_close(*(each.policy.get_submodule(moved).state_dict() for each in (larger, model)))
    assert larger.learn(200)._n_updates > model._n_updates


@pytest.mark.parametrize("learner", [MAPPO, VDN])
def test_callbacks_see_every_step_and_can_stop_it_and_the_logger_counts_worlds(learner):
    class StopAtSeven(BaseCallback):
        def _on_step(self):
            return self.n_calls < 7

    model = quick_model(learner, spread()).learn(10_000, StopAtSeven())
    assert (model.num_timesteps, [episode["l"] for episode in model.ep_info_buffer]) == (7 * 12, [5] * 4)


class Changed(VecEnvWrapper):
    def __init__(self, venv, change):
        super().__init__(venv)
        self.change = change

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        return self.change(*self.venv.step_wait())


def test_it_learns_from_the_rewards_that_the_users_wrappers_give():
    env = Changed(spread(), lambda obs, rewards, dones, infos: (obs, np.full_like(rewards, 7), dones, infos))
    replay = quick_model(VDN, env).learn(60).replay_buffer
    assert (replay.sample_steps(20, np.random.default_rng(0))[1]["reward"] == 7).all()


def test_what_it_cannot_step_through_is_refused():
    env = Changed(spread(), lambda obs, rewards, dones, infos: (obs, rewards, ~dones, infos))
    with pytest.raises(EntityError, match="changed when episodes end"):
        quick_model(MAPPO, env).learn(60)
    with pytest.raises(EntityError, match="make_vec"):
        quick_model(MAPPO, DummyVecEnv([pick_weakest]))
    with pytest.raises(EntityError, match="needs Discrete"):
        quick_model(QMIX, spread(continuous_actions=True))


def test_the_central_critic_ignores_the_order_of_the_state_even_with_a_flat_actor():
    model = quick_model(MAPPO, spread(), policy_kwargs={"network": "mlp"}).learn(120)
    obs, state = model.collector.view

    def values(**changes):
        return model.learner.values.of_view(View(obs, state | changes))

    reordered = {key: state[key].flip(1) for key in ("agents", "landmarks")}
    th.testing.assert_close(values(**reordered), values())
    assert not th.allclose(values(agents=-state["agents"]), values())


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("length", [1, 5])
def test_what_the_dead_did_has_no_part_in_the_loss(continuous, length):
    model = quick_model(IPPO, make_vec(sacrifice, 2, env_kwargs={"continuous": continuous}))
    rollout = first_rollout(model)
    chunks = Chunks(
        rollout,
        length,
        advantages=th.randn(10, 2, 2),
        targets=th.zeros(10, 2, 2),
        counted=th.stack([step.alive for step in rollout]),
        valued=th.stack([step.alive for step in rollout]),
    )
    [batch] = chunks.shuffled(1, np.random.default_rng(0))
    before, dead = model.learner.losses(batch), batch.obs["alive"][..., 0] == 0
    for key in ("advantages", "log_probs", "targets"):
        batch.per_agent[key][dead] = -50
    assert dead.any() == (length > 1), "a single step of a dead agent isn't even computed"
    th.testing.assert_close(model.learner.losses(batch), before)

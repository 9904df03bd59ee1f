"""Known optima with own rewards, roles, actions in parts, mixtures and history."""

import warnings

import numpy as np
import onnxruntime
import pytest
import torch as th
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.evaluation import evaluate_policy

import policies
from entity_envs import EntityError, EntityNormalize, make_vec
from entity_envs.spaces import take
from entity_envs.vector.additions import Additions
from tests.envs.contests import Always, duel, errand, opposites, shooting_range
from tests.envs.toys import squad
from tests.policies.learners import TEAM_LEARNERS, quick_model

SPREAD = "particles/simple_spread"
QUICK_PPO = {"n_steps": 4, "learning_rate": 0.004, "ent_coef": 0.03, "seed": 0}
POOLED = {"learning_rate": 1.5e-3, "policy_kwargs": {"network": "attention+hpn"}}
QUICK_Q = {"learning_rate": 0.01, "exploration_steps": 600, "buffer_size": 200, "steps_per_episode": 1, "seed": 0}


def quick(learner, env, **changes):
    settings = QUICK_Q if hasattr(learner, "save_replay_buffer") else QUICK_PPO
    settings = settings | ({"n_epochs": 3} if learner in (PPO, MaskablePPO) else {})
    policy = policies.MaskableEntityPolicy if learner is MaskablePPO else policies.EntityPolicy
    return learner(policy, env, **settings | changes)


@pytest.mark.parametrize("learner", [policies.IPPO, policies.MAPPO, policies.IQL])
@pytest.mark.slow
def test_with_own_rewards_both_sides_of_a_zero_sum_game_find_their_best_response(learner):
    env = make_vec(duel, 8, 0, {"payoff": [[0, -1], [1, 0]]})  # Action 1 pays me 1, and my rival -1.
    model = quick(learner, env, own_rewards=True).learn(2500)
    assert model.predict(env.reset(), deterministic=True)[0].tolist() == [1] * 16
    if model.policy.stochastic:
        assert np.mean([model.predict(env.reset())[0] for _ in range(10)]) > 0.95


def test_a_learner_that_mixes_values_takes_no_own_rewards():
    with pytest.raises(EntityError, match="own_rewards"):
        policies.QMIX("EntityPolicy", make_vec(duel), own_rewards=True)


@pytest.mark.parametrize("learner", [PPO, policies.MAPPO, policies.QMIX])
@pytest.mark.slow
def test_roles_with_specs_of_their_own_reach_the_optimum(learner):
    env = make_vec(errand, 16, 0)
    assert policies.evaluate(quick(learner, env).learn(6000), env, 40).mean_return == 1


@pytest.mark.parametrize("learner", [policies.MAPPO, policies.QMIX])
@pytest.mark.slow
def test_only_separate_weights_let_alike_agents_differ(learner):
    def score(roles):
        env = make_vec(opposites, 8, 0, roles=roles)
        return policies.evaluate(quick(learner, env).learn(2500), env, 8).mean_return

    assert (score([]), score(["left", "right"])) == (0, 1)


@pytest.mark.parametrize("learner", [PPO, A2C, MaskablePPO, policies.IPPO, policies.MAPPO])
@pytest.mark.slow
def test_an_action_in_two_parts_learned_with_four_targets_works_with_seven(learner, tmp_path):
    quick(learner, make_vec(shooting_range, 16, 0), **POOLED).learn(4000).save(tmp_path / "model.zip")
    larger = make_vec(shooting_range, 8, 1, {"n_targets": 7})
    assert policies.evaluate(policies.load(tmp_path / "model.zip", larger), larger, 100).mean_return > 0.97


@pytest.mark.parametrize("learner", [policies.MaskedDQN, policies.QMIX, policies.DCG, policies.MADDPG])
def test_a_learner_that_cannot_take_parts_says_so(learner):
    with pytest.raises((EntityError, AssertionError), match="MultiDiscrete"):
        learner("EntityPolicy", make_vec(shooting_range))


@pytest.mark.parametrize(("game", "recurrent"), [(shooting_range, False), (errand, False), (errand, True)])
@pytest.mark.slow
def test_the_export_chooses_as_the_model_does(game, recurrent, tmp_path):
    env = make_vec(game, 5, 0)
    model = quick(policies.IPPO, env, chunk_length=4, policy_kwargs={"network_kwargs": {"recurrent": recurrent}})
    policies.export_onnx(model.learn(300), tmp_path / "actor.onnx")
    session, obs = onnxruntime.InferenceSession(tmp_path / "actor.onnx"), env.reset()
    given = obs | {"hidden_state": np.zeros((env.num_envs, 64), np.float32)}
    [actions] = session.run(["best_action"], {each.name: given[each.name] for each in session.get_inputs()})
    np.testing.assert_array_equal(actions, model.predict(obs, deterministic=True)[0])


def mixed_spread(sizes=(2, 4), n_worlds=4, **options):
    return make_vec(SPREAD, n_worlds, 0, [{"N": n, "max_cycles": 5} for n in sizes], **options)


@pytest.mark.parametrize("learner", TEAM_LEARNERS)
def test_a_mixture_trains_one_set_of_weights_at_each_size_or_is_refused(learner):
    if learner in (policies.QMIX, policies.QPLEX, policies.CDS, policies.MADDPG):
        with pytest.raises(EntityError, match="can't train on these sizes"):
            quick_model(
                learner, mixed_spread(), policy_kwargs={"network": "hpn" if learner != policies.MADDPG else "mlp"}
            )
        return
    model = quick_model(learner, mixed_spread(), policy_kwargs={"normalize_obs": True}).learn(12 * 20)
    assert (model.num_timesteps, model.world_steps) == (12 * 20, 4 * 20)
    assert model.learner.n_updates > 0
    assert [each.policy.n_agents for each in model.learners] == [2, 4]
    for each in model.learners:
        assert list(map(id, each.policy.parameters())) == list(map(id, model.policy.parameters()))
    counts = model.policy.normalizer.statistics("")
    rows = {key: round(float(np.max(counts[f"{key}.count"]))) for key in ("own", "landmarks")}
    assert rows == {"own": 21 * 12, "landmarks": 21 * 2 * (2 * 2 + 4 * 4)}


@pytest.mark.parametrize("learner", [PPO, policies.IPPO])
@pytest.mark.slow
def test_one_policy_reaches_the_optimum_of_every_variant(learner):
    env = make_vec(shooting_range, 16, 0, [{"n_targets": 3}, {"n_targets": 6}])
    score = policies.evaluate(quick(learner, env, **POOLED).learn(4000), env, 100)
    assert {name: (each.episodes, each.mean_return > 0.97) for name, each in score.variants.items()} == {
        "n_targets=3": (50, True),
        "n_targets=6": (50, True),
    }


def test_a_curriculum_moves_from_the_first_variant_to_the_last():
    env, played = mixed_spread((2, 3, 4), 3, curriculum=True), []
    model = quick_model(policies.IPPO, env, n_steps=5)
    model.learn(600, lambda *_: played.extend(each.world for each in env.finished) or True, in_world_steps=True)
    assert 600 <= model.world_steps == 5 * len(played) < 615
    early, late = (np.bincount(part, minlength=3) for part in (played[:20], played[-20:]))
    assert (early.argmax(), late.argmax()) == (0, 2)


def test_history_shows_the_last_action_and_the_earlier_frame_of_this_episode_alone():
    env, plain = make_vec(squad, 1, 0, frames=2, last_action=True), make_vec(squad, 1, 0)
    spec, before, _ = env.observation_space.spec, plain.reset(), env.reset()

    def feature(obs, key, name):
        return obs[key][0][..., spec.features[key].index(name)]

    for step in range(1, 5):
        obs, _, _, infos = env.step(actions := np.full(3, 3))  # Attack the second foe.
        now, goes_on = plain.step(actions)[0], step < 4
        assert feature(obs, "own", "luck[-1]") == goes_on * before["own"][0, 1]
        assert feature(obs, "foes", "last_attack[0]").tolist() == [0, goes_on, 0]
        np.testing.assert_array_equal(
            feature(obs, "foes", "x[-1]"), goes_on * before["foes"][0, :, 0] * now["foes_mask"][0]
        )
        before = now
    assert infos[0]["terminal_observation"]["own"][spec.own.index("time[-1]")] == 3


def test_with_history_geo_still_turns_with_the_world_and_ignores_the_order_of_rows():
    turned_move = np.array([0, 3, 4, 2, 1])  # Stay, left, right, down and up, after a quarter turn.
    plain = make_vec(SPREAD, 2, 0).info
    seen, histories = make_vec(SPREAD, 2, 0), [Additions(plain, (), (3, True)) for _ in range(2)]
    network = policies.make_network("geo", histories[0].info.observation_space.spec)
    seen.reset()
    for step in range(4):
        obs, starts = seen.obs, np.full(2, step == 0)
        shown = [
            history.show(each, starts) for history, each in zip(histories, (obs, _turned(obs, plain)), strict=True)
        ]
        scores, turned = (network({k: th.as_tensor(v) for k, v in take(each, 0).items()})[0] for each in shown)
        th.testing.assert_close(turned[:, turned_move], scores, atol=1e-5, rtol=1e-4)
        actions = np.random.default_rng(step).integers(5, size=(2, 3))
        histories[0].remember(actions)
        histories[1].remember(turned_move[actions])
        seen.step(actions.ravel())
    assert (scores[:, 1] - scores[:, 2]).abs().min() > 1e-4


def _turned(obs, info):
    """A quarter turn to the left, with the rows of each group in reverse."""
    spec, turned = info.observation_space.spec, {key: array.copy() for key, array in obs.items()}
    for key, names in spec.features.items():
        for x, y in (map(names.index, pair) for pair in spec.geometry.all_vectors if pair[0] in names):
            turned[key][..., x], turned[key][..., y] = -obs[key][..., y], obs[key][..., x]
    return turned | {group: turned[group][:, :, ::-1] for group in spec.groups}


@pytest.mark.parametrize("normalized", [False, True])
def test_a_model_is_an_opponent_at_any_size_with_its_own_history_and_normaliser(normalized, tmp_path, monkeypatch):
    tag, larger = "particles/simple_tag", {"num_good": 2, "num_adversaries": 5}
    env = make_vec(tag, 2, 0, teams="prey", frames=2)
    prey = quick(PPO, EntityNormalize(env) if normalized else env, batch_size=16).learn(64)
    prey.save(tmp_path / "prey.zip")
    monkeypatch.setattr(policies.EntityPolicy, "stochastic", False)
    # The same game from both sides: the predators stand still, and the prey earns what its own model would.
    hunted = make_vec(tag, 3, 0, larger, teams="predators", opponents=prey)
    fleeing = make_vec(tag, 3, 0, larger, teams="prey", opponents=Always(0), frames=2)
    with warnings.catch_warnings(action="ignore"):
        itself = policies.load(tmp_path / "prey.zip", fleeing)
    fleeing = itself.get_env()
    fleeing.training = False
    obs, _ = fleeing.reset(), hunted.reset()
    for _ in range(10):
        obs = fleeing.step(itself.predict(obs, deterministic=True)[0])[0]
        hunted.step(np.zeros(hunted.num_envs, int))
        np.testing.assert_allclose(hunted.obs["own"], fleeing.unwrapped.worlds.observe_teams()["predators"]["own"])
        np.testing.assert_allclose(hunted.worlds.observe_teams()["prey"]["own"], fleeing.unwrapped.obs["own"][..., :4])


def test_the_gap_between_variants_is_no_noise_and_sb3_may_not_weigh_them_by_slot():
    env = make_vec(squad, 2, 0, [{"limit": 2}, {"limit": 4}])
    score = policies.evaluate(Always(0), env, 8)
    assert (score.mean_return, score.standard_error) == ((3 + 10) / 2, 0)
    with pytest.raises(EntityError, match="favour some"):
        evaluate_policy(Always(0), env)

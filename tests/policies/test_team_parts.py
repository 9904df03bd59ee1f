"""Returns, mixers and replay against worked values and brute force."""

import itertools

import numpy as np
import pytest
import torch as th

from entity_envs import EntityError, EntitySpec, Group, Invariant, make_vec
from entity_envs.spaces import EntitySpace
from policies import IQL, VDN, make_network
from policies.team.common.replay import OBS, STATE, EpisodeReplay
from policies.team.common.returns import lambda_returns
from policies.team.q_learning import mixers
from tests.policies.samples import battle_spec, names, random_obs
from tests.policies.tasks import sacrifice

TEAM = EntitySpec(actions=[Invariant("choose", 3)], n_agents=3)
WORLD = EntitySpec(["time"], {"agents": Group(3, names(2)), "enemies": Group(4, names(3))}, team="agents")
CPU = th.device("cpu")


def test_lambda_returns_with_a_time_limit_a_termination_and_an_unfinished_episode():
    rewards, next_values = th.tensor([1.0, 2, 3, 4, 5]), th.tensor([10.0, 20, 30, 40, 50])
    ended, terminated = th.tensor([0, 1, 0, 1, 0]), th.tensor([0, 0, 0, 1, 0])
    returns = lambda_returns(rewards, next_values, 0.5 * (1 - terminated), 0.5 * (1 - ended))
    # 2 + 20/2 = 12, so 1 + (10 + 12)/4 = 6.5;  4, so 3 + (30 + 4)/4 = 11.5;  5 + 50/2 = 30
    assert returns.tolist() == [6.5, 12, 11.5, 4, 30]


def test_lambda_returns_less_the_values_are_gae():
    rewards, values = th.randn(6), th.randn(7)
    deltas = rewards + 0.9 * values[1:] - values[:-1]
    gae = th.tensor([sum((0.9 * 0.8) ** k * deltas[t + k] for k in range(6 - t)) for t in range(6)])
    th.testing.assert_close(
        lambda_returns(rewards, values[1:], th.full((6,), 0.9), th.full((6,), 0.8)) - values[:-1], gae
    )


@pytest.mark.parametrize(
    ("learner", "expected"), [(IQL, [[0.25, 1.8125], [0, 2.25], [0, 1]]), (VDN, [[1.6875], [1.75], [1]])]
)
def test_td_targets_with_a_death(learner, expected):
    """Rewards are 0, 0, 1, the first agent dies after one step, and gamma = lambda = 1/2."""
    model = learner("EntityPolicy", sacrifice(), gamma=0.5, td_lambda=0.5, buffer_size=40).learn(6)
    batch = model.replay_buffer.batch_of(list(model.replay_buffer.episodes))
    batch = batch._replace(reward=th.tensor([0.0, 0, 1, 0]))
    targets = th.tensor([9.0, 5, 8, 9] if learner is IQL else [9.0, 5, 6, 9])[:, None].expand(4, len(expected[0]))
    errors, _ = model.learner._td_errors(batch, th.zeros_like(targets), targets)
    assert (-errors[:, 0]).tolist() == expected


@pytest.mark.parametrize("mixer_class", [mixers.SumMixer, mixers.MonotonicMixer, mixers.SetMixer, mixers.DuplexMixer])
def test_each_agents_best_action_is_the_best_joint_action(mixer_class):
    mixer, state, q = (
        mixer_class(TEAM, WORLD).double(),
        random_obs(WORLD, 50),
        5 * th.randn(50, 3, 3).double(),
    )

    def team_value(actions):
        return mixer(mixers.Choices(q.gather(-1, actions[..., None])[..., 0], q.amax(-1), actions), state)

    every = th.cat([team_value(th.tensor(joint).expand(50, 3)) for joint in itertools.product(range(3), repeat=3)], 1)
    th.testing.assert_close(team_value(q.argmax(-1))[:, 0], every.amax(1))


def test_only_the_set_mixer_ignores_the_order_of_agents_and_entities():
    state, values, order = random_obs(WORLD, 20), th.randn(20, 3).double(), [2, 0, 1]
    moved = state | {key: state[key][:, order] for key in ("agents", "agents_mask")}
    moved |= {key: state[key].flip(1) for key in ("enemies", "enemies_mask")}
    for mixer_class, invariant in [(mixers.SetMixer, True), (mixers.MonotonicMixer, False)]:
        mixer = mixer_class(TEAM, WORLD).double()
        before, after = (
            mixer(mixers.Choices(values, None, None), state),
            mixer(mixers.Choices(values[:, order], None, None), moved),
        )
        assert th.allclose(before, after) == invariant


def episode_of(spec, lifetimes, steps):
    obs = random_obs(spec, steps + 1, len(lifetimes), dtype=th.float32)
    obs["alive"] = (th.arange(steps + 1)[:, None] < th.tensor(lifetimes))[..., None].to(th.int8)
    outcome = {
        "actions": np.zeros((steps + 1, len(lifetimes)), np.int32),
        "reward": np.arange(steps + 1, dtype=np.float32),
    }
    return (
        {OBS + key: value.numpy() for key, value in obs.items()} | outcome | {"terminated": np.zeros(steps + 1, bool)}
    )


def replay_of(episodes, n_rows, half_precision=False):
    replay = EpisodeReplay({key: array[0, ...] for key, array in episodes[0].items()}, 10, n_rows, half_precision, CPU)
    for episode in episodes:
        replay.add(episode)
    return replay


@pytest.mark.parametrize(("half_precision", "tolerance"), [(False, 1e-5), (True, 1e-2)])
def test_packed_episodes_score_as_they_do_one_by_one(half_precision, tolerance):
    spec = battle_spec(3, 2)
    episodes = [
        episode_of(spec, [9, 9, 9], 4),
        episode_of(spec, [2, 9, 4], 6),
        episode_of(spec, [9, 1, 3], 3),
    ]
    replay, net = replay_of(episodes, 12, half_precision), make_network("hpn", spec, recurrent=True)
    assert len(replay.episodes) == 2, "the ring wraps round, and the oldest episode goes"
    batch = replay.batch_of(list(replay.episodes))
    assert len(batch.obs["own"]) == (2 + 7 + 4) + (4 + 1 + 3), "no padding, and nothing for the dead"
    expected = []
    for episode in episodes[1:]:
        obs = {key.removeprefix(OBS): th.as_tensor(array) for key, array in episode.items()}
        expected.append(net(obs)[0] * obs["alive"])
    scores = batch.unpack(net.scores(net.encode_packed(batch.obs, batch.batch_sizes), batch.obs))
    th.testing.assert_close(scores, th.cat(expected), atol=tolerance, rtol=tolerance)


def test_single_steps_never_straddle_episodes():
    replay = replay_of([episode_of(TEAM, [9], 2), episode_of(TEAM, [9], 4)], 20)
    _, steps, _ = replay.sample_steps(3000, np.random.default_rng(0))
    assert np.allclose(th.bincount(steps["reward"].long()) / 3000, [2 / 6, 2 / 6, 1 / 6, 1 / 6], atol=0.04)


def test_half_precision_refuses_what_it_cannot_hold():
    episode = episode_of(battle_spec(), [9], 2)
    episode[OBS + "own"][0] = 1e5
    with pytest.raises(EntityError, match="half_precision"):
        replay_of([episode], 10, half_precision=True)


def test_5000_episodes_of_27m_vs_30m_fit_in_10_gb():
    state = EntitySpec(groups={"allies": Group(27, names(4 + 7)), "enemies": Group(30, names(3))})
    row = {OBS + key: array for key, array in EntitySpace(battle_spec(27, 30), discrete=True).zeros(27).items()}
    row |= {STATE + key: array for key, array in EntitySpace(state).zeros().items()}
    row |= {
        "actions": np.zeros(27, np.int32),
        "reward": np.zeros((), np.float32),
        "terminated": np.zeros((), bool),
    }
    assert 5000 * EpisodeReplay(row, 1, 101, True, CPU).n_bytes < 10e9


def test_a_buffer_that_cannot_fit_is_refused_before_the_first_step():
    model = VDN("EntityPolicy", make_vec("mpe/simple_spread"), buffer_size=10**9)
    with pytest.raises(EntityError, match=r"needs [\d.]+ GB"):
        model.learn(100)
    assert model.num_timesteps == 0

"""A mixed batch is its worlds side by side, and nothing else."""

import numpy as np
import pytest

from entity_envs import EntityError, make_vec
from entity_envs.random_play import random_actions
from entity_envs.spaces import take
from tests.envs.contests import shooting_range
from tests.envs.toys import squad

SPREAD = "particles/simple_spread"
MIXTURES = {
    "sizes": (SPREAD, [{"N": n, "max_cycles": 2 + n} for n in (2, 5, 3)]),
    "mpe2": ("mpe/simple_spread", [{"N": n, "max_cycles": 4} for n in (2, 4)]),
    "targets": (squad, [{"n_foes": 5, "deaths": {"red_1": 2}}, {"n_foes": 2, "agents": ["a", "b", "c", "d"]}]),
    "parts": (shooting_range, [{"n_targets": 3}, {"n_targets": 6}]),
    "maps": (["smax/3m", "smax/2s3z"], [{"max_steps": 4}] * 2),
}


@pytest.mark.parametrize("name", MIXTURES)
@pytest.mark.sampled(5)
def test_each_world_gets_the_very_observations_and_rewards_that_it_gets_alone(name):
    envs, options = MIXTURES[name]
    count, rng = len(options), np.random.default_rng(0)
    mixed = make_vec(envs, 2 * count, 7, options)
    alone = [make_vec(envs[i] if isinstance(envs, list) else envs, 2, env_kwargs=options[i]) for i in range(count)]
    assert mixed.num_envs == sum(each.num_envs for each in alone)
    for each, seats in zip(alone, mixed.seats, strict=True):
        each._seeds = [mixed._seeds[seat] for seat in seats]
    obs, own_obs, episodes = mixed.reset(), [each.reset() for each in alone], 0
    for _ in range(12):
        actions, steps = np.zeros((mixed.num_envs, *mixed.action_space.shape), int), []
        for each, own, seats in zip(alone, own_obs, mixed.seats, strict=True):
            assert_padded(take(obs, seats), own)
            actions[seats] = random_actions(own, each.observation_space.spec, each.action_space, rng)
            steps.append(each.step(actions[seats]))
        obs, rewards, dones, infos = mixed.step(actions)
        own_obs = [step[0] for step in steps]
        for index, ((_, own_rewards, own_dones, own_infos), seats) in enumerate(zip(steps, mixed.seats, strict=True)):
            assert (rewards[seats].tolist(), dones[seats].tolist()) == (own_rewards.tolist(), own_dones.tolist())
            for seat in np.flatnonzero(own_dones):
                assert_padded(infos[seats[seat]]["terminal_observation"], own_infos[seat]["terminal_observation"])
            finished = [episode[1:] for episode in mixed.finished if episode.world % count == index]
            assert finished == [episode[1:] for episode in alone[index].finished]
            episodes += len(finished)
    assert episodes >= 2 * count


def assert_padded(padded, own):
    """Its own values come first along each axis, and zeros after them."""
    assert padded.keys() == own.keys()
    for key, array in own.items():
        extra = [(0, large - small) for large, small in zip(padded[key].shape, array.shape, strict=True)]
        np.testing.assert_array_equal(padded[key], np.pad(array, extra), key)


def test_the_worlds_take_the_variants_in_turn_and_workers_change_nothing():
    batches = [make_vec(SPREAD, 5, 0, [{"N": 2}, {"N": 3}], n_workers) for n_workers in (0, 2)]
    assert batches[0].names == ["N=2", "N=3"]
    assert np.bincount(batches[0].world_of_seat).tolist() == [2, 3, 2, 3, 2]
    np.testing.assert_equal(*(batch.reset() for batch in batches))
    np.testing.assert_equal(*(batch.step(np.ones(12, int))[:3] for batch in batches))
    batches[1].close()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([SPREAD, "particles/simple_tag"], 2), "can't play both particles/simple_spread and particles/simple_tag"),
        ((SPREAD, 1, 0, [{"N": 2}, {"N": 3}]), "2 variants needs at least as many worlds"),
        (([SPREAD] * 2, 6, 0, [{}] * 3), "2 environments and 3 sets of options"),
        ((SPREAD, 2, 0, []), "0 sets of options"),
        ((SPREAD, 2, 0, [2, 3]), "options are a dict"),
    ],
)
def test_what_cannot_be_mixed_is_refused(arguments, message):
    with pytest.raises(EntityError, match=message):
        make_vec(*arguments)

import numpy as np
import pytest

import entity_envs
from entity_envs.errors import EntityError
from entity_envs.vector import make_worlds


def start(task, seeds, family="particles", **options):
    worlds = make_worlds(f"{family}/{task}", options, len(seeds))
    return worlds, worlds.reset(seeds, [None] * len(seeds))


def random_actions(worlds, rng):
    team = (worlds.n_worlds, len(worlds.info.agents))
    if worlds.info.action_space.shape:
        return rng.uniform(-0.2, 1.2, (*team, 5)).astype(np.float32)
    return rng.integers(5, size=team)


def assert_same(ours, theirs, tolerance=0.0):
    assert (ours is None) == (theirs is None)
    assert list(ours or {}) == list(theirs or {})
    for key in ours or {}:
        np.testing.assert_allclose(ours[key], theirs[key], rtol=0, atol=tolerance, err_msg=key, strict=True)


def assert_same_step(ours, theirs, tolerance=0.0):
    for part in ("obs", "final_obs", "final_state"):
        assert_same(getattr(ours, part), getattr(theirs, part), tolerance)
    np.testing.assert_allclose(ours.rewards, theirs.rewards, rtol=0, atol=tolerance, strict=True)
    assert ours.terminated.tolist() == theirs.terminated.tolist()
    assert ours.truncated.tolist() == theirs.truncated.tolist()


CROWD = {"num_adversaries": 4, "num_good": 3, "num_obstacles": 3}


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("simple_spread", {}),
        ("simple_spread", {"N": 1, "num_agent_neighbors": 2}),
        ("simple_spread", {"N": 7, "local_ratio": 0.2, "continuous_actions": True}),
        ("simple_spread", {"N": 5, "num_agent_neighbors": 2, "num_landmark_neighbors": 9, "max_cycles": 7}),
        ("simple_spread", {"N": 5, "num_landmark_neighbors": 2, "radius": 1, "knn_mode": "masked"}),
        ("simple_tag", {}),
        ("simple_tag", {"num_obstacles": 0, "radius": 0.9, "continuous_actions": True}),
        ("simple_tag", {**CROWD, "num_agent_neighbors": 3, "num_landmark_neighbors": 1}),
        ("simple_tag", {**CROWD, "num_agent_neighbors": 3, "knn_mode": "masked"}),
    ],
)
def test_agrees_with_mpe2_from_the_same_seed(task, options):
    ours, our_obs = start(task, [3, 4], **options)
    theirs, their_obs = start(task, [3, 4], "mpe", **options)
    assert ours.info == theirs.info
    assert_same(our_obs, their_obs)
    rng = np.random.default_rng(0)
    for _ in range(30):
        actions = random_actions(ours, rng)
        assert_same_step(ours.step(actions), theirs.step(actions), 1e-5)
        assert_same(ours.state(), theirs.state(), 1e-5)


@pytest.mark.parametrize("task", ["simple_spread", "simple_tag", "navigation", "predator_prey"])
def test_passes_the_conformance_check(task):
    entity_envs.check(entity_envs.make(f"particles/{task}"))

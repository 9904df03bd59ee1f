from dataclasses import replace

import numpy as np
import pytest

import entity_envs
from entity_envs import mpe, particles
from entity_envs.errors import EntityError
from entity_envs.particles.baselines import Assignment, StandStill
from entity_envs.spaces import take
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
    for part in ("obs", "final_obs", "state", "final_state"):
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
        assert_same_step(ours.step(actions, True), theirs.step(actions, True), 1e-5)
        assert_same(ours.state(), theirs.state(), 1e-5)


def start_side(team, seeds, **options):
    side = particles.make_side("simple_tag", len(seeds), team, **options)
    return side, side.reset(seeds, [None] * len(seeds))


@pytest.mark.parametrize(
    "options",
    [
        {"max_cycles": 40},
        {"num_obstacles": 0, "radius": 0.9, "continuous_actions": True},
        {**CROWD, "num_agent_neighbors": 3, "num_landmark_neighbors": 1},
        {**CROWD, "num_agent_neighbors": 3, "knn_mode": "masked"},
        {"num_adversaries": 25, "num_good": 2, "terminate_on_success": True},
    ],
)
@pytest.mark.sampled(2)
def test_both_sides_of_tag_agree_with_mpe2(options):
    rival, actions, theirs = ("predators", "prey"), {}, {}

    def as_chosen(agent, _):
        kind, index = agent.split("_")
        (team,) = (team for team, starts in particles.teams("simple_tag").items() if starts == [kind])
        return actions[team][0, int(index)]

    ours, _ = start_side("prey", [3], **options)
    for team in rival:
        theirs[team], their_obs = start("simple_tag", [3], "mpe", team=team, others=as_chosen, **options)
        assert_same(ours.observe_teams()[team], their_obs)
        assert replace(ours.info.teams[team], others={}) == theirs[team].info
    whole = mpe.make_side("simple_tag", 1, "predators", **options)
    whole.reset([3], [None])

    rng, terminated = np.random.default_rng(0), False
    for _ in range(45):
        actions |= {team: random_actions(theirs[team], rng) for team in rival}
        # One prey runs east, through every part of the penalty for leaving.
        actions["prey"][0, 0] = np.eye(5)[2] if options.get("continuous_actions") else 2
        expected = {team: theirs[team].step(actions[team], True) for team in rival}
        for both in (ours, whole):
            for team, step in both.step_teams(actions, with_state=rival).items():
                assert_same_step(step, expected[team], 1e-5)
        terminated |= expected["prey"].terminated[0]
    assert terminated == ("terminate_on_success" in options)


def test_a_prey_pays_for_its_own_catches_and_straying():
    side, _ = start_side("prey", [0], num_adversaries=2, num_good=4, num_obstacles=0)
    place(side, [[0.1, 0], [0, -0.1], [0, 0], [0.5, 0.85], [0.95, -1.5], [-900, 0]])
    steps = side.step_teams({"predators": np.zeros((1, 2), int), "prey": np.zeros((1, 4), int)})
    np.testing.assert_allclose(steps["prey"].rewards, [[-20, 0, -0.5 - np.e, -10]], rtol=1e-6)


def test_a_side_resumes_from_its_snapshot():
    (original, _), (resumed, _) = start_side("prey", [0, 1], max_cycles=4), start_side("prey", [2, 3], max_cycles=4)
    resumed.restore(original.snapshot())
    rng = np.random.default_rng(0)
    for _ in range(6):
        assert_same(resumed.observe_teams()["predators"], original.observe_teams()["predators"])
        actions = {"prey": random_actions(original, rng), "predators": rng.integers(5, size=(2, 3))}
        assert_same_step(*(each.step_teams(actions, ["prey"])["prey"] for each in (resumed, original)))


def test_misuse_of_a_side_is_explained():
    assert [name for name in particles.names() if particles.teams(name)] == list(particles.SCRIPTED)
    with pytest.raises(EntityError, match="no teams"):
        particles.make_side("predator_prey", 1, "prey")
    with pytest.raises(EntityError, match="Did you mean 'predators'"):
        start_side("predator", [0])
    side, _ = start_side("prey", [0])
    with pytest.raises(EntityError, match="adversary_2 in world 0"):
        side.step_teams({"predators": np.array([[0, 0, 5]]), "prey": np.zeros((1, 1), int)})
    with pytest.raises(EntityError, match="'predators' has no actions"):
        side.step(np.zeros((1, 1), int))


@pytest.mark.parametrize("task", ["simple_spread", "simple_tag", "navigation", "predator_prey"])
def test_passes_the_conformance_check(task):
    entity_envs.check(entity_envs.make(f"particles/{task}"))


def place(worlds, positions):
    snapshot = worlds.snapshot()
    snapshot["motion"][0, :, :2] = positions
    worlds.restore(snapshot)


def distances(a, b):
    return np.linalg.norm(a[..., :, None, :2] - b[..., None, :, :2], axis=-1)


@pytest.mark.parametrize(
    ("task", "options"), [("simple_spread", {"N": 2}), ("simple_tag", {"num_adversaries": 25, "num_good": 1})]
)
def test_success_ends_an_episode_when_mpe2_says_so(task, options):
    ours, obs = start(task, [0, 1], terminate_on_success=True, **options)
    theirs, _ = start(task, [0, 1], "mpe", terminate_on_success=True, **options)
    rng, successes = np.random.default_rng(0), 0
    for _ in range(25):
        actions = random_actions(ours, rng)
        if task == "simple_spread":
            actions = np.array([Assignment().predict(take(obs, world))[0] for world in range(2)])
        step = ours.step(actions, True)
        assert_same_step(step, theirs.step(actions, True), 1e-5)
        obs, successes = step.obs, successes + step.terminated.sum()
    assert successes


@pytest.mark.parametrize("task", ["navigation", "predator_prey"])
def test_a_world_depends_on_its_own_seed_alone(task):
    batch, _ = start(task, [5, 6, 7], N=15, max_cycles=3)
    alone, _ = start(task, [6], N=15, max_cycles=3)
    rng = np.random.default_rng(0)
    for _ in range(8):
        actions = random_actions(batch, rng)
        assert_same(take(batch.step(actions).obs, [1]), alone.step(actions[[1]]).obs)


@pytest.mark.parametrize("task", ["navigation", "simple_tag"])
def test_a_saved_snapshot_resumes_exactly(task, tmp_path):
    original, _ = start(task, [0, 1], max_cycles=4)
    rng = np.random.default_rng(0)
    for _ in range(6):
        obs = original.step(random_actions(original, rng)).obs
    np.savez(tmp_path / "worlds.npz", **original.snapshot())
    resumed = make_worlds(f"particles/{task}", {"max_cycles": 4}, 2)
    with np.load(tmp_path / "worlds.npz") as saved:
        resumed.restore(saved)
    assert_same(resumed.observe(), obs)
    for _ in range(8):
        actions = random_actions(original, rng)
        assert_same_step(resumed.step(actions, True), original.step(actions, True))
    with pytest.raises(EntityError, match="doesn't fit"):
        make_worlds(f"particles/{task}", {}, 3).restore(original.snapshot())


def test_returned_arrays_are_never_written_again():
    worlds, obs = start("simple_tag", [0])
    state = worlds.state()
    copies = [{key: array.copy() for key, array in arrays.items()} for arrays in (obs, state)]
    for _ in range(3):
        worlds.step(np.ones((1, 3), int))
    assert_same(obs, copies[0])
    assert_same(state, copies[1])


def test_coincident_agents_touch_and_stay_finite():
    worlds, _ = start("simple_spread", [0], N=2, local_ratio=1, num_agent_neighbors=1)
    place(worlds, 0.5)
    step = worlds.step(np.array([[1, 2]]))
    assert step.rewards.tolist() == [[-1, -1]]
    assert step.obs["own"][0].tolist() == [[-0.5, 0, 0.5, 0.5], [0.5, 0, 0.5, 0.5]]
    assert step.obs["allies_mask"].all()


@pytest.mark.parametrize(("size", "half_width"), [(15, 2.2), (65, 4), (200, 7)])
def test_navigation_against_brute_force(size, half_width):
    worlds, _ = start("navigation", [0, 1], N=size)
    step = worlds.step(random_actions(worlds, np.random.default_rng(0)))
    agents, landmarks = worlds.state()["agents"], worlds.state()["landmarks"]
    assert 0.9 * half_width < np.abs(landmarks).max() <= half_width
    assert np.sort(distances(landmarks, landmarks))[..., 1].min() > 0.6749

    to_landmarks, to_allies = distances(agents, landmarks), np.sort(distances(agents, agents))[..., 1:]
    for group, nearest in [("landmarks", np.sort(to_landmarks)[..., :6]), ("allies", to_allies[..., :5])]:
        np.testing.assert_allclose(np.linalg.norm(step.obs[group], axis=-1), nearest, atol=1e-5)
    cost = to_landmarks.min(1).sum(1) + (to_allies < 0.3).sum((1, 2))
    np.testing.assert_allclose(step.rewards, -cost[:, None].repeat(size, 1), rtol=1e-5)


@pytest.mark.parametrize(
    ("size", "prey", "obstacles", "features"),
    [(3, 1, 2, 16), (6, 2, 3, 28), (15, 5, 5, 34), (30, 10, 10, 44), (100, 30, 20, 44)],
)
def test_predator_prey_has_pics_sizes(size, prey, obstacles, features):
    worlds, obs = start("predator_prey", [0], N=size)
    state = worlds.state()
    assert [state[group].shape[1] for group in ("agents", "opponents", "obstacles")] == [size, prey, obstacles]
    assert sum(obs[key][0, 0].size for key in ("own", "obstacles", "allies", "prey")) == features
    assert all(obs[f"{group}_mask"].all() for group in ("obstacles", "allies", "prey"))
    nearest = np.sort(distances(state["agents"], state["opponents"]))[..., : obs["prey"].shape[2]]
    np.testing.assert_allclose(np.linalg.norm(obs["prey"][..., :2], axis=-1), nearest, atol=1e-5)


def test_predator_prey_pays_for_catches_and_charges_for_distance():
    worlds, _ = start("predator_prey", [0])
    place(worlds, [[0.1, 0], [0, -0.1], [0.3, 0.4], [0, 0], [-0.8, 0.8], [-0.8, -0.8]])
    rewards = worlds.step(np.zeros((1, 3), int)).rewards
    np.testing.assert_allclose(rewards, [[2 * 10 - 0.1 * (0.1 + 0.1 + 0.5)] * 3], rtol=1e-6)


@pytest.mark.parametrize("continuous", [False, True])
def test_assignment_covers_landmarks_and_standing_still_does_not(continuous):
    def share_covered(policy):
        venv = entity_envs.make_vec("particles/simple_spread", 16, 0, {"continuous_actions": continuous})
        obs, venv.with_state = venv.reset(), True
        for _ in range(25):
            obs = venv.step(policy.predict(obs)[0])[0]
        final = venv.last_step.final_state
        return (distances(final["landmarks"], final["agents"]).min(-1) < 0.1).mean()

    assert share_covered(Assignment()) > 0.8
    assert share_covered(StandStill()) < 0.1


def test_the_picture_follows_the_world():
    env = entity_envs.make("particles/simple_tag", render_mode="rgb_array")
    env.reset(seed=0)
    before = env.render()
    for _ in range(3):
        env.step(dict.fromkeys(env.agents, 2))
    assert before.shape == (400, 400, 3)
    assert (env.render() != before).any()


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("navigation", {"N": 201}, "from 1 to 200"),
        ("predator_prey", {"N": 101}, "from 1 to 100"),
        ("navigation", {"N": 0}, "N must be"),
        ("navigation", {"local_ratio": 0.5}, "local_ratio"),
        ("predator_prey", {"radius": 1}, "radius"),
        ("simple_spread", {"max_cycle": 5}, "Did you mean 'max_cycles'"),
        ("simple_spread", {"sight": {}}, "sight"),
        ("simple_spread", {"render_mode": "human"}, "'human'"),
        ("simple_tag", {"team": "prey"}, "doesn't support 'team'"),
    ],
)
def test_wrong_options_are_named(task, options, message):
    with pytest.raises(EntityError, match=message):
        entity_envs.make(f"particles/{task}", **options)


@pytest.mark.parametrize(("continuous", "action"), [(False, 5), (False, -1), (False, 1.5), (True, np.nan)])
def test_a_wrong_action_is_named(continuous, action):
    worlds, _ = start("simple_spread", [0, 1], continuous_actions=continuous)
    actions = random_actions(worlds, np.random.default_rng(0)).astype(type(action))
    actions[1, 2] = action
    with pytest.raises(EntityError, match="agent_2 in world 1"):
        worlds.step(actions)


def test_stepping_before_reset_is_refused():
    with pytest.raises(EntityError, match="reset"):
        make_worlds("particles/navigation", {}, 1).step(np.zeros((1, 6), int))

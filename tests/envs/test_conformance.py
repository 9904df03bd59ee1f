"""Whatever library a game is written for, and in whatever process it runs, all that it says arrives as it was meant."""

from contextlib import closing

import numpy as np
import pytest
from numpy.testing import assert_equal

from entity_envs import EntityError, check, make_vec
from entity_envs.spaces import take
from tests.envs.ladders import CLIMB, LADDERS, REST

BATCHED = ("batched", "vmas", "jaxmarl")
N_WORLDS = 3
# A worker takes seconds to start, and more if it imports torch or JAX. Two show how their shares are joined.
CASES = [(kind, 0) for kind in LADDERS] + [(kind, 2 if kind in ("pettingzoo", "batched") else 1) for kind in LADDERS]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: f"{case[0]}-{case[1]}")
def case(request):
    kind, n_workers = request.param
    with closing(make_vec(LADDERS[kind], N_WORLDS, 0, n_workers=n_workers)) as venv:
        yield kind, venv


@pytest.fixture
def kind(case):
    return case[0]


@pytest.fixture
def venv(case):
    venv = case[1]
    venv.with_state = True
    venv.seed(0)
    venv.reset()
    return venv


def step(venv, *by_world):
    """All agents of a world take its action."""
    return venv.step(np.resize(by_world, N_WORLDS).repeat(venv.n_agents))


def by_world(venv, values):
    """Of each world's first agent."""
    return list(values[:: venv.n_agents])


def test_features_arrive_by_name_and_a_filler_is_hidden(venv):
    obs, *_ = step(venv, CLIMB, REST, CLIMB)
    assert_equal(by_world(venv, obs["own"][:, :2]), [[1, 1], [1, 0], [1, 1]])
    assert obs["posts"].tolist() == [[[7], [0]]] * venv.num_envs
    assert obs["posts_mask"].tolist() == [[1, 0]] * venv.num_envs
    assert all(take(obs, seat) in venv.observation_space for seat in range(venv.num_envs))


def test_masks_hold_after_a_reset_a_step_and_a_restart(venv):
    masks = [venv.action_masks()] + [step(venv, REST)[0]["action_mask"] for _ in range(3)]
    for mask, may_wave in zip(masks, [0, 1, 0, 0], strict=True):
        assert mask.tolist() == [[1, 1, may_wave]] * venv.num_envs


def test_each_agent_gets_its_own_reward(venv):
    _, rewards, *_ = step(venv, CLIMB, REST, CLIMB)
    assert_equal(rewards.reshape(N_WORLDS, -1), np.array([[1, 2], [0, 0], [1, 2]])[:, : venv.n_agents])


def test_a_true_ending_at_the_limit_is_a_termination_and_a_timeout_a_truncation(venv):
    steps = [step(venv, CLIMB, REST, CLIMB) for _ in range(3)]
    assert [dones.tolist() for _, _, dones, _ in steps] == [[ended] * venv.num_envs for ended in (False, False, True)]
    assert [info["TimeLimit.truncated"] for info in by_world(venv, steps[-1][3])] == [False, True, False]
    assert [(episode.length, episode.won) for episode in venv.finished] == [(3, True), (3, False), (3, True)]


def test_the_final_observation_state_and_info_are_those_from_before_the_restart(venv):
    steps = [step(venv, CLIMB, REST, CLIMB) for _ in range(3)]
    obs, _, _, infos = steps[-1]
    at_the_end = [[3, 3], [3, 0], [3, 3]]
    assert [info["terminal_observation"]["own"][:2].tolist() for info in by_world(venv, infos)] == at_the_end
    assert venv.last_step.final_state["own"].tolist() == at_the_end
    assert not obs["own"][:, :2].any()
    assert venv.last_step.state["own"].tolist() == venv.state()["own"].tolist() == [[0, 0]] * N_WORLDS
    heights = [[float(info["height"]) for info in by_world(venv, infos)] for *_, infos in steps]
    assert heights == [[1, 0, 1], [2, 0, 2], [3, 0, 3]]


def test_a_seed_fixes_the_episodes_and_no_two_are_alike(venv):
    def luck(seed):
        venv.seed(seed)
        first = venv.reset()
        second = [step(venv, REST) for _ in range(3)][-1][0]
        return by_world(venv, first["own"][:, 2]) + by_world(venv, second["own"][:, 2])

    assert luck(1) == luck(1)
    assert len({*luck(1), *luck(2)}) == 4 * N_WORLDS


def test_options_reach_the_reset_or_are_refused(kind, venv):
    venv.set_options({"height": 2})
    if kind in ("vmas", "jaxmarl"):
        with pytest.raises(EntityError, match="takes no options"):
            venv.reset()
        venv.set_options(None)
    else:
        assert venv.reset()["own"][:, 1].tolist() == [2] * venv.num_envs
    assert not venv.reset()["own"][:, 1].any()


def test_an_attribute_is_set_on_the_game(venv):
    venv.set_attr("wage", 5.0)
    assert venv.get_attr("wage") == [5] * venv.num_envs
    assert by_world(venv, step(venv, CLIMB)[1]) == [5] * N_WORLDS
    venv.set_attr("wage", 1.0)


def test_a_method_runs_once_on_each_game(venv):
    assert venv.env_method("raise_wage", by=2) == [1] * venv.num_envs
    assert by_world(venv, step(venv, CLIMB)[1]) == [3] * N_WORLDS
    venv.set_attr("wage", 1.0)


def test_one_world_is_changed_alone_or_that_is_refused(kind, venv):
    if kind in BATCHED:
        with pytest.raises(EntityError, match="batched game share 'wage'"):
            venv.set_attr("wage", 5.0, indices=0)
    else:
        venv.set_attr("wage", 5.0, indices=0)
    assert by_world(venv, step(venv, CLIMB)[1]) == [1 if kind in BATCHED else 5, 1, 1]
    venv.set_attr("wage", 1.0)


@pytest.mark.parametrize("breaks_at", [1, 3], ids=["midway", "final"])
def test_a_feature_that_is_not_finite_is_named(venv, breaks_at):
    venv.set_attr("breaks_at", breaks_at)
    for _ in range(breaks_at - 1):
        step(venv, REST)
    with pytest.raises(EntityError, match="own feature 'luck' is nan"):
        step(venv, REST)
    venv.set_attr("breaks_at", 99)


def test_an_action_outside_the_space_is_refused(venv):
    with pytest.raises(EntityError, match=r"Action 3 of .* is outside Discrete\(3\)"):
        step(venv, 3)


@pytest.mark.parametrize("kind", LADDERS)
@pytest.mark.filterwarnings("error::UserWarning")
def test_check_finds_no_fault(kind):
    check(LADDERS[kind](2) if kind in BATCHED else LADDERS[kind](), steps=12)


@pytest.mark.parametrize(("kind", "n_workers"), [*CASES[1:6], ("pettingzoo", 2), ("batched", 2)])
def test_one_step_gives_every_team_its_own_results(kind, n_workers):
    with closing(make_vec(LADDERS[kind], 2, 0, n_workers=n_workers, teams=["agent_1", "agent_0"])) as venv:
        worlds = venv.worlds
        assert list(worlds.reset_teams([0, 1], [None] * 2)) == ["agent_1", "agent_0"]
        actions = {"agent_0": np.array([[CLIMB], [REST]]), "agent_1": np.array([[REST], [CLIMB]])}
        steps = [worlds.step_teams(actions, with_state=["agent_0"]) for _ in range(3)][-1]
        assert worlds.state_of("agent_0")["own"].tolist() == [[0, 0]] * 2
    assert {team: step.rewards.tolist() for team, step in steps.items()} == {
        "agent_0": [[1], [0]],
        "agent_1": [[0], [2]],
    }
    assert steps["agent_0"].final_state["own"].tolist() == [[3, 3], [3, 0]]
    assert steps["agent_1"].state is None
    for step in steps.values():
        assert (step.terminated.tolist(), step.truncated.tolist()) == ([True, False], [False, True])
        assert step.final_obs["own"][:, 0, :2].tolist() == [[3, 3], [3, 0]]
        assert step.obs["own"][:, 0, :2].tolist() == [[0, 0]] * 2
        assert not step.obs["agent_id"].any()
        assert [[bool(info["won"]) for info in step.infos[world]] for world in (0, 1)] == [[True], [False]]

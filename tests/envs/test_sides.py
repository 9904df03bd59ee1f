"""A batch shows one team of a user's game, and policies play the others."""

from contextlib import closing

import numpy as np
import pytest
from mpe2 import simple_tag_v4

from entity_envs import EntityError, EntitySpec, Invariant, check, make_vec, spec_of, wrap
from tests.envs.contests import SADDLE, Always, duel, errand
from tests.envs.toys import LAYOUT, Squad, altered, squad, toy_spec


def test_each_side_is_paid_its_own_reward_and_an_opponent_acts_once_for_all_worlds():
    opponent = Always(2)
    for teams, paid in ((["red", "blue"], SADDLE[1][2]), (["blue"], -SADDLE[2][1])):
        venv = make_vec(duel, 5, teams=teams, opponents=opponent)
        venv.reset()
        assert venv.step(np.ones(5, int))[1].tolist() == [paid] * 5
        assert [episode.won for episode in venv.finished] == [paid > 0] * 5
    assert opponent.calls == [5, 5]


def test_the_worlds_take_a_list_of_opponents_in_turn():
    venv = make_vec(duel, 4, teams="red", opponents=[Always(0), Always(2)])
    venv.reset()
    assert venv.step(np.zeros(4, int))[1].tolist() == [1, 3, 1, 3]


def test_a_team_outlives_or_dies_before_the_other_and_its_return_is_its_own():
    def game():
        agents, pay = ["red_0", "red_1", "blue_0"], {"red_1": 3, "blue_0": -100}
        return wrap(Squad(agents, deaths={"red_0": 1, "red_1": 2}, pay=pay), toy_spec(), LAYOUT)

    ends = {}
    for team in ("red", "blue"):
        venv = make_vec(game, 1, 0, teams=team)
        venv.reset()
        infos = [venv.step(np.zeros(venv.num_envs, int))[3] for _ in range(4)][-1]
        [episode] = venv.finished
        ends[team] = episode.team_return, episode.sum_return, infos[0]["TimeLimit.truncated"]
    assert ends == {"red": (2 + 6, 4 + 6, False), "blue": (-1000, -1000, True)}


def test_a_side_of_someone_elses_game_sees_and_earns_what_the_game_says():
    def tag():
        sizes = {"adversary": 16, "agent": 14}
        specs = {
            team: EntitySpec([f"x{i}" for i in range(n)], actions=[Invariant("move", 5)]) for team, n in sizes.items()
        }
        return wrap(simple_tag_v4.parallel_env(), specs, lambda raw: {"own": raw})

    check(tag(), 30)
    venv, game = make_vec(tag, 1, teams=["agent", "adversary"], opponents=Always(1)), simple_tag_v4.parallel_env()
    raw, _ = game.reset(seed=venv.seed(3)[0])
    obs = venv.reset()
    for _ in range(24):
        np.testing.assert_array_equal(obs["own"][0], raw["agent_0"])
        raw, paid, *_ = game.step(dict.fromkeys(game.agents, 1) | {"agent_0": 3})
        obs, rewards, *_ = venv.step(np.array([3]))
        assert rewards[0] == pytest.approx(paid["agent_0"])
    assert rewards[0] < 0


def test_roles_of_different_specs_share_one_space_and_only_their_own_actions_are_legal():
    check(errand(), 10, teams=[])
    venv = make_vec(errand, 1, 0)
    obs, spec = venv.reset(), venv.observation_space.spec
    assert (spec.roles, obs["role_id"].ravel().tolist()) == (("porter", "scout"), [0, 1, 0])
    assert obs["boxes_mask"].sum(1).tolist() == [3, 0, 3]
    assert obs["action_mask"].tolist() == [[1, 1, 1, 0, 0], [0, 0, 0, 1, 1], [1, 1, 1, 0, 0]]
    heaviest, coin = obs["boxes"][..., 0].argmax(1), int(obs["own"][1, spec.own.index("coin")])
    assert venv.step(np.array([heaviest[0], 3 + coin, heaviest[2]]))[1].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"teams": ["red", "green"]}, "team 'green' has none of the agents"),
        ({"teams": [""]}, "teams"),
        ({"teams": "red", "opponents": {"green": "random"}}, "opposing team 'green'"),
        ({"teams": "red", "opponents": "runs/a"}, "has a predict method"),
        ({"opponents": "random"}, "no other team"),
        ({"roles": ["red"]}, "blue_0 has none of the roles"),
        ({"teams": "red", "all_sides": True}, "at least two teams"),
    ],
)
def test_wrong_teams_roles_and_opponents_are_named(options, message):
    with pytest.raises(EntityError, match=message):
        make_vec(duel, 2, **options)


def own_features(venv):
    return venv.reset()["own"].tolist()


def test_in_self_play_an_agent_is_shown_its_side_in_the_order_of_sides():
    # The game's own feature is 0 for red and 1 for blue.
    assert own_features(make_vec(duel, 2, teams=["red", "blue"], all_sides=True)) == [[0, 1, 0], [1, 0, 1]]
    assert own_features(make_vec(duel, 1, teams=["blue", "red"], sides=["red", "blue"])) == [[1, 0, 1]]
    assert own_features(make_vec(duel, 2, teams=["red", "blue"], all_sides=True, sides=())) == [[0], [1]]
    assert own_features(make_vec(duel, 1, teams=["red", "blue"])) == [[0]]


def test_sides_that_are_alike_are_not_shown():
    def game():
        return wrap(Squad(["red_0", "blue_0"]), toy_spec(), LAYOUT, sides_alike=True)

    assert spec_of(make_vec(game, 2, teams=["red", "blue"], all_sides=True)) == toy_spec()


def test_the_state_shows_the_side_too_and_the_spec_records_it():
    venv = make_vec(squad, 1, env_kwargs={"agents": ["red_0", "blue_0"]}, teams="blue", sides=["red", "blue"], frames=2)
    venv.with_state = True
    venv.reset()
    venv.step(np.zeros(1, int))
    assert venv.state()["own"].tolist() == venv.last_step.final_state["own"].tolist() == [[1, 0, 1]]
    spec = spec_of(venv)
    assert (spec.sides, spec.own[-2:]) == (("red", "blue"), ("side[red]", "side[blue]"))
    assert EntitySpec.from_dict(spec.to_dict()).sides == ("red", "blue")


def test_an_opponent_that_was_trained_with_sides_is_shown_its_own():
    class PlaysItsSide:
        observation_space = make_vec(duel, 2, teams=["red", "blue"], all_sides=True).observation_space

        def predict(self, obs, state, episode_start, deterministic):
            return obs["own"][:, 1:] @ [1, 2], None

    for team, paid in (("red", SADDLE[0][2]), ("blue", -SADDLE[1][0])):
        venv = make_vec(duel, 1, teams=team, opponents=PlaysItsSide())
        venv.reset()
        assert venv.step(np.zeros(1, int))[1].tolist() == [paid]


def test_declared_teams_that_share_the_seats_are_rivals():
    def game(**options):
        return wrap(
            Squad(["ann", "bob", "cy"]), toy_spec(), LAYOUT, teams={"a": ["ann"], "b": ["bob", "cy"]}, **options
        )

    info = make_vec(game).info
    assert (info.team, info.rivals) == ("", ["a", "b"])
    info = make_vec(game, teams="b").info
    assert (info.team, info.rivals, info.others["a"].team) == ("b", [], "a")
    info = make_vec(game, env_kwargs={"team": "a", "others": "random"}).info
    assert (info.team, info.rivals) == ("a", [])
    assert make_vec("mpe/simple_tag", env_kwargs={"team": "prey"}).info.team == "prey"


@pytest.mark.parametrize("n_workers", [0, 2])
def test_each_team_has_its_own_ending_rewards_verdict_and_state(n_workers):
    def game():
        def tell_red(_, results):
            results.infos["red_1"]["won"] = False

        agents = ["red_0", "blue_0", "red_1"]
        squad = altered(2, tell_red, agents=agents, deaths={"red_0": 1, "red_1": 2}, pay={"red_1": 3, "blue_0": -1})
        to_state = {"red": lambda game: {"own": [game.time]}, "blue": lambda game: {"own": [-game.time]}}
        return wrap(squad, toy_spec(), LAYOUT, state_spec=EntitySpec(["time"]), to_state=to_state)

    with closing(make_vec(game, 2, 0, n_workers=n_workers, teams=["blue", "red"])) as venv:
        venv.reset()
        actions = {"blue": np.zeros((2, 1), int), "red": np.zeros((2, 2), int)}
        steps = [venv.worlds.step_teams(actions, with_state=["red", "blue"]) for _ in range(4)]
    assert [step["red"].rewards[1].tolist() for step in steps] == [[1, 3], [6, 6], [0, 0], [0, 0]]
    assert [step["red"].own_rewards[1].tolist() for step in steps] == [[1, 3], [0, 6], [0, 0], [0, 0]]
    red, blue = steps[-1]["red"], steps[-1]["blue"]
    assert (red.terminated.all(), red.truncated.any(), blue.terminated.any(), blue.truncated.all()) == (1, 0, 0, 1)
    assert (red.infos[1], 1 in blue.infos) == ([{}, {"won": False}], False)
    assert (red.final_state["own"][1, 0], blue.final_state["own"][1, 0], blue.rewards[1, 0]) == (4, -4, -4)


def test_new_opponents_take_over_in_each_world_when_its_episode_ends():
    venv = make_vec(squad, 2, env_kwargs={"agents": ["red_0", "blue_0"]}, teams="red", opponents=Always(0))
    venv.set_attr("limit", 2, indices=1)
    venv.reset()
    played = []
    for step in range(6):
        if step == 1:
            venv.set_opponents(Always(2))
            venv.set_opponents(Always(1))
        received = venv.get_attr("received")
        venv.step(np.zeros(2, int))
        played.append([actions[-1]["blue_0"] for actions in received])
    assert np.transpose(played).tolist() == [[0, 0, 0, 0, 1, 1], [0, 0, 1, 1, 1, 1]]


@pytest.mark.parametrize("env", ["mpe/simple_tag", "particles/simple_tag"])
def test_worlds_of_two_teams_go_on_from_a_snapshot(env):
    original, resumed = (make_vec(env, 2, seed, {"max_cycles": 4}, teams="prey", frames=2) for seed in (0, 1))
    original.reset()
    for _ in range(6):
        original.step(np.ones(2, int))
    resumed.restore(original.snapshot())
    for _ in range(4):
        np.testing.assert_equal(resumed.step(np.ones(2, int))[:3], original.step(np.ones(2, int))[:3])


@pytest.mark.parametrize(
    ("agents", "name", "expected"),
    [
        (["boat_1", "boat_10", "boat_2"], "boat_1", ["boat_1"]),
        (["red", "red_flag"], "red", ["red"]),
        (["crew1_a", "crew1_b", "crew10_a"], "crew1", ["crew1_a", "crew1_b"]),
        ([1, 10, 2], "1", [1]),
    ],
)
def test_a_whole_name_or_number_matches_only_itself(agents, name, expected):
    def game(**options):
        return wrap(Squad(agents), toy_spec(), LAYOUT, **options)

    assert game(team=name, others="random").possible_agents == expected
    assert game(teams={"ours": name}).teams["ours"] == expected
    assert make_vec(game, teams=name).info.agents == expected

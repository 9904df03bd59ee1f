import pytest
from numpy.testing import assert_equal

from entity_envs import EntityError, wrap
from tests.envs.toys import LAYOUT, Squad, play, squad, state_spec, toy_spec

TWO_TEAMS = ["red_0", "blue_0", "red_1", "blue_1"]


def reds(game, others="random", **options):
    return wrap(game, toy_spec(), LAYOUT, team="red", others=others, **options)


def alive(steps, agent):
    return [int(obs[agent]["alive"][0]) for obs, *_ in steps]


def ending(steps):
    _, _, terminations, truncations, _ = steps[-1]
    return len(steps), set(terminations.values()), set(truncations.values())


def test_a_dead_agent_keeps_its_slot_one_action_and_the_teams_reward():
    env = squad(deaths={"red_1": 2}, pay={"red_0": 3, "red_1": 10})
    steps = play(env)
    assert ending(steps) == (4, {False}, {True})
    assert alive(steps, "red_1") == [1, 0, 0, 0]
    assert [rewards["red_1"] for _, rewards, *_ in steps] == [10, 20, 6, 8]
    assert not any(any(terminations.values()) for _, _, terminations, *_ in steps)
    dead = steps[2][0]["red_1"]
    assert (dead["action_mask"].sum(), dead["foes_mask"].sum(), dead["agent_id"][0]) == (1, 0, 1)
    assert ["red_1" in actions for actions in env.env.received] == [True, True, False, False]


def test_a_late_agent_has_its_slot_from_the_start():
    env = squad(joins={"red_0": 2})
    waiting = env.reset()[0]["red_0"]
    assert (waiting["alive"][0], waiting["action_mask"].sum()) == (0, 1)
    assert alive(play(env), "red_0") == [0, 1, 1, 1]
    assert ["red_0" in actions for actions in env.env.received] == [False, False, True, True]


def test_only_agents_in_play_need_an_action():
    env = squad(joins={"red_0": 2})
    env.reset()
    env.step({"red_1": 0, "red_2": 0})
    with pytest.raises(EntityError, match="No action was given for red_2"):
        env.step({"red_1": 0})


def test_the_last_death_is_a_true_end():
    assert ending(play(squad(deaths={"red_0": 1, "red_1": 3, "red_2": 2}))) == (3, {True}, {False})


def test_a_game_that_never_empties_its_list_of_agents_still_ends():
    class Untidy(Squad):
        def step(self, actions):
            results = super().step(actions)
            self.agents = self.possible_agents[:]
            return results

    assert ending(play(wrap(Untidy(), toy_spec(), LAYOUT))) == (4, {False}, {True})


def test_a_team_that_is_gone_waits_for_the_game_and_has_nothing_to_bootstrap():
    steps = play(reds(Squad(TWO_TEAMS, deaths={"red_0": 1, "red_1": 2}, pay={"blue_0": 100})))
    assert ending(steps) == (4, {True}, {False})
    assert [rewards["red_0"] for _, rewards, *_ in steps] == [1, 2, 0, 0]


def test_the_others_follow_their_policy_in_the_games_own_form():
    game = Squad(TWO_TEAMS, deaths={"blue_1": 1})
    env = reds(game, lambda agent, raw: int(raw[0]) + 1)
    steps = play(env)
    assert env.possible_agents == list(steps[0][0]) == ["red_0", "red_1"]
    assert [actions["blue_0"] for actions in game.received] == [1, 2, 3, 4]
    assert game.received[1] == {"red_0": 0, "red_1": 0, "blue_0": 2}


def test_random_others_are_seeded_and_legal():
    def moves(seed):
        game = Squad(TWO_TEAMS, limit=30)
        game.info = {"action_mask": [1, 0, 0, 1, 0]}
        play(reds(game), seed=seed)
        return [actions["blue_0"] for actions in game.received]

    assert moves(0) == moves(0) != moves(1)
    assert set(moves(0)) == {0, 3}


def test_the_state_from_a_layout():
    env = squad(deaths={"red_1": 1})
    env.reset()
    env.step(dict.fromkeys(env.agents, 0))
    assert_equal(env.state(), {"own": [1], "team": [[1], [0], [1]], "team_mask": [1, 1, 1]})
    assert env.state() in env.state_space


def test_to_state_receives_the_game_itself():
    env = reds(Squad(TWO_TEAMS), state_spec=state_spec(2), to_state=lambda game: {"own": [game.time], "team": [[7]]})
    play(env)
    assert_equal(env.state(), {"own": [4], "team": [[7], [0]], "team_mask": [1, 0]})

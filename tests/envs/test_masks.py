import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.utils.wrappers import BaseParallelWrapper
from sb3_contrib.common.envs import InvalidActionEnvMultiBinary, InvalidActionEnvMultiDiscrete
from sb3_contrib.common.wrappers import ActionMasker

from entity_envs import EntityError, EntitySpec, Invariant, check, make_vec, wrap
from tests.envs.toys import BOX, LAYOUT, Solo, Squad, Turns, play, solo, squad, to_entities, toy_spec

SPEC = toy_spec()
MASK = [1, 0, 1, 0, 1]
BY_AGENT = {"red_0": MASK, "red_1": [0, 1, 0, 0, 0], "red_2": [0, 0, 1, 1, 0]}
PAIRS = spaces.MultiDiscrete([2, 3])


def having(game, **members):
    return type("Game", (game,), members)()


def telling(game, mask):
    game.info = {"action_mask": mask}
    return game


def plain(game, n_actions, **options):
    return wrap(game, EntitySpec(actions=[Invariant("act", n_actions)]), lambda raw: {}, **options)


def first_masks(factory, **options):
    venv = make_vec(factory, **options)
    masks = venv.reset()["action_mask"]
    assert np.array_equal(venv.action_masks(), masks)
    venv.close()
    return masks.tolist()


@pytest.mark.parametrize(
    "game",
    [
        lambda: having(Solo, action_masks=lambda self: np.array(MASK, bool)),
        lambda: having(Solo, action_mask=lambda self: tuple(MASK)),
        lambda: having(Solo, action_mask=property(lambda self: np.float32([MASK]))),
        lambda: gym.wrappers.TimeLimit(ActionMasker(Solo(), lambda game: MASK), 9),
        lambda: ActionMasker(having(Solo, action_masks=lambda self: [1, 1, 1, 0, 1]), lambda game: [1, 0, 1, 1, 1]),
        lambda: ActionMasker(telling(Solo(), [1, 1, 1, 0, 1]), lambda game: [1, 0, 1, 1, 1]),
        lambda: telling(having(Solo, action_mask=lambda self, state: 1 / 0), MASK),
        lambda: telling(Solo(action_space=spaces.Discrete(5, start=-2)), MASK),
    ],
)
def test_a_gymnasium_games_mask_holds_in_any_form(game):
    env = wrap(game(), SPEC, LAYOUT)
    assert env.reset()[0]["action_mask"].tolist() == MASK
    assert env.step(0)[0]["action_mask"].tolist() == [1, 0, 1, 0, 0]  # The last foe is out of sight.


@pytest.mark.parametrize("base", [Squad, Turns])
@pytest.mark.parametrize(
    "members",
    [
        {"action_mask": lambda self, agent: BY_AGENT[agent]},
        {"action_masks": lambda self, name: BY_AGENT[name]},
        {"action_masks": lambda self, agent=None: BY_AGENT[agent]},
        {"action_masks": lambda self: BY_AGENT},
        {"action_masks": lambda self: np.array([*BY_AGENT.values()])},
        {"action_masks": BY_AGENT},
    ],
)
def test_a_pettingzoo_games_mask_holds_for_the_team_and_the_others(base, members):
    assert first_masks(lambda: wrap(having(base, **members), SPEC, LAYOUT)) == [*BY_AGENT.values()]
    game = having(base, **members)
    play(wrap(game, SPEC, LAYOUT, team=["red_0", "red_2"], others="random"))
    assert [actions["red_1"] for actions in getattr(game, "game", game).received] == [1] * 4


@pytest.mark.parametrize(
    ("space", "mask", "to_action"),
    [
        (PAIRS, (np.int8([0, 1]), np.int8([1, 0, 1])), lambda a: divmod(a, 3)),
        (PAIRS, [False, True, True, False, True], lambda a: np.array(divmod(a, 3))),
        (spaces.MultiDiscrete([2, 3], start=[1, -1]), [0, 1, 1, 0, 1], lambda a: [a // 3 + 1, a % 3 - 1]),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), ([0, 1], [1, 0, 1]), lambda a: divmod(a, 3)),
        (
            spaces.Dict(a=spaces.Discrete(2), b=spaces.Discrete(3)),
            {"b": [1, 0, 1], "a": [0, 1]},
            lambda a: {"a": a // 3, "b": a % 3},
        ),
        (spaces.MultiBinary(3), [0, 1, 1, 0, 1, 1], lambda a: [a // 3, a % 3 == 1, a % 3 == 2]),
        (spaces.MultiBinary(3), [1, 0, 2], lambda a: [a // 3, a % 3 == 1, a % 3 == 2]),
    ],
)
def test_a_mask_in_parts_holds_for_the_team_and_the_others(space, mask, to_action):
    game = telling(having(Squad, action_space=lambda self, agent: space), mask)
    game.limit = 30
    env = plain(game, 6, to_action=to_action, team="red_0", others="random")
    assert env.reset()[0]["red_0"]["action_mask"].tolist() == [0, 0, 0, 1, 0, 1]
    play(env)
    taken = {tuple(spaces.flatten(space, actions["red_1"])) for actions in game.received}
    assert taken == {tuple(spaces.flatten(space, to_action(action))) for action in (3, 5)}


def test_the_games_mask_and_the_functions_both_hold_and_the_function_can_stand_in():
    def mask_with(games):
        env = wrap(telling(Solo(), games), SPEC, lambda raw: to_entities(raw) | {"action_mask": [1, 1, 1, 0, 0]})
        return env.reset()[0]["action_mask"].tolist()

    assert mask_with(MASK) == [1, 0, 1, 0, 0]
    assert mask_with([0, 2]) == mask_with([0] * 5) == [1, 1, 1, 0, 0]


def test_a_mask_is_carried_through_to_action_once():
    def reversed_game():
        return gym.Wrapper(plain(telling(Solo(), [1, 1, 0, 0, 0]), 5, to_action=lambda action: 4 - action))

    assert first_masks(reversed_game) == [[0, 0, 0, 1, 1]]
    assert reversed_game().reset()[1]["action_mask"].tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize("n_workers", [0, 1])
def test_a_mask_from_above_joins_the_games(n_workers):
    def factory():  # It names nothing of this module, which would have the worker import torch.
        env = gym.Wrapper(solo())
        env.unwrapped.info = {"action_mask": [1, 1, 1, 0, 1]}
        env.action_masks = lambda: [1, 0, 1, 1, 1]
        return env

    assert first_masks(factory, n_worlds=2, n_workers=n_workers) == [MASK] * 2


def test_a_mask_from_above_leaves_an_agent_out_of_play_its_one_action():
    class Masked(BaseParallelWrapper):
        def action_mask(self, agent):
            return BY_AGENT[agent]

    assert first_masks(lambda: Masked(squad(joins={"red_1": 2}))) == [MASK, [1, 0, 0, 0, 0], BY_AGENT["red_2"]]


def test_a_mask_in_the_info_from_above_holds():
    class Masked(gym.Wrapper):
        def reset(self, **options):
            return self.env.reset(**options)[0], {"action_mask": MASK}

    assert first_masks(lambda: Masked(solo())) == [MASK]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: plain(telling(Solo(), [0, 2]), 5), r"has shape \(2,\)"),
        (lambda: plain(telling(Solo(), [0, 1, 2, 3, 4]), 5), "must hold 1 for a legal action"),
        (lambda: plain(telling(Solo(), [0, -np.inf, 0, 0, 0]), 5), "must hold 1 for a legal action"),
        (lambda: plain(telling(Solo(), {"left": True}), 5), "not made of 0s and 1s"),
        (lambda: plain(telling(Solo(action_space=BOX), [1, 0]), 2), "no mask can be applied to Box"),
        (lambda: plain(telling(Solo(action_space=PAIRS), ([1] * 3, [1] * 2)), 1, to_action=list), "parts of sizes"),
        (lambda: plain(having(Solo, action_mask=lambda self, state: MASK), 5), "can't be had from Game"),
        (lambda: plain(having(Turns, action_mask=lambda self: MASK), 5), "whose turn it is"),
        (lambda: ActionMasker(solo(), lambda env: [1, 0]), r"has shape \(2,\)"),
        (lambda: ActionMasker(solo(), lambda env: [0] * 5), "no action is legal"),
        (lambda: plain(telling(Squad(), MASK), 5, team="red_0", others=lambda *_: 1), "action 1 for red_1.*forbids"),
    ],
)
def test_a_mask_that_cannot_hold_is_refused(build, message):
    with pytest.raises(EntityError, match=message):
        check(build(), steps=3)


def test_a_mask_need_not_answer_once_the_episode_is_over():
    game = having(Squad, action_mask=lambda self, agent: [MASK][self.time // self.limit])
    assert len(play(wrap(game, SPEC, LAYOUT))) == 4


def test_taxi_keeps_the_mask_of_its_info():
    env = plain(gym.make("Taxi-v4"), 6)
    obs, _ = env.reset(seed=0)
    assert obs["action_mask"].tolist() == env.unwrapped.action_mask(env.unwrapped.s).tolist() != [1] * 6


@pytest.mark.parametrize(
    "game",
    [InvalidActionEnvMultiDiscrete([2, 2], n_invalid_actions=1), InvalidActionEnvMultiBinary(2, n_invalid_actions=1)],
)
def test_sb3_contribs_games_keep_their_masks(game):
    mask = plain(game, 4, to_action=lambda action: np.array(divmod(action, 2))).reset()[0]["action_mask"]
    first, second = np.reshape(game.action_masks(), (2, 2))
    assert mask.tolist() == np.outer(first, second).ravel().tolist()

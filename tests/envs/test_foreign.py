"""Games with Tuple spaces, old spaces, tables, grids and batches, against what the games themselves say."""

import gym as old_gym
import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces

import policies
from entity_envs import (
    BatchedGame,
    Block,
    EntityError,
    EntitySpec,
    Grid,
    Group,
    Invariant,
    Layout,
    Table,
    Targeted,
    check,
    make_vec,
    wrap,
)
from entity_envs.arrays import on_host
from entity_envs.wrappers.layout import Gatherer
from tests.envs.toys import LAYOUT, Solo, toy_spec

CLOCK, ONE_BLOCK = EntitySpec(["time"]), Layout([Block("own")])


def flat(size):
    return EntitySpec([f"x{index}" for index in range(size)])


class Pair(gym.Env):
    """Each step gives the next of `results`: a reward, terminated and truncated, in whatever form."""

    observation_space = spaces.Tuple([spaces.Box(0, 9, (1,))] * 2)
    action_space = spaces.Tuple([spaces.Discrete(3)] * 2)

    def __init__(self, results, **attributes):
        vars(self).update(results=results, **attributes)

    def reset(self, seed=None, options=None):
        self.received = []
        return ([0], [0]), {}

    def step(self, actions):
        self.received.append(actions)
        return ([len(self.received)],) * 2, *self.results[len(self.received) - 1], getattr(self, "info", {})


@pytest.mark.parametrize(
    ("results", "options", "outcome"),
    [
        ([(1, False, False), (2.0, True, False)], {}, (3, 6, False)),
        ([([1, 3], np.bool_(False), False), (np.array([[2], [0]]), False, True)], {}, (3, 6, True)),
        ([((1, 3), (True, False), False), ((0, 2), (False, True), (False, False))], {}, (4, 6, False)),
        ([((1, 3), (True, False), False), ((9, 2), (True, False), True)], {}, (4, 6, True)),
        ([(1, False, False), (2, True, False)], {"max_steps": 2}, (3, 6, True)),
        ([(1, False, False), (2, True, True)], {"max_steps": 2}, (3, 6, True)),
        ([(1, False, False), (2, True, False)], {"max_steps": 3}, (3, 6, False)),
        ([(1, False, False), (2, True, False)], {"max_steps": 2, "time_limit": 0}, (3, 6, False)),
    ],
)
def test_rewards_and_endings_of_a_tuple_game_may_have_any_form(results, options, outcome):
    def game():
        return wrap(Pair(results, **options), CLOCK, ONE_BLOCK, time_limit=options.get("time_limit"))

    check(game(), 8)
    venv = make_vec(game)
    venv.reset()
    infos = [venv.step(np.array([1, 2]))[3] for _ in results][-1]
    [episode] = venv.finished
    assert (episode.team_return, episode.sum_return, infos[1]["TimeLimit.truncated"]) == outcome


def test_a_tuple_game_gets_an_action_for_an_agent_that_has_left_and_its_masks_hold():
    game = Pair([(0, (True, False), False), (0, False, False)], get_avail_actions=lambda: [[1, 1, 0], [0, 1, 1]])
    env = wrap(game, EntitySpec(["time"], actions=[Invariant("go", 3)]), ONE_BLOCK, to_action=lambda a: 2 - a)
    obs, _ = env.reset()
    assert [each["action_mask"].tolist() for each in obs.values()] == [[0, 1, 1], [1, 1, 0]]
    env.step({"agent_0": 1, "agent_1": 0})
    env.step({"agent_1": 0})
    assert game.received == [(1, 2), (0, 2)]


@pytest.mark.parametrize("info", [{"won": [False, True]}, [{"won": False}, {"won": True}]])
def test_each_agent_of_a_tuple_game_gets_its_own_verdict_and_mask(info):
    env = wrap(Pair([(0, True, False)], info=info, action_masks=[[1, 0, 0], [0, 1, 0]]), CLOCK, ONE_BLOCK)
    env.reset()
    obs, *_, infos = env.step({"agent_0": 0, "agent_1": 1})
    assert [(obs[a]["action_mask"].tolist(), infos[a]["won"]) for a in obs] == [([1, 0, 0], False), ([0, 1, 0], True)]


def test_a_filler_is_found_in_any_precision():
    read = Layout([Block("foes")], hide_rows={"foes": -0.1}).reader(EntitySpec([], {"foes": Group(2, ["x"])}))
    assert [read(np.array([-0.1, 3], kind))["foes_mask"].tolist() for kind in (float, np.float32)] == [[0, 1]] * 2


def test_tuples_that_are_one_agents_parts_stay_one_agent():
    def read(raw):
        return {"own": raw[0]}

    six = EntitySpec(["time"], actions=[Invariant("both", 6)])
    parts = EntitySpec(["time"], actions={name: [Invariant(name, 3)] for name in "ab"})
    assert isinstance(wrap(Pair([]), six, read, to_action=lambda action: divmod(action, 3)), gym.Env)
    assert wrap(Pair([]), parts, read).action_space == spaces.MultiDiscrete([3, 3])


def test_foraging_is_cut_off_by_its_time_limit_and_its_rows_are_offsets():
    row = ["dy", "dx", "level"]
    spec = EntitySpec(["y", "x", "level"], {"foods": Group(3, row), "others": Group(1, row)})
    blocks = [Block("foods"), Block("own"), Block("others")]
    layout = Layout(blocks, hide_rows={"foods": [-1, -1, 0]}, offsets={"dy": "y", "dx": "x"})
    env, rng = (
        wrap(gym.make("lbforaging:Foraging-6x6-2p-3f-v3", disable_env_checker=True), spec, layout),
        np.random.default_rng(0),
    )
    eaten = 0
    for seed in range(6):
        env.reset(seed=seed)
        while env.agents:
            obs, _, ends, cuts, _ = env.step({agent: rng.choice([1, 2, 3, 4, 5, 5]) for agent in env.agents})
            game, seen = env.env.unwrapped, obs["agent_1"]
            foods = np.argwhere(game.field) - game.players[1].position
            assert seen["foods"][seen["foods_mask"] == 1, :2].tolist() == foods.tolist()
        assert (ends["agent_0"], cuts["agent_0"]) == (game.current_step < 50, game.current_step == 50)
        eaten += 3 - len(foods)
    assert eaten


def test_old_gyms_spaces_are_taken_and_its_environments_named():
    env = wrap(Solo(action_space=old_gym.spaces.Discrete(5)), toy_spec(), LAYOUT)
    assert env.action_space == spaces.Discrete(5)
    check(env, 10)
    with pytest.raises(EntityError, match=r"old package gym.*shimmy"):
        wrap(old_gym.Env(), CLOCK, ONE_BLOCK)


def test_a_tables_first_row_is_the_agent():
    spec = EntitySpec(["x", "y"], {"cars": Group(2, ["dx", "dy"])})
    seen = Layout([Table("cars", presence=1)]).reader(spec)([[1, 1, 2], [3, 0, 4], [5, 1, 6]])
    assert {key: x.tolist() for key, x in seen.items()} == {
        "own": [1, 2],
        "cars": [[3, 4], [5, 6]],
        "cars_mask": [0, 1],
    }


@pytest.mark.parametrize("convert", [np.asarray, th.as_tensor])
@pytest.mark.parametrize("channels_first", [False, True])
def test_a_grids_nearest_occupied_cells_are_its_rows(convert, channels_first):
    rng, row = np.random.default_rng(0), ["dx", "dy", "health"]
    cells = ((rng.random((20, 5, 7, 3)) < 0.15) * rng.random((20, 5, 7, 3))).astype(np.float32)
    spec = EntitySpec(["health"], {"allies": Group(4, row), "walls": Group(35, row[:2])})
    stored = np.moveaxis(cells, -1, 1) if channels_first else cells
    grid = Grid(stored.shape[1:], {"allies": [1, 2], "walls": [0]}, own=[2], channels_first=channels_first)
    seen = {key: on_host(x) for key, x in Gatherer(Layout([grid]), spec)(convert(stored.reshape(20, -1))).items()}
    for index, view in enumerate(cells):
        allies = [[x - 3, y - 2, view[y, x, 2]] for y, x in np.argwhere(view[..., 1]) if (y, x) != (2, 3)]
        allies.sort(key=lambda each: each[0] ** 2 + each[1] ** 2)
        assert seen["allies"][index][seen["allies_mask"][index]].tolist() == allies[:4]
        assert seen["walls_mask"][index].sum() == np.count_nonzero(view[..., 0])
        assert seen["own"][index] == view[2, 3, 2]


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (Layout([Table("foes", presence=3)]), "presence"),
        (Layout([Grid((4, 5, 2), {"foes": [0]})]), "odd sides"),
        (Layout([Grid((5, 5, 2), {"foes": [0, 1]})]), "gives 'foes' an offset and a feature"),
        (Layout([Grid((5, 5, 2), {"foes": [2]})]), "channel"),
        (Layout([Table("foes")], hide_rows={"foes": [1, 2, 3]}), "one number or 2"),
        (Layout([Table("foes")], offsets={"x": "place"}), "own feature in offsets: 'place'"),
    ],
)
def test_a_layout_that_cannot_fit_says_why(layout, message):
    with pytest.raises(EntityError, match=message):
        wrap(Solo(), toy_spec(), layout)


class Targets(BatchedGame):
    """World w lasts w + 1 steps. An agent gets 1 for hitting the weakest of three targets. It reuses its array."""

    agents = ("red_0", "blue_0", "red_1")

    def __init__(self, n_worlds, convert=np.asarray):
        self.n_worlds, self.convert = n_worlds, convert
        self.seen = np.zeros((3, n_worlds, 4), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        return self.restart(np.ones(self.n_worlds, bool))

    def restart(self, ended):
        self.seen[:, ended, 0], self.seen[:, ended, 1:] = 0, self.rng.random((3, ended.sum(), 3)) + 1
        return list(self.convert(self.seen))

    def step(self, actions):
        assert type(actions[0]) is type(self.convert(self.seen))
        self.hits = (np.array([on_host(each) for each in actions]) == self.seen[..., 1:].argmin(-1)).T
        self.seen[..., 0] += 1
        over, odd = self.seen[0, :, 0] > np.arange(self.n_worlds), np.arange(self.n_worlds) % 2 == 1
        return list(self.convert(self.seen)), *map(self.convert, (self.hits * 1.0, over & odd, over))

    def won(self):
        return self.hits

    def state(self):
        return self.seen[0, :, :1]


def targets(n_worlds, convert=np.asarray):
    spec = EntitySpec(["time"], {"targets": Group(3, ["health"])}, [Targeted("hit", "targets")])
    layout = Layout([Block("own"), Block("targets")])
    return wrap(Targets(n_worlds, convert), spec, layout, state_spec=CLOCK, to_state=ONE_BLOCK)


@pytest.mark.parametrize("convert", [np.asarray, th.as_tensor])
def test_a_batch_keeps_its_arrays_its_final_observations_and_the_kind_of_each_ending(convert):
    check(targets(2, convert), 20)
    worlds = make_vec(targets, 4, env_kwargs={"convert": convert}).worlds
    first = worlds.reset([0] * 4, [None] * 4)
    best = on_host(first["targets"])[..., 0].argmin(-1)
    step = [worlds.step(best, with_state=True) for _ in range(2)][-1]
    assert {type(array) for array in step.obs.values()} == {type(convert([0]))}
    assert (step.terminated.tolist(), step.truncated.tolist()) == (
        [False, True, False, False],
        [True, False, False, False],
    )
    times = [on_host(each["own"])[:, 0, 0].tolist() for each in (first, step.final_obs, step.obs)]
    assert times == [[0, 0, 0, 0], [1, 2, 2, 2], [0, 0, 2, 2]]
    assert step.final_state["own"].ravel().tolist() == [1, 2, 2, 2]
    assert on_host(step.rewards)[1:].all()
    assert step.infos[1] == [{"won": True}] * 3


@pytest.mark.parametrize(("convert", "options"), [(np.asarray, {}), (th.as_tensor, {"teams": "red", "frames": 2})])
@pytest.mark.slow
def test_a_team_learns_the_optimum_of_a_batch(convert, options):
    venv = make_vec(targets, 8, 0, {"convert": convert}, **options)
    model = policies.MAPPO("EntityPolicy", venv, n_steps=8, seed=0).learn(6000)
    assert policies.evaluate(model, venv, 80).mean_return > 0.95 * 4.5


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda: targets(1), "has 1 worlds, not 4. It must take n_worlds"),
        (
            lambda n_worlds: wrap(Targets(n_worlds), CLOCK, ONE_BLOCK),
            "layout covers 1 numbers, but the observation has 4",
        ),
        (lambda n_worlds: wrap(Targets(n_worlds), CLOCK, lambda raw: {"own": raw}), r"'own' has shape \(4, 3, 4\)"),
        (lambda n_worlds: wrap(Targets(n_worlds), CLOCK, ONE_BLOCK, team="red"), "--teams"),
    ],
)
def test_a_fault_in_a_batch_is_named(factory, message):
    with pytest.raises(EntityError, match=message):
        make_vec(factory, 4).reset()


@pytest.mark.parametrize(
    ("space", "flags", "to_action", "expected"),
    [
        (spaces.Discrete(3, start=-1), [1, 1, 0], lambda action: action - 1, [1, 1, 0]),
        (spaces.MultiDiscrete([2, 2]), [1, 1, 0, 1], lambda action: divmod(action, 2), [0, 1, 0]),
    ],
)
def test_a_batchs_masks_follow_to_action_from_the_game_or_from_its_observations(space, flags, to_action, expected):
    masks, spec = [np.array([flags] * 2)] * 3, EntitySpec(["time"], actions=[Invariant("go", 3)])
    asked, told = Targets(2), Targets(2)
    asked.action_masks, asked.reset = lambda: masks, lambda seed: [np.zeros((2, 1))] * 3
    told.reset = lambda seed: [{"observation": np.zeros((2, 1)), "action_mask": mask} for mask in masks]
    for game in (asked, told):
        game.action_space = lambda agent: space
        obs = wrap(game, spec, ONE_BLOCK, to_action=to_action).reset([0, 0], [None] * 2)
        assert obs["action_mask"][1, 2].tolist() == expected


def test_only_a_factory_of_batches_is_told_the_number_of_worlds():
    told = []
    make_vec(lambda n_worlds=3: told.append(n_worlds) or wrap(Solo(), toy_spec(), LAYOUT), 2)
    assert (told, make_vec(lambda n_worlds=3: targets(n_worlds), 2).n_worlds) == ([3, 3], 2)

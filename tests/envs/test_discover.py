"""`discover`, the warning of `check` about layouts, and the ranges that `inspect` shows."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from mpe2 import simple_spread_v4, simple_tag_v4
from pettingzoo.butterfly import knights_archers_zombies_v11

import entity_envs
from entity_envs import BatchedGame, Block, EntityError, EntitySpec, Group, Layout, Skip, Targeted, discover, wrap
from tests.envs.made_up import MadeUp, Noise
from train.cli import main


def positions(found):
    return [at.tolist() for at in found.columns.values()]


def rows(start, n_rows, width):
    return (start + np.arange(n_rows * width).reshape(n_rows, width)).tolist()


def assert_usable(found, game):
    """The printed code gives the same spec and layout, and those wrap the game without a fault or a warning."""
    exec(str(found), printed := {})
    assert (printed["spec"], printed["layout"]) == (found.spec, found.layout)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        entity_envs.check(wrap(game, found.spec, found.layout), 60, episodic=False)


def seen_as(game, change):
    return gym.wrappers.TransformObservation(game, change, None)


def test_it_tells_landmarks_from_allies_and_suggests_their_offsets():
    game = simple_spread_v4.parallel_env()
    found = discover(game, 1000)
    assert positions(found) == [rows(4, 3, 2), rows(10, 2, 2)]
    assert [group.features for group in found.spec.groups.values()] == [("dx", "dy")] * 2
    assert '# geometry=Geometry(offset=("dx", "dy"))' in str(found)
    assert_usable(found, game)


def test_agents_with_unlike_observations_get_a_spec_each():
    game = simple_tag_v4.parallel_env(num_good=2)
    found = discover(game, 1500)
    assert list(found.spec) == list(found.layout) == ["adversary", "agent"]
    assert found.columns["adversary_group_2"].tolist() == [[12, 13, 16, 17], [14, 15, 18, 19]]
    assert_usable(found, game)
    assert isinstance(discover(game, 100, team="agent").spec, EntitySpec)


@pytest.mark.parametrize("form", ["rows", "features", "two blocks"])
@pytest.mark.parametrize("hides", [False, True])
def test_it_finds_rows_in_any_form_with_their_actions(form, hides):
    game = MadeUp(1, [{"slots": 4, "form": form, "hides": hides, "typed": hides, "aimed": True}])
    found = discover(game, 2000)
    assert positions(found) == [game.columns[0].tolist()]
    assert list(found.layout.hide_zero_rows) == ["group_0"] * hides
    assert found.spec.actions[1:] == (Targeted("a5", "group_0"),)
    assert_usable(found, game)
    raw, _ = game.reset(seed=0)
    assert np.array_equal(found.layout.reader(found.spec)(raw)["group_0"], raw[game.columns[0]])


def test_an_action_in_parts_keeps_its_parts():
    class TwoParts(gym.Wrapper):
        action_space = spaces.MultiDiscrete([2, 8])

        def reset(self, **options):
            return self.masked(*self.env.reset(**options))

        def step(self, action):
            return self.masked(*self.env.step(action[1]))

        def masked(self, *results):
            return *results[:-1], {"action_mask": np.r_[1, 1, results[-1]["action_mask"]]}

    game = TwoParts(MadeUp(2, [{"slots": 3, "hides": True, "aimed": True}]))
    found = discover(game, 1000)
    assert found.spec.actions_by_part["part_1"][1] == Targeted("a7", "group_0")
    assert_usable(found, game)


def test_it_reads_tuple_spaces_and_another_filler():
    foraging = pytest.importorskip("lbforaging.foraging")
    game = foraging.ForagingEnv(3, 1, 2, 1, None, (10, 10), 3, sight=2, max_episode_steps=50, force_coop=False)
    found = discover(game, 2000)
    assert positions(found) == [rows(0, 3, 3), rows(12, 2, 3)]
    assert found.layout.hide_rows == {"group_0": [-1, -1, 0], "group_1": [-1, -1, 0]}
    exec(str(found), printed := {})
    assert printed["layout"] == found.layout


@pytest.mark.slow
def test_it_reads_a_table_in_which_agents_die_and_slots_go_unused():
    game = knights_archers_zombies_v11.parallel_env(obs_method="vector")
    found = discover(game)
    assert positions(found)[-2:] == [rows(35, 10, 5), rows(85, 10, 5)]
    assert "archer, knight are taken to share a layout" in found.doubts[-1]
    assert_usable(found, game)


class Several(BatchedGame):
    agents = ("agent",)

    def __init__(self, n_worlds):
        self.n_worlds = n_worlds
        self.games = [MadeUp(3, [{"slots": 3, "aimed": True}]) for _ in range(self.n_worlds)]

    def action_space(self, agent):
        return self.games[0].action_space

    def reset(self, seed):
        return [np.array([game.reset(seed=(seed or 0) + i)[0] for i, game in enumerate(self.games)])]

    def step(self, actions):
        obs, rewards, ends, cuts, _ = zip(*map(MadeUp.step, self.games, actions[0]), strict=True)
        return [np.array(obs)], np.array(rewards)[:, None], np.array(ends), np.array(cuts)

    def restart(self, ended):
        return [np.array([(g.reset() if end else g.observe())[0] for g, end in zip(self.games, ended, strict=True)])]

    def action_masks(self):
        return [np.array([game.legal for game in self.games])]


class MasksInObservations(Several):
    def reset(self, seed):
        return self.with_masks(super().reset(seed))

    def step(self, actions):
        obs, *results = super().step(actions)
        return self.with_masks(obs), *results

    def restart(self, ended):
        return self.with_masks(super().restart(ended))

    def action_masks(self):
        return None

    def with_masks(self, obs):
        return [{"observation": obs[0], "action_mask": super().action_masks()[0]}]


@pytest.mark.parametrize("kind", [Several, MasksInObservations])
def test_it_plays_a_batched_game_by_its_masks(kind):
    game = kind(4)
    found = discover(game, 2000)
    assert positions(found) == [game.games[0].columns[0].tolist()]
    assert_usable(found, kind(1))


def rays():
    return seen_as(Noise(size=12, unlike=False), lambda x: x + np.roll(x, 1))


@pytest.mark.parametrize(
    ("make", "doubt"),
    [
        (lambda: gym.make("CartPole-v1"), ""),
        (lambda: gym.make("Pendulum-v1"), ""),
        (lambda: gym.make("Taxi-v4"), ""),
        (lambda: Noise(size=40), ""),
        (lambda: Noise(unlike=False), "nothing shows how they form rows"),
        (lambda: seen_as(Noise(size=4, unlike=False), lambda x: x * [1, 1, 9, 9]), "components of a vector"),
        (lambda: gym.wrappers.FrameStackObservation(Noise(size=3), 4), "stacked frames"),
        (rays, "rays of a sensor"),
        (lambda: seen_as(Noise(size=50), lambda x: x.reshape(5, 5, 2)), "use a Grid"),
    ],
)
def test_where_there_is_no_set_it_says_so(make, doubt):
    found = discover(game := make(), 1000)
    assert found.columns == {}
    assert "No set of entities was found" in str(found)
    assert doubt in " ".join(found.doubts)
    assert_usable(found, game)


class ManyActions(Noise):
    action_space = spaces.Discrete(5000)


def test_it_finds_a_long_set():
    game = MadeUp(1, [{"slots": 60, "form": "rows", "hides": True}])
    assert positions(discover(game, 1000)) == [game.columns[0].tolist()]


def test_a_seed_fixes_the_result():
    assert str(discover(MadeUp(4), 300, seed=1)) == str(discover(MadeUp(4), 300, seed=1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: discover(entity_envs.make("exchangeable/scavenger")), "isn't wrapped yet"),
        (lambda: discover(Noise(), steps=5), "steps must be"),
        (lambda: discover(Noise(), steps=10**10), "steps must be at most 100,000"),
        (lambda: discover(Noise(size=1025)), "takes 1 to 1,024 numbers"),
        (lambda: discover(ManyActions()), "up to 1,024 actions"),
        (lambda: discover(simple_spread_v4.parallel_env(N=30), 100_000), "100,000 steps have 5,550 each"),
        (lambda: discover(seen_as(Noise(), lambda x: x * np.nan), 100), "NaN"),
        (lambda: discover(seen_as(Noise(), lambda x: x[x > 0]), 100), "one shape"),
        (lambda: discover(simple_tag_v4.parallel_env(), team="wolves"), "none of the agents"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(EntityError, match=message):
        call()


def spread(*blocks):
    groups = {"landmarks": Group(3, ["dx", "dy"]), "allies": Group(2, ["dx", "dy"])}
    layout = Layout([Block(block) if isinstance(block, str) else Skip(block) for block in blocks])
    return wrap(simple_spread_v4.parallel_env(), EntitySpec(["vx", "vy", "x", "y"], groups), layout)


@pytest.mark.parametrize(
    "blocks",
    [
        ("own", "allies", "landmarks", 4),
        ("landmarks", "own", "allies", 4),
        ("own", 1, "landmarks", "allies", 3),
        ("own", 2, "landmarks", "allies", 2),
        ("own", 4, "landmarks", "allies"),
    ],
)
def test_check_warns_of_swapped_and_shifted_blocks(blocks):
    with pytest.warns(UserWarning, match="swapped or shifted blocks.*'landmarks'.*at 4-9 are alike"):
        entity_envs.check(spread(*blocks))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("steps", [50, 200])
def test_check_accepts_right_layouts_even_with_unlike_rows(steps):
    entity_envs.check(spread("own", "landmarks", "allies", 4), steps)
    mixed = EntitySpec(["vx", "vy", "x", "y"], {"things": Group(5, ["dx", "dy"])})
    layout = Layout([Block("own"), Block("things"), Skip(4)])
    entity_envs.check(wrap(simple_spread_v4.parallel_env(), mixed, layout), steps)


def test_the_command_prints_the_code(capsys):
    assert main(["discover", "mpe2.simple_spread_v4:parallel_env", "--env-arg", "N=4", "--steps", "600"]) == 0
    exec(capsys.readouterr().out, printed := {})
    assert [group.slots for group in printed["spec"].groups.values()] == [4, 3]


def test_inspect_shows_ranges_of_what_is_visible(capsys):
    assert main(["inspect", "exchangeable/convoy", "--env-arg", "spawn_rate=0"]) == 0
    table = {tuple(line.split()[:2]): line.split()[2:] for line in capsys.readouterr().out.splitlines()}
    least, greatest, sample = map(float, table["own", "x"])
    assert -1 <= least <= sample <= greatest <= 1 and least < greatest
    assert table["attackers", "dx"][:2] == ["never", "seen"]

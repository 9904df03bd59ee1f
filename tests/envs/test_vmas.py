"""VMAS's scenarios, against the bare simulator. `scripts/audit_foreign.py` compares them all."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch as th
import vmas

from entity_envs import Block, Layout, make_vec, wrap
from entity_envs.foreign.vmas import RandomStreams, VMASGame
from tests.envs.bare_libraries import compare_vmas, flat_spec
from tests.envs.contests import Always

ONE_BLOCK = Layout([Block("own")])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("balance", {}),
        ("give_way", {"obs_noise": 0.1, "continuous_actions": False}),
        ("simple_speaker_listener", {"continuous_actions": False}),
        ("football", {"dict_obs": True, "n_blue_agents": 2, "n_red_agents": 2}),
    ],
)
def test_a_scenario_agrees_with_the_bare_simulator(name, options):
    assert compare_vmas(name, **options)["truncations"] == 6


def vmas_tag(n_worlds):
    game = vmas.make_env("simple_tag", n_worlds, continuous_actions=False, max_steps=3, num_adversaries=2)
    return wrap(game, {"adversary": flat_spec(14), "agent": flat_spec(12)}, ONE_BLOCK)


def test_a_side_in_vmas_sees_and_earns_what_the_bare_simulator_gives_whatever_else_runs():
    venv, other = (make_vec(vmas_tag, 4, teams=["agent"], opponents=Always(2)) for _ in range(2))
    bare = vmas.make_env("simple_tag", 4, continuous_actions=False, max_steps=3, num_adversaries=2)
    seed = int(np.random.SeedSequence(venv.seed(5)[0]).generate_state(1)[0] >> 1)
    expected = [bare.reset(seed)[2]]
    for _ in range(3):
        raw, paid, *_ = bare.step([th.full((4, 1), action) for action in (2, 2, 1)])
        expected.append(raw[2])
    restarted = bare.reset()[2]
    np.testing.assert_array_equal(venv.reset()["own"], expected[0])
    for _ in range(3):
        other.reset()
        obs, rewards, _, infos = venv.step(np.ones(4, int))
    np.testing.assert_array_equal([info["terminal_observation"]["own"] for info in infos], expected[3])
    np.testing.assert_array_equal(obs["own"], restarted)
    np.testing.assert_array_equal(rewards, paid[2])
    assert all(info["TimeLimit.truncated"] for info in infos)


def test_vmas_restarts_only_the_world_that_ended():
    def navigation(n_worlds):
        return wrap(vmas.make_env("navigation", n_worlds, n_agents=1, collisions=False), flat_spec(6), ONE_BLOCK)

    venv = make_vec(navigation, 3, 0)
    before = venv.reset()["own"]
    agent = venv.worlds.game.env.agents[0]
    agent.set_pos(agent.goal.state.pos[1], batch_index=1)
    obs, _, dones, infos = venv.step(np.zeros((3, 2), np.float32))
    assert (dones.tolist(), infos[1]["TimeLimit.truncated"]) == ([False, True, False], False)
    assert not infos[1]["terminal_observation"]["own"][4:].any()
    assert (obs["own"] == before).all(1).tolist() == [True, False, True]
    assert obs["own"][1, 4:].all()


def test_seeding_leaves_the_learners_generators_alone(monkeypatch):
    game = VMASGame(vmas.make_env("balance", 2))
    monkeypatch.setattr(th.cuda, "manual_seed_all", lambda seed: pytest.fail("Every GPU was seeded."))
    before = th.get_rng_state()
    game.reset(3)
    assert th.equal(th.get_rng_state(), before)


def test_a_scenario_on_a_gpu_draws_from_a_stream_of_its_own(monkeypatch):
    """A generator on the host stands in for the GPU's."""
    gpu, host_generator = th.Generator().manual_seed(1), th.Generator
    monkeypatch.setattr(th, "Generator", lambda device="cpu": host_generator())
    module = SimpleNamespace(
        get_rng_state=lambda device: gpu.get_state(), set_rng_state=lambda state, device: gpu.set_state(state)
    )
    monkeypatch.setattr(th, "get_device_module", lambda device: module)
    streams, scenario, learner = RandomStreams([None] * 3, th.device("cuda:1")), [], []
    streams.seed(2)
    for _ in range(3):
        with streams.in_use():
            scenario.append(th.rand(1, generator=gpu).item())
        learner.append(th.rand(1, generator=gpu).item())
    for drawn, seed in (learner, 1), (scenario, 2):
        assert drawn == th.rand(3, generator=host_generator().manual_seed(seed)).tolist()

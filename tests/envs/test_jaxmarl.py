"""JaxMARL's games, against the bare library. `scripts/audit_foreign.py` compares them all."""

import os
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from entity_envs import EntityError
from entity_envs.foreign import standard_form
from entity_envs.smax import _import_jaxmarl
from tests.envs.bare_libraries import compare_jaxmarl


@pytest.fixture(autouse=True)
def jaxmarl():
    _import_jaxmarl()
    return sys.modules["jaxmarl"]


@pytest.mark.parametrize(
    ("name", "endings"),
    [
        ("MPE_simple_speaker_listener_v4", {"truncations"}),
        ("switch_riddle", {"terminations", "truncations"}),
        ("hanabi, small", {"terminations"}),
    ],
)
@pytest.mark.slow
def test_a_game_agrees_with_the_bare_library(name, endings):
    assert set(+compare_jaxmarl(name)) == endings


def test_a_true_ending_on_the_last_step_is_a_termination(jaxmarl):
    nothing, tell = 0, 2
    game = standard_form(jaxmarl.make("switch_riddle"), n_worlds=2)
    game.reset(0)
    for _ in range(5):
        game.step([np.array([nothing, nothing])] * 3)
    *_, terminated, truncated = game.step([np.array([tell, nothing])] * 3)
    assert (terminated.tolist(), truncated.tolist()) == ([1, 0], [0, 1])


def walkers(clock="step", n_flags=2):
    """Two agents walk 0 or 1 a step, and each ends at the `goal`. There is time for three steps."""
    import jax
    import jax.numpy as jnp
    from jaxmarl.environments import MultiAgentEnv, spaces

    class Walkers(MultiAgentEnv):
        max_steps, goal = 3, 2

        def action_space(self, agent):
            return spaces.Discrete(2)

        def reset(self, key):
            return dict.fromkeys(self.agents, jnp.zeros(1, int)), {clock: 0, "places": jnp.zeros(2, int)}

        @partial(jax.jit, static_argnums=0)
        def step_env(self, key, state, actions):
            places = state["places"] + jnp.array([actions[agent] for agent in self.agents])
            out = (places >= self.goal) | (state[clock] + 1 >= self.max_steps)
            obs = dict(zip(self.agents, places[:, None], strict=True))
            dones = dict(zip(self.agents, out, strict=True), __all__=out.all())
            info = {"place": places, "sum": places.sum(), "twice": dict(zip(self.agents, 2 * places, strict=True))}
            return obs, {clock: state[clock] + 1, "places": places}, dict.fromkeys(self.agents, 0.0), dones, info

        def get_avail_actions(self, state):
            return dict.fromkeys(self.agents, jnp.ones(n_flags))

        def move_goal(self, goal):
            self.goal = goal

    return Walkers(2)


def walk(game, *moves):
    """One world. Gives who is alive, and whether it is terminated and truncated."""
    game.reset(0)
    for move in moves:
        *_, terminated, truncated = game.step(list(np.array(move)[:, None]))
    alive = [1, 1] if game.alive() is None else game.alive()[0].tolist()
    return alive, bool(terminated[0]), bool(truncated[0])


def test_agents_end_one_by_one_and_the_clock_ends_none():
    game = standard_form(walkers())
    assert walk(game, (1, 0), (1, 0)) == ([0, 1], False, False)
    assert walk(game, (1, 0), (0, 0), (0, 0)) == ([1, 1], False, True)
    assert walk(game, (1, 0), (0, 0), (1, 0)) == ([0, 1], False, True)
    assert walk(game, (1, 1), (0, 0), (1, 1)) == ([1, 1], True, False)


def test_without_a_known_clock_an_ending_at_the_limit_is_a_truncation_unless_there_is_no_limit():
    assert walk(standard_form(walkers("ticks")), *[(0, 0)] * 3)[1:] == (False, True)
    assert walk(standard_form(walkers(), time_limit=0), *[(0, 0)] * 3)[1:] == (True, False)


def test_each_agent_gets_its_share_of_the_info():
    walk(game := standard_form(walkers()), (1, 0))
    infos = [{key: value.tolist() for key, value in info.items()} for info in game.infos()]
    assert infos == [{"place": [1], "sum": [1], "twice": [2]}, {"place": [0], "sum": [1], "twice": [0]}]


def test_a_changed_attribute_reaches_the_compiled_game_or_is_refused(jaxmarl):
    game = standard_form(walkers())
    assert walk(game, (1, 1))[1:] == (False, False)
    game.set_attr("goal", 1)
    assert walk(game, (1, 1))[1:] == (True, False)
    game.call_method("move_goal", [2], {})
    assert walk(game, (1, 1))[1:] == (False, False)
    game.set_attr("max_steps", 1)
    assert walk(game, (1, 1))[1:] == (False, True)
    with pytest.raises(EntityError, match="'num_inner_steps' wouldn't change CoinGame"):
        standard_form(jaxmarl.make("coin_game")).set_attr("num_inner_steps", 5)


def test_legal_moves_that_do_not_fit_the_actions_are_refused():
    with pytest.raises(EntityError, match=r"Walkers gives agent_0 legal moves of shape \(5,\)"):
        standard_form(walkers(n_flags=5)).reset(0)


def test_each_game_with_rules_of_its_own_is_recognised(jaxmarl):
    """These take too long to compile for a test, so only the audit plays them."""
    from entity_envs.foreign import jaxmarl_rules

    for name in jaxmarl_rules._BY_CLASS.keys() - {"MABraxEnv"}:
        classes = [kind for kind in vars(jaxmarl.environments).values() if isinstance(kind, type)]
        assert any(name == base.__name__ for kind in classes for base in kind.__mro__)
    assert jaxmarl_rules.rules_of(jaxmarl.make("jaxnav", act_type="Discrete")).legal_moves(None) is None
    assert jaxmarl_rules.rules_of(jaxmarl.make("coin_game", num_inner_steps=4, num_outer_steps=3)).time_limit() == 12


def test_storm_gives_each_agent_its_view_and_takes_its_actions(jaxmarl):
    import jax

    from entity_envs.foreign.jaxmarl_rules import rules_of

    obs, _ = jax.eval_shape(rules_of(jaxmarl.make("storm", num_agents=3)).reset, jax.random.PRNGKey(0))
    assert [(each["observation"].shape[:2], each["inventory"].shape) for each in obs] == [((5, 5), (5,))] * 3

    def pay_the_actions(key, state, actions):
        first, second = actions
        return (0, 0), state, (first, second), {"__all__": False}, {}

    game = jaxmarl.make("storm_2p")
    game.step_env = pay_the_actions
    assert rules_of(game).step(None, None, [3, 4]).rewards.tolist() == [3, 4]


def test_brax_is_stepped_inside_the_wrapper_that_restarts_it():
    from entity_envs.foreign.jaxmarl_rules import Brax

    restarting = SimpleNamespace(env="the episode")
    game = type("Game", (), {"auto_reset": True, "episode_length": 9, "action_repeat": 2})()
    game.env = restarting
    assert (Brax(game).env.env, Brax(game).time_limit(), game.env) == ("the episode", 5, restarting)


@pytest.mark.parametrize(("given", "expected"), [({}, "false"), ({"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, "true")])
def test_jax_is_told_to_share_the_gpu_before_a_factory_can_import_it(given, expected):
    variables = {name: value for name, value in os.environ.items() if not name.startswith("XLA_")}
    code = "import entity_envs, os, sys; print('jax' in sys.modules, os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'])"
    result = subprocess.run([sys.executable, "-c", code], env=variables | given, capture_output=True, text=True)
    assert result.stdout.split() == ["False", expected]

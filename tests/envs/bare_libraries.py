"""Playing a wrapped game of JaxMARL or VMAS beside the bare one, with what each game's source says as the oracle."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
from gymnasium import spaces

from entity_envs import Block, EntitySpec, Layout, wrap
from entity_envs.arrays import on_host
from entity_envs.foreign.spaces import as_gymnasium

N_WORLDS, SEED = 3, 7
GAME_SEED = int(np.random.SeedSequence(SEED).generate_state(1)[0] >> 1)
"""What a batch that is seeded with SEED gives its game."""

JAXMARL_VARIANTS = {
    "hanabi, small": ("hanabi", {"num_colors": 2, "hand_size": 2}),
    "hanabi, 3 shuffled": ("hanabi", {"num_agents": 3, "shuffle_player_order": True}),
    "jaxnav, discrete and evaporating": ("jaxnav", {"act_type": "Discrete", "evaporating": True}),
    "MPE_simple_reference_v3, continuous": ("MPE_simple_reference_v3", {"action_type": "Continuous"}),
    "SMAX, continuous": ("SMAX", {"action_type": "continuous"}),
    "storm_np, 3 agents": ("storm_np", {"num_agents": 3}),
}
_SMALL_BATTLE = {"num_allies": 2, "num_enemies": 2, "map_width": 6, "map_height": 6, "max_steps": 4}
_SHORT_EPISODES = {
    "MPE_simple_facmac_3a": {},
    "MPE_simple_facmac_6a": {},
    "MPE_simple_facmac_9a": {},
    "MPE": {"max_steps": 4},
    "SMAX": _SMALL_BATTLE,
    "storm": {"num_inner_steps": 6, "num_outer_steps": 2},
    "coin_game": {"num_inner_steps": 4, "num_outer_steps": 2},
    "overcooked": {"max_steps": 6},
    "jaxnav": {"max_steps": 12, "dt": 0.5},
    "x": {"episode_length": 12},
    "|": {"episode_length": 12},
}


def compare_jaxmarl(name, n_steps=40):
    """Gives the counts of what happened."""
    game, bare = _make_jaxmarl(name), _make_jaxmarl(name, bare=True)
    oracle = _JaxOracle(bare)
    keys = np.random.default_rng(GAME_SEED)

    def next_keys():
        return keys.bit_generator.random_raw((N_WORLDS, 1)).view(np.uint32)

    starts = [oracle.reset(key) for key in next_keys()]
    action_spaces = {agent: as_gymnasium(bare.action_space(agent)) for agent in bare.agents}
    state_size = starts[0].world_state.size
    player = _Player(game, action_spaces, starts[0].obs, state_size, n_worlds=N_WORLDS)
    player.expect(player.first, starts)
    counts = Counter()
    for _ in range(n_steps):
        actions = [player.random_actions(world.legal) for world in starts]
        step = player.step(actions)
        results = [oracle.step(*each) for each in zip(next_keys(), starts, actions, strict=True)]
        player.expect_step(step, results, counts)
        starts = results
        if step.ended.any():
            starts = [oracle.reset(key) if old.ended else old for key, old in zip(next_keys(), results, strict=True)]
        player.expect(step.obs, starts)
        if state_size:
            _assert_close(step.state["own"], [world.world_state for world in starts])
    return counts


def _make_jaxmarl(name, bare=False):
    import jaxmarl

    name, options = JAXMARL_VARIANTS.get(name, (name, {}))
    if name.startswith("JaxRobotarium"):
        import jaxrobotarium  # noqa: F401
    short = next((each for part, each in _SHORT_EPISODES.items() if part in name), {})
    if "episode_length" in short and bare:
        options = {"auto_reset": False}
    if name == "LearnedPolicyEnemySMAX":
        options = {"policy": _StandStill(), "params": np.zeros(1, np.float32)}
    return jaxmarl.make(name, **short, **options)


class _StandStill:
    """In place of a learned enemy's network."""

    def apply(self, params, obs):
        return SimpleNamespace(sample=lambda seed: np.full(len(obs), 4)), None


class _JaxOracle:
    """One world at a time. Each result has, by agent, `obs` as flat vectors, `legal` and `alive`."""

    def __init__(self, env):
        import jax

        self.env, self.kind = env, type(env).__name__
        self._reset, self._step = jax.jit(env.reset), jax.jit(env.step_env)
        self._legal_moves = self._world_state = None
        if self.kind == "HanabiEnv":
            self._legal_moves = jax.jit(env.get_legal_moves)
        elif "SMAX" in self.kind and env.action_type == "discrete":
            self._legal_moves = env.get_avail_actions
        if hasattr(env, "get_world_state"):
            self._world_state = jax.jit(env.get_world_state)

    def reset(self, key):
        return self._world(*self._reset(key), alive=[True] * len(self.env.agents))

    def step(self, key, before, actions):
        agents = self.env.agents
        given = tuple(actions) if self.kind == "InTheGrid_2p" else dict(zip(agents, actions, strict=True))
        obs, state, rewards, dones, _ = self._step(key, before.state, given)
        ended = bool(dones["__all__"])
        terminated = ended and self._is_over(state, before.state, actions)
        alive = before.alive
        if not terminated:
            alive = [was and not self._is_out(state, index) for index, was in enumerate(alive)]
        world = self._world(obs, state, alive)
        world.rewards = [np.asarray(rewards[agent]).item() for agent in agents]
        world.ended, world.terminated, world.won = ended, terminated, self._won(state)
        return world

    def _world(self, obs, state, alive):
        import jax

        # As NumPy's, so that no weak type has the bare game compiled twice.
        state, agents = jax.tree.map(np.asarray, state), self.env.agents
        if self.kind == "InTheGrid":
            obs = [{"observation": obs["observations"][i], "inventory": obs["inventory"].T[i]} for i in agents]
        legal = self._legal_moves and self._legal_moves(state)
        world_state = self._world_state(state) if self._world_state else []
        if isinstance(world_state, dict):
            world_state = np.concatenate([world_state[agent] for agent in agents])
        return SimpleNamespace(
            obs=[_flat(obs[agent]) for agent in agents],
            legal=legal and [np.asarray(legal[agent]) != 0 for agent in agents],
            alive=alive,
            state=state,
            world_state=np.ravel(world_state),
        )

    def _is_over(self, state, before, actions):
        """Whether an episode that has ended would have without its time limit."""
        if "SMAX" in self.kind:
            return not all(self._sides_alive(state))
        if self.kind == "SwitchRiddle":
            return actions[before.agent_in_room] == self.env.game_actions["TELL"]
        if self.kind == "JaxNav":
            return all(state.goal_reached | state.move_term | state.term)
        if hasattr(state, "pipeline_state"):
            return not state.info["truncation"]
        return self.kind == "HanabiEnv"

    def _is_out(self, state, index):
        if "SMAX" in self.kind:
            return not getattr(state, "state", state).unit_alive[index]
        return self.kind == "JaxNav" and self.env.evaporating and (state.goal_reached | state.move_term)[index]

    def _won(self, state):
        if "SMAX" not in self.kind:
            return None
        allies, enemies = self._sides_alive(state)
        return [(allies, enemies) == ("ally" in agent, "enemy" in agent) for agent in self.env.agents]

    def _sides_alive(self, state):
        return [side.any() for side in np.split(getattr(state, "state", state).unit_alive, [self.env.num_allies])]


def compare_vmas(name, n_steps=9, **options):
    """Gives the counts of what happened. The worlds' clocks start apart, so that each restarts alone."""
    import torch as th
    import vmas

    game, bare = (vmas.make_env(name, N_WORLDS, max_steps=4, terminated_truncated=True, **options) for _ in range(2))
    action_spaces = {agent.name: as_gymnasium(bare.get_agent_action_space(agent)) for agent in bare.agents}

    def worlds_in(obs):
        alive = [True] * len(obs)
        by_world = [[_flat(each, world) for each in obs] for world in range(N_WORLDS)]
        return [SimpleNamespace(obs=each, legal=None, alive=alive, won=None) for each in by_world]

    starts = worlds_in(bare.reset(GAME_SEED))
    player = _Player(game, action_spaces, starts[0].obs)
    player.expect(player.first, starts)
    game.steps[0] = bare.steps[0] = 2
    counts = Counter()
    for _ in range(n_steps):
        actions = [player.random_actions(None) for _ in range(N_WORLDS)]
        step = player.step(actions)
        by_agent = [th.as_tensor(np.array(each)) for each in zip(*actions, strict=True)]
        obs, rewards, terminated, truncated, _ = bare.step(by_agent)
        results = worlds_in(obs)
        for index, world in enumerate(results):
            world.rewards = [each[index].item() for each in rewards]
            world.terminated, world.ended = bool(terminated[index]), bool(terminated[index] or truncated[index])
        player.expect_step(step, results, counts)
        ended = np.flatnonzero(step.ended).tolist()
        if len(ended) == N_WORLDS:
            results = worlds_in(bare.reset())
        elif ended:
            for index in ended:
                obs = bare.reset_at(index, return_observations=index == ended[-1])
            results = [new if old.ended else old for new, old in zip(worlds_in(obs), results, strict=True)]
        player.expect(step.obs, results)
    return counts


class _Player:
    """Plays the wrapped game, with the whole observation as `own`. Where agents differ, each is a role."""

    def __init__(self, game, action_spaces, example, state_size=0, **options):
        self.action_spaces = action_spaces
        specs = {agent: flat_spec(len(obs)) for agent, obs in zip(action_spaces, example, strict=True)}
        first = next(iter(action_spaces))
        self.same_actions = all(space == action_spaces[first] for space in action_spaces.values())
        if self.same_actions and len(set(map(len, example))) == 1:
            specs = specs[first]
        if state_size:
            options |= {"state_spec": flat_spec(state_size), "to_state": Layout([Block("own")])}
        self.worlds = wrap(game, specs, _read_whole, **options)
        self.with_state = bool(state_size)
        self.first = self.worlds.reset([SEED] * N_WORLDS, [None] * N_WORLDS)
        for index, space in enumerate(action_spaces.values()):
            space.seed(index)

    def random_actions(self, legal):
        """For each agent of a world."""
        if legal is None:
            return [space.sample() for space in self.action_spaces.values()]
        pairs = zip(self.action_spaces.values(), legal, strict=True)
        return [space.sample(mask.astype(np.int8)) for space, mask in pairs]

    def step(self, actions):
        """:param actions: the game's own, for each world and agent"""
        space = self.worlds.info.action_space
        joined = np.zeros((N_WORLDS, len(self.action_spaces), *space.shape), space.dtype)
        for world, by_agent in enumerate(actions):
            for agent, action in enumerate(by_agent):
                joined[world, agent] = self._joined_action(agent, action)
        return self.worlds.step(joined, with_state=self.with_state)

    def _joined_action(self, agent, action):
        """Roles whose actions differ have theirs side by side."""
        if self.same_actions:
            return action
        sizes = [spaces.flatdim(space) for space in self.action_spaces.values()]
        if np.ndim(action) == 0:
            return sum(sizes[:agent]) + action
        return np.pad(action, (sum(sizes[:agent]), sum(sizes[agent + 1 :])))

    def expect(self, obs, worlds):
        for index, world in enumerate(worlds):
            for agent, vector in enumerate(world.obs):
                _assert_close(obs["own"][index, agent, : len(vector)], vector * world.alive[agent])
                assert bool(obs["alive"][index, agent].all()) == world.alive[agent]
                if "action_mask" in obs and world.alive[agent]:
                    n_actions = list(self.action_spaces.values())[agent].n
                    legal = np.flatnonzero(world.legal[agent]) if world.legal else range(n_actions)
                    expected = [self._joined_action(agent, action) for action in legal]
                    assert np.flatnonzero(on_host(obs["action_mask"][index, agent])).tolist() == expected

    def expect_step(self, step, worlds, counts):
        self.expect(step.final_obs, worlds)
        _assert_close(step.rewards, [world.rewards for world in worlds])
        assert step.ended.tolist() == [world.ended for world in worlds]
        assert step.terminated.tolist() == [world.terminated for world in worlds]
        for index, world in enumerate(worlds):
            if world.ended and world.won is not None:
                assert [info["won"] for info in step.infos[index]] == world.won
            counts["terminations"] += int(world.terminated)
            counts["truncations"] += int(world.ended and not world.terminated)
            counts["steps with an agent out"] += int(not all(world.alive))


def flat_spec(size):
    return EntitySpec([f"x{index}" for index in range(size)])


def _read_whole(raw):
    parts = [raw[key] for key in sorted(raw)] if isinstance(raw, dict) else [raw]
    return {"own": np.concatenate([on_host(part).reshape(*part.shape[:2], -1) for part in parts], -1)}


def _flat(obs, world=...):
    parts = [obs[key] for key in sorted(obs)] if isinstance(obs, dict) else [obs]
    return np.concatenate([np.ravel(np.asarray(part)[world]) for part in parts]).astype(np.float32)


def _assert_close(actual, expected):
    np.testing.assert_allclose(on_host(actual), expected, rtol=1e-3, atol=1e-4)

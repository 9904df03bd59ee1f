"""A particle game as a batch of worlds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from entity_envs.drawing import Marks, draw_state
from entity_envs.errors import EntityError
from entity_envs.mpe.actions import DIRECTIONS
from entity_envs.particles.games import Game
from entity_envs.particles.physics import advance
from entity_envs.spaces import Arrays, EntitySpace
from entity_envs.spec import mask_key
from entity_envs.vector.simulated import Simulator
from entity_envs.vector.worlds import WorldsInfo, WorldsStep

_VELOCITY_FIRST = [2, 3, 0, 1]
_MARGIN = 0.3
_WORD = 2**64


class ParticleSimulator(Simulator):
    """Holds each body's x, y, vx and vy as [worlds, bodies, 4], in double precision as mpe2 does."""

    def __init__(
        self,
        game: Game,
        n_worlds: int,
        max_cycles: int = 25,
        continuous_actions: bool = False,
        render_mode: str | None = None,
    ) -> None:
        self.game, self.n_worlds, self.max_cycles = game, n_worlds, max_cycles
        self._continuous = continuous_actions
        self._n_agents = game.bodies["agents"].count
        self.info = WorldsInfo(
            [f"{game.agent_name}_{index}" for index in range(self._n_agents)],
            EntitySpace(replace(game.spec, n_agents=self._n_agents), discrete=not continuous_actions),
            spaces.Box(0, 1, (len(DIRECTIONS),)) if continuous_actions else spaces.Discrete(len(DIRECTIONS)),
            EntitySpace(game.state_spec),
            render_mode,
        )
        bodies = [kind for kind in game.bodies.values() for _ in range(kind.count)]
        self._radius = np.array([body.radius for body in bodies if body.solid])
        self._thrust = np.array([[body.thrust] for body in bodies if body.thrust])
        self._top_speed = np.array([body.top_speed for body in bodies if body.thrust])
        self._motion = np.zeros((n_worlds, len(bodies), 4))
        self._steps = np.zeros(n_worlds, np.int64)
        self._rngs: list[np.random.Generator] = []

    def reset(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> Arrays:
        self._rngs = [
            self._rngs[world] if seed is None and self._rngs else np.random.default_rng(seed)
            for world, seed in enumerate(seeds)
        ]
        self._restart(np.arange(self.n_worlds))
        return self.observe()

    def step(self, actions: np.ndarray, with_state: bool = False) -> WorldsStep:
        self._require_reset()
        scripted = DIRECTIONS.take(self.game.scripted_moves(self._motion), 0)
        force = self._thrust * np.concatenate([self._directions(actions), scripted], 1)
        advance(self._motion, np.ascontiguousarray(force), self._radius, self._top_speed)
        self._steps += 1

        rewards, succeeded = self.game.score(self._motion)
        terminated = succeeded & self.game.terminate_on_success
        truncated = (self._steps >= self.max_cycles) & ~terminated
        obs, state = final_obs, final_state = self.observe(), self.state() if with_state else None
        if (ended := np.flatnonzero(terminated | truncated)).size:
            self._restart(ended)
            obs, state = self.observe(), self.state() if with_state else None
        return WorldsStep(obs, rewards.astype(np.float32), terminated, truncated, final_obs, state, final_state)

    def observe(self) -> Arrays:
        """The present observations: [worlds, agents, ...]."""
        self._require_reset()
        motion = self._motion
        team = (self.n_worlds, self._n_agents)
        obs: Arrays = {"own": motion[:, : self._n_agents].take(_VELOCITY_FIRST, 2).astype(np.float32)}
        for pool in self.game.pools:
            obs |= pool.observe(motion, self._n_agents, self.game.spec)
        if not self._continuous:
            obs["action_mask"] = np.ones((*team, len(DIRECTIONS)), np.int8)
        obs["alive"] = np.ones((*team, 1), np.int8)
        obs["agent_id"] = np.arange(self._n_agents, dtype=np.int32)[None, :, None].repeat(self.n_worlds, 0)
        return obs

    def state(self) -> Arrays:
        self._require_reset()
        state: Arrays = {"own": np.zeros((self.n_worlds, 0), np.float32)}
        for name, group in self.game.state_spec.groups.items():
            state[name] = self._motion[:, self.game.bodies[name].span, : group.width].astype(np.float32)
            state[mask_key(name)] = np.ones((self.n_worlds, group.slots), np.int8)
        return state

    def draw(self, state: Arrays) -> np.ndarray:
        # Bodies that stay put are drawn last, so that an agent doesn't hide the landmark that it covers.
        marks = [Marks(name, bodies.radius) for name, bodies in self.game.bodies.items()]
        furthest = float(np.abs(state["agents"][:, :2]).max())
        edge = max(self.game.bodies["agents"].half_width, furthest) + _MARGIN
        return draw_state(self.game.state_spec, state, marks, (-edge, edge, -edge, edge))

    def snapshot(self) -> Arrays:
        """Everything on which the worlds' future depends, as plain arrays."""
        self._require_reset()
        # A generator is two numbers of 128 bits. Drawing doubles leaves nothing else in it.
        generators = [rng.bit_generator.state["state"] for rng in self._rngs]
        words = [[divmod(pcg["state"], _WORD), divmod(pcg["inc"], _WORD)] for pcg in generators]
        return {"motion": self._motion.copy(), "steps": self._steps.copy(), "rngs": np.array(words, np.uint64)}

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> None:
        """Go on from a `snapshot` of a simulator with the same options and number of worlds."""
        shapes = {"motion": self._motion.shape, "steps": self._steps.shape, "rngs": (self.n_worlds, 2, 2)}
        found = {key: np.shape(array) for key, array in snapshot.items()}
        if found != shapes:
            raise EntityError(f"The snapshot doesn't fit these worlds: it holds {found}, not {shapes}.")
        self._motion[:], self._steps[:] = snapshot["motion"], snapshot["steps"]
        self._rngs = [np.random.default_rng(0) for _ in range(self.n_worlds)]
        for rng, words in zip(self._rngs, snapshot["rngs"].tolist(), strict=True):
            state, inc = (high * _WORD + low for high, low in words)
            rng.bit_generator.state = {**rng.bit_generator.state, "state": {"state": state, "inc": inc}}

    def _require_reset(self) -> None:
        if not self._rngs:
            raise EntityError("No episode is under way: call reset() first.")

    def _restart(self, worlds: np.ndarray) -> None:
        self._motion[worlds] = self._steps[worlds] = 0
        rngs = [self._rngs[world] for world in worlds.tolist()]
        for bodies in self.game.bodies.values():
            self._motion[worlds, bodies.span, :2] = [bodies.scatter(rng) for rng in rngs]

    def _directions(self, actions: np.ndarray) -> np.ndarray:
        """Checked actions as [worlds, agents, 2]. A Box action is clipped, as in mpe2."""
        space = self.info.action_space
        shape = (self.n_worlds, self._n_agents, *(space.shape or ()))
        if actions.shape != shape:
            raise EntityError(f"Actions in {space} must have shape {shape}, not {actions.shape}.")
        if self._continuous:
            self._refuse(actions, np.isnan(actions))
            pushes = actions.clip(0.0, 1.0)
            return pushes[..., 2::2] - pushes[..., 1::2]
        moves = actions.clip(0, len(DIRECTIONS) - 1).astype(np.intp)
        self._refuse(actions, moves != actions)
        return DIRECTIONS.take(moves, 0)

    def _refuse(self, actions: np.ndarray, wrong: np.ndarray) -> None:
        if wrong.any():
            world, agent = np.argwhere(wrong)[0, :2]
            raise EntityError(
                f"Action {actions[world, agent]} of {self.info.agents[agent]} in world {world} "
                f"is outside {self.info.action_space}."
            )

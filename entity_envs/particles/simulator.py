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
    """Holds each body's x, y, vx and vy as [worlds, bodies, 4], in double precision as mpe2 does.

    :param others: the game as each other team plays it, if the caller moves them in place of the script
    """

    def __init__(
        self,
        game: Game,
        n_worlds: int,
        max_cycles: int = 25,
        continuous_actions: bool = False,
        render_mode: str | None = None,
        others: Mapping[str, Game] | None = None,
    ) -> None:
        self.game, self.n_worlds, self.max_cycles = game, n_worlds, max_cycles
        self._continuous, self._others = continuous_actions, others or {}
        infos = {team: self._info(other, render_mode) for team, other in self._others.items()}
        self.info = replace(self._info(game, render_mode), others=infos)
        self._others_directions: np.ndarray | None = None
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
        directions = {"agents": self._directions(actions, self.info), "opponents": self._others_moves()}
        force = self._thrust * np.concatenate([directions[name] for name in self.game.bodies if name in directions], 1)
        advance(self._motion, np.ascontiguousarray(force), self._radius, self._top_speed)
        self._steps += 1
        self._others_directions = None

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
        return self._observe(self.game)

    def observe_others(self) -> dict[str, Arrays]:
        return {team: self._observe(game) for team, game in self._others.items()}

    def move_others(self, actions: Mapping[str, np.ndarray]) -> None:
        for team, info in self.info.others.items():
            self._others_directions = self._directions(actions[team], info)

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

    def _info(self, game: Game, render_mode: str | None) -> WorldsInfo:
        n_agents = game.bodies["agents"].count
        return WorldsInfo(
            [f"{game.agent_name}_{index}" for index in range(n_agents)],
            EntitySpace(replace(game.spec, n_agents=n_agents), discrete=not self._continuous),
            spaces.Box(0, 1, (len(DIRECTIONS),)) if self._continuous else spaces.Discrete(len(DIRECTIONS)),
            EntitySpace(game.state_spec),
            render_mode,
        )

    def _observe(self, game: Game) -> Arrays:
        self._require_reset()
        motion, team = self._motion, game.bodies["agents"]
        obs: Arrays = {"own": motion[:, team.span].take(_VELOCITY_FIRST, 2).astype(np.float32)}
        for pool in game.pools:
            obs |= pool.observe(motion, team, game.spec)
        if not self._continuous:
            obs["action_mask"] = np.ones((self.n_worlds, team.count, len(DIRECTIONS)), np.int8)
        obs["alive"] = np.ones((self.n_worlds, team.count, 1), np.int8)
        obs["agent_id"] = np.arange(team.count, dtype=np.int32)[None, :, None].repeat(self.n_worlds, 0)
        return obs

    def _require_reset(self) -> None:
        if not self._rngs:
            raise EntityError("No episode is under way: call reset() first.")

    def _restart(self, worlds: np.ndarray) -> None:
        self._motion[worlds] = self._steps[worlds] = 0
        rngs = [self._rngs[world] for world in worlds.tolist()]
        for bodies in self.game.bodies.values():
            self._motion[worlds, bodies.span, :2] = [bodies.scatter(rng) for rng in rngs]

    def _others_moves(self) -> np.ndarray:
        """[worlds, bodies, 2], from the script or from the caller."""
        if not self._others:
            return DIRECTIONS.take(self.game.scripted_moves(self._motion), 0)
        if self._others_directions is None:
            raise EntityError("The other team has no actions: call move_others() before every step().")
        return self._others_directions

    def _directions(self, actions: np.ndarray, info: WorldsInfo) -> np.ndarray:
        """A team's checked actions as [worlds, agents, 2]. A Box action is clipped, as in mpe2."""
        space = info.action_space
        shape = (self.n_worlds, len(info.agents), *(space.shape or ()))
        if actions.shape != shape:
            raise EntityError(f"Actions in {space} must have shape {shape}, not {actions.shape}.")
        if self._continuous:
            _refuse(actions, np.isnan(actions), info)
            pushes = actions.clip(0.0, 1.0)
            return pushes[..., 2::2] - pushes[..., 1::2]
        moves = actions.clip(0, len(DIRECTIONS) - 1).astype(np.intp)
        _refuse(actions, moves != actions, info)
        return DIRECTIONS.take(moves, 0)


def _refuse(actions: np.ndarray, wrong: np.ndarray, info: WorldsInfo) -> None:
    if wrong.any():
        world, agent = np.argwhere(wrong)[0, :2]
        raise EntityError(
            f"Action {actions[world, agent]} of {info.agents[agent]} in world {world} is outside {info.action_space}."
        )

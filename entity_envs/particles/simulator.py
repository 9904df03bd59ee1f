"""A particle game as a batch of worlds."""

from collections.abc import Collection, Mapping, Sequence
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
from entity_envs.vector.simulated import Simulator, world_generators
from entity_envs.vector.worlds import TeamWorlds, WorldsInfo, WorldsStep

_VELOCITY_FIRST = [2, 3, 0, 1]
_MARGIN = 0.3
_WORD = 2**64


class ParticleSimulator(TeamWorlds, Simulator):
    """Holds each body's x, y, vx and vy as [worlds, bodies, 4], in double precision as mpe2 does.

    :param others: the game as each other team plays it, if the caller moves them in place of the script
    :param team: the name of the team that plays `game`
    """

    def __init__(
        self,
        game: Game,
        n_worlds: int,
        max_cycles: int = 25,
        continuous_actions: bool = False,
        render_mode: str | None = None,
        others: Mapping[str, Game] | None = None,
        team: str = "",
    ) -> None:
        self.game = game
        self.n_worlds = n_worlds
        self.max_cycles = max_cycles
        self._continuous = continuous_actions
        self._games = {team: game, **(others or {})}
        self._infos = {name: self._info(name, render_mode) for name in self._games}
        self.info = replace(self._infos[team], others={name: self._infos[name] for name in others or ()})
        self._in_order = sorted(self._games, key=lambda name: self._games[name].bodies["agents"].first)
        bodies = [kind for kind in game.bodies.values() for _ in range(kind.count)]
        self._radius = np.array([body.radius for body in bodies if body.solid])
        self._thrust = np.array([[body.thrust] for body in bodies if body.thrust])
        self._top_speed = np.array([body.top_speed for body in bodies if body.thrust])
        self._motion = np.zeros((n_worlds, len(bodies), 4))
        self._steps = np.zeros(n_worlds, np.int64)
        self._rngs: list[np.random.Generator] = []

    def reset_teams(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> dict[str, Arrays]:
        self._rngs = world_generators(seeds, self._rngs)
        self._restart(np.arange(self.n_worlds))
        return self.observe_teams()

    def step_teams(self, actions: Mapping[str, Any], with_state: Collection[str] = ()) -> dict[str, WorldsStep]:
        self._require_reset()
        self._require_all_teams(actions)
        directions = [self._directions(actions[team], self._infos[team]) for team in self._in_order]
        if len(directions) == 1:
            directions.append(DIRECTIONS.take(self.game.scripted_moves(self._motion), 0))
        force = self._thrust * np.concatenate(directions, 1)
        advance(self._motion, np.ascontiguousarray(force), self._radius, self._top_speed)
        self._steps += 1

        steps = {}
        for team, game in self._games.items():
            rewards, succeeded = game.score(self._motion)
            terminated = succeeded & game.terminate_on_success
            truncated = (self._steps >= self.max_cycles) & ~terminated
            obs = self._observe(game)
            state = self.state_of(team) if team in with_state else None
            steps[team] = WorldsStep(obs, rewards.astype(np.float32), terminated, truncated, obs, state, state)

        ended = np.flatnonzero(terminated | truncated)
        if ended.size:
            self._restart(ended)
            for team, step in steps.items():
                step.obs = self._observe(self._games[team])
                step.state = self.state_of(team) if team in with_state else None
        return steps

    def observe(self) -> Arrays:
        """The present observations: [worlds, agents, ...]."""
        return self._observe(self.game)

    def observe_teams(self) -> dict[str, Arrays]:
        return {team: self._observe(game) for team, game in self._games.items()}

    def state_of(self, team: str) -> Arrays:
        self._require_reset()
        game = self._games[team]
        state: Arrays = {"own": np.zeros((self.n_worlds, 0), np.float32)}
        for name, group in game.state_spec.groups.items():
            state[name] = self._motion[:, game.bodies[name].span, : group.width].astype(np.float32)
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

    def _info(self, team: str, render_mode: str | None) -> WorldsInfo:
        game = self._games[team]
        n_agents = game.bodies["agents"].count
        return WorldsInfo(
            [f"{game.agent_name}_{index}" for index in range(n_agents)],
            EntitySpace(replace(game.spec, n_agents=n_agents), discrete=not self._continuous),
            spaces.Box(0, 1, (len(DIRECTIONS),)) if self._continuous else spaces.Discrete(len(DIRECTIONS)),
            EntitySpace(game.state_spec),
            render_mode,
            team=team,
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

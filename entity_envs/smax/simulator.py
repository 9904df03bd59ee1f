"""SMAX as a batch of worlds: NumPy outside, JAX inside."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from entity_envs.drawing import Marks, draw_state
from entity_envs.errors import EntityError
from entity_envs.smax.battle import Batch, shared_battle
from entity_envs.smax.entities import JaxArrays, Side
from entity_envs.smax.specs import observation_spec, state_spec
from entity_envs.spaces import Arrays, EntitySpace
from entity_envs.vector.simulated import Simulator
from entity_envs.vector.worlds import TeamWorlds, WorldsInfo, WorldsStep

_DRAWN_RADIUS = 0.5


class SmaxSimulator(TeamWorlds, Simulator):
    """Worlds of one map. The first `reset` compiles.

    :param team: the team in the seats, while the caller moves both; None for the allies against SMAX's script
    """

    def __init__(
        self, name: str, options: Mapping[str, Any], n_worlds: int, render_mode: str | None, team: str | None
    ) -> None:
        self.n_worlds = n_worlds
        self.battle = shared_battle(name, tuple(sorted(options.items())), team is None)
        square = self.battle.game.map_width == self.battle.game.map_height
        infos = {key: _info(key, side, square, render_mode) for key, side in self.battle.sides.items()}
        self.info = replace(infos.pop(team or "allies"), others=infos)
        self._batch: Batch | None = None

    @property
    def batch(self) -> Batch:
        if self._batch is None:
            raise EntityError("No episode is under way: call reset() first.")
        return self._batch

    def reset_teams(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> dict[str, Arrays]:
        batch = self._batch or self.battle.blank(self.n_worlds)
        keys = np.array(batch.current.next_key)
        for world, seed in enumerate(seeds):
            if seed is not None or self._batch is None:
                keys[world] = np.random.SeedSequence(seed).generate_state(2)
        batch = Batch(batch.current._replace(next_key=jax.device_put(keys)), batch.spare, np.zeros(self.n_worlds, bool))
        # A step that is thrown away, so that resetting needs no compiled function of its own.
        any_actions = {
            team: np.zeros((self.n_worlds, len(side.agents)), np.int32) for team, side in self.battle.sides.items()
        }
        self._batch, _ = self.battle.advance(jax.device_put(batch), any_actions, True)
        return self.observe_teams()

    def step_teams(self, actions: Mapping[str, Any], with_state: Collection[str] = ()) -> dict[str, WorldsStep]:
        self._require_all_teams(actions)
        teams = self.info.teams
        chosen = {team: self._checked(actions[team], info) for team, info in teams.items()}
        self._batch, outcome = self.battle.advance(self.batch, chosen, False)
        terminated = np.array(outcome.terminated)
        truncated = np.array(outcome.truncated)
        ended = np.flatnonzero(terminated | truncated).tolist()

        steps = {}
        for team, obs in self.observe_teams().items():
            n_agents = len(teams[team].agents)
            state = self.state_of(team) if team in with_state else None
            rewards = np.asarray(outcome.rewards[team])[:, None].repeat(n_agents, 1)
            step = WorldsStep(obs, rewards, terminated, truncated, obs, state, state)
            if ended:
                step.final_obs = _copied(outcome.views[team].obs)
                step.final_state = _copied(outcome.views[team].state) if state else None
                won = np.asarray(outcome.won[team]).tolist()
                step.infos = {world: [{"won": won[world]} for _ in range(n_agents)] for world in ended}
            steps[team] = step
        return steps

    def observe_teams(self) -> dict[str, Arrays]:
        return {team: _copied(self.batch.current.views[team].obs) for team in self.info.teams}

    def state_of(self, team: str) -> Arrays:
        return _copied(self.batch.current.views[team].state)

    def snapshot(self) -> list[np.ndarray]:
        return [np.array(leaf) for leaf in jax.tree.leaves(self.batch)]

    def restore(self, snapshot: Sequence[np.ndarray]) -> None:
        self._batch = jax.device_put(jax.tree.unflatten(jax.tree.structure(self.batch), map(np.array, snapshot)))

    def draw(self, state: Arrays) -> np.ndarray:
        radius = _DRAWN_RADIUS / self.battle.game.map_width
        assert self.info.state_space is not None
        spec = self.info.state_space.spec
        marks = [Marks(group, radius, health="health") for group in spec.groups]
        return draw_state(spec, state, marks, bounds=(0, 1, 0, 1))

    def _checked(self, actions: np.ndarray, info: WorldsInfo) -> np.ndarray:
        """JAX would clamp an index that is out of range, and say nothing."""
        if actions.shape != (shape := (self.n_worlds, len(info.agents))):
            raise EntityError(f"Actions in {info.action_space} must have shape {shape}, not {actions.shape}.")
        outside = (actions < 0) | (actions >= info.observation_space.spec.n_actions)
        if outside.any():
            world, agent = np.argwhere(outside)[0]
            raise EntityError(
                f"Action {actions[world, agent]} of {info.agents[agent]} in world {world} "
                f"is outside {info.action_space}."
            )
        return actions.astype(np.int32)


def _info(team: str, side: Side, square: bool, render_mode: str | None) -> WorldsInfo:
    sizes = len(side.agents), side.foes.stop - side.foes.start
    spec = observation_spec(*sizes, square)
    state_space = EntitySpace(state_spec(*sizes, square))
    observation_space = EntitySpace(spec, discrete=True)
    return WorldsInfo(
        side.agents, observation_space, spaces.Discrete(spec.n_actions), state_space, render_mode, team=team
    )


def _copied(arrays: JaxArrays) -> Arrays:
    """A copy, because views of JAX's buffers are read-only and torch warns of those."""
    return {key: np.array(array) for key, array in arrays.items()}

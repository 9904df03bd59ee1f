"""SMAX as a batch of worlds: NumPy outside, JAX inside."""

from collections.abc import Mapping, Sequence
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
from entity_envs.vector.worlds import WorldsInfo, WorldsStep

_DRAWN_RADIUS = 0.5


class SmaxSimulator(Simulator):
    """Worlds of one map. The first `reset` compiles.

    :param team: the team that is shown, while the caller moves the other; None for the allies against SMAX's script
    """

    def __init__(
        self, name: str, options: Mapping[str, Any], n_worlds: int, render_mode: str | None, team: str | None
    ) -> None:
        self.n_worlds, self._team = n_worlds, team or "allies"
        self.battle = shared_battle(name, tuple(sorted(options.items())), team is None)
        game = self.battle.game
        infos = {
            key: _info(side, game.map_width == game.map_height, render_mode) for key, side in self.battle.sides.items()
        }
        self.info = replace(infos.pop(self._team), others=infos)
        self._others_actions: Arrays = {}
        self._batch: Batch | None = None

    @property
    def batch(self) -> Batch:
        if self._batch is None:
            raise EntityError("No episode is under way: call reset() first.")
        return self._batch

    def reset(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> Arrays:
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
        return self._observe(self._team)

    def step(self, actions: np.ndarray, with_state: bool = False) -> WorldsStep:
        if self._others_actions.keys() != self.info.others.keys():
            raise EntityError("The other team has no actions: call move_others() before every step().")
        chosen = {self._team: self._checked(actions, self.info), **self._others_actions}
        self._batch, outcome = self.battle.advance(self.batch, chosen, False)
        self._others_actions = {}
        n_agents = len(self.info.agents)
        obs, state = self._observe(self._team), self.state() if with_state else None
        rewards = np.asarray(outcome.rewards[self._team])[:, None].repeat(n_agents, 1)
        step = WorldsStep(obs, rewards, np.array(outcome.terminated), np.array(outcome.truncated), obs, state, state)
        if ended := np.flatnonzero(step.ended).tolist():
            step.final_obs = _copied(outcome.views[self._team].obs)
            step.final_state = _copied(outcome.views[self._team].state) if with_state else None
            won = np.asarray(outcome.won[self._team]).tolist()
            step.infos = {world: [{"won": won[world]} for _ in range(n_agents)] for world in ended}
        return step

    def state(self) -> Arrays:
        return _copied(self.batch.current.views[self._team].state)

    def observe_others(self) -> dict[str, Arrays]:
        return {team: self._observe(team) for team in self.info.others}

    def move_others(self, actions: Mapping[str, np.ndarray]) -> None:
        self._others_actions = {team: self._checked(actions[team], info) for team, info in self.info.others.items()}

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

    def _observe(self, team: str) -> Arrays:
        return _copied(self.batch.current.views[team].obs)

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


def _info(side: Side, square: bool, render_mode: str | None) -> WorldsInfo:
    sizes = len(side.agents), side.foes.stop - side.foes.start
    spec, state = observation_spec(*sizes, square), EntitySpace(state_spec(*sizes, square))
    return WorldsInfo(
        side.agents, EntitySpace(spec, discrete=True), spaces.Discrete(spec.n_actions), state, render_mode
    )


def _copied(arrays: JaxArrays) -> Arrays:
    """A copy, because views of JAX's buffers are read-only and torch warns of those."""
    return {key: np.array(array) for key, array in arrays.items()}

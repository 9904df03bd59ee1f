"""SMAX as a batch of worlds: NumPy outside, JAX inside."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from entity_envs.drawing import Marks, draw_state
from entity_envs.errors import EntityError
from entity_envs.smax.battle import Batch, shared_battle
from entity_envs.smax.entities import JaxArrays
from entity_envs.smax.specs import observation_spec, state_spec
from entity_envs.spaces import Arrays, EntitySpace
from entity_envs.vector.simulated import Simulator
from entity_envs.vector.worlds import WorldsInfo, WorldsStep

_DRAWN_RADIUS = 0.5


class SmaxSimulator(Simulator):
    """Worlds of one map, against SMAX's scripted enemy. The first `reset` compiles."""

    def __init__(self, name: str, options: Mapping[str, Any], n_worlds: int, render_mode: str | None) -> None:
        self.n_worlds = n_worlds
        self.battle = shared_battle(name, tuple(sorted(options.items())))
        game = self.battle.game
        square = game.map_width == game.map_height
        self._spec = observation_spec(game.num_allies, game.num_enemies, square)
        self._state_spec = state_spec(game.num_allies, game.num_enemies, square)
        self.info = WorldsInfo(
            list(game.agents),
            EntitySpace(self._spec, discrete=True),
            spaces.Discrete(self._spec.n_actions),
            EntitySpace(self._state_spec),
            render_mode,
        )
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
        any_actions = np.zeros((self.n_worlds, len(self.info.agents)), np.int32)
        self._batch, _ = self.battle.advance(jax.device_put(batch), any_actions, True)
        return _copied(self.batch.current.view.obs)

    def step(self, actions: np.ndarray, with_state: bool = False) -> WorldsStep:
        self._batch, outcome = self.battle.advance(self.batch, self._checked(actions), False)
        n_agents = len(self.info.agents)
        obs, state = _copied(self.batch.current.view.obs), self.state() if with_state else None
        rewards = np.asarray(outcome.reward)[:, None].repeat(n_agents, 1)
        step = WorldsStep(obs, rewards, np.array(outcome.terminated), np.array(outcome.truncated), obs, state, state)
        if ended := np.flatnonzero(step.ended).tolist():
            step.final_obs = _copied(outcome.view.obs)
            step.final_state = _copied(outcome.view.state) if with_state else None
            won = np.asarray(outcome.won).tolist()
            step.infos = {world: [{"won": won[world]} for _ in range(n_agents)] for world in ended}
        return step

    def state(self) -> Arrays:
        return _copied(self.batch.current.view.state)

    def snapshot(self) -> list[np.ndarray]:
        return [np.array(leaf) for leaf in jax.tree.leaves(self.batch)]

    def restore(self, snapshot: Sequence[np.ndarray]) -> None:
        self._batch = jax.device_put(jax.tree.unflatten(jax.tree.structure(self.batch), map(np.array, snapshot)))

    def draw(self, state: Arrays) -> np.ndarray:
        radius = _DRAWN_RADIUS / self.battle.game.map_width
        marks = [Marks(group, radius, health="health") for group in self._state_spec.groups]
        return draw_state(self._state_spec, state, marks, bounds=(0, 1, 0, 1))

    def _checked(self, actions: np.ndarray) -> np.ndarray:
        """JAX would clamp an index that is out of range, and say nothing."""
        outside = (actions < 0) | (actions >= self._spec.n_actions)
        if outside.any():
            world, agent = np.argwhere(outside)[0]
            raise EntityError(
                f"Action {actions[world, agent]} of {self.info.agents[agent]} in world {world} "
                f"is outside {self.info.action_space}."
            )
        return actions.astype(np.int32)


def _copied(arrays: JaxArrays) -> Arrays:
    """A copy, because views of JAX's buffers are read-only and torch warns of those."""
    return {key: np.array(array) for key, array in arrays.items()}

"""A task as a batch of worlds."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from entity_envs.errors import EntityError
from entity_envs.exchangeable.task import Scene, Task
from entity_envs.spaces import Arrays, stack, take
from entity_envs.vector.simulated import Simulator, world_generators
from entity_envs.vector.worlds import WorldsStep


class TaskSimulator(Simulator):
    """Each world plays the episodes of a `TaskEnv` with its seed."""

    def __init__(self, task: Task, n_worlds: int) -> None:
        self.task, self.n_worlds, self.info = task, n_worlds, task.describe()
        self._scene: Scene = {}
        self._rngs: list[np.random.Generator] = []

    def reset(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any] | None]) -> Arrays:
        self._rngs = world_generators(seeds, self._rngs)
        self._scene = stack([self.task.start(rng) for rng in self._rngs])
        return self._observe()

    def step(self, actions: np.ndarray, with_state: bool = False) -> WorldsStep:
        self._require_reset()
        rewards, terminated, truncated, won = self.task.step(self._scene, actions[:, 0])
        obs, state = final_obs, final_state = self._observe(), self.state() if with_state else None
        if ended := np.flatnonzero(terminated | truncated).tolist():
            for key, array in stack([self.task.start(self._rngs[world]) for world in ended]).items():
                self._scene[key][ended] = array
            obs, state = self._observe(), self.state() if with_state else None
        infos = {world: [{"won": bool(won[world])}] for world in ended}
        rewards = rewards[:, None].astype(np.float32)
        return WorldsStep(obs, rewards, terminated, truncated, final_obs, state, final_state, infos)

    def state(self) -> Arrays:
        self._require_reset()
        return self.task.state(self._scene)

    def draw(self, state: Arrays) -> np.ndarray:
        return self.task.draw(state)

    def snapshot(self) -> dict[str, Any]:
        return deepcopy({"scene": self._scene, "rngs": [rng.bit_generator.state for rng in self._rngs]})

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._scene = deepcopy(snapshot["scene"])
        for rng, state in zip(self._rngs, snapshot["rngs"], strict=True):
            rng.bit_generator.state = state

    def _require_reset(self) -> None:
        if not self._rngs:
            raise EntityError("No episode is under way: call reset() first.")

    def _observe(self) -> Arrays:
        """With the axis of the one agent: [worlds, 1, ...]."""
        return take(self.task.observe(self._scene), np.s_[:, None])

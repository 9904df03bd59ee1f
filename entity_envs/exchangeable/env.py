"""One world of a task, as a Gymnasium environment."""

from typing import Any

import gymnasium as gym
import numpy as np

from entity_envs.errors import EntityError
from entity_envs.exchangeable.task import Scene, Task
from entity_envs.spaces import Arrays, stack, take


class TaskEnv(gym.Env):
    """The info of an episode's last step holds `won`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012 (Gymnasium declares it)

    def __init__(self, task: Task) -> None:
        info = task.describe()
        self.task = task
        self.observation_space = info.observation_space
        self.action_space = info.action_space
        self.state_space = info.state_space
        self.render_mode = info.render_mode
        self._scene: Scene = {}
        self._under_way = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Arrays, dict[str, Any]]:
        super().reset(seed=seed)
        self._scene, self._under_way = stack([self.task.start(self.np_random)]), True
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Arrays, float, bool, bool, dict[str, Any]]:
        if not self._under_way:
            raise EntityError("No episode is under way: call reset() before step().")
        outcome = self.task.step(self._scene, np.array([action]))
        reward, terminated, truncated, won = (array.item() for array in outcome)
        self._under_way = not (terminated or truncated)
        return self._observe(), reward, terminated, truncated, {} if self._under_way else {"won": won}

    def action_masks(self) -> np.ndarray:
        """The legal actions, where MaskablePPO looks for them. Empty in a Box space."""
        return np.array(self._observe().get("action_mask", []), bool)

    def state(self) -> Arrays:
        if not self._scene:
            raise EntityError("No episode has begun: call reset() first.")
        return take(self.task.state(self._scene), 0)

    def render(self) -> Any:
        return self.task.draw(self.state()) if self.render_mode else None

    def _observe(self) -> Arrays:
        return take(self.task.observe(self._scene), 0)
